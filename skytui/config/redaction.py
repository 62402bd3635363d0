"""Hides the secrets in a setting's value."""

from skytui.task.secrets import HIDDEN, hide_url_secrets, is_secret_name


def without_secrets(name: str, value: object) -> object:
    if isinstance(value, dict):
        # A pod's variables are pairs: {name: HF_TOKEN, value: ...}.
        named = str(value.get("name", ""))
        return {key: without_secrets(named if key == "value" else key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(name, item) for item in value]
    if is_secret_name(name) and value is not None and not isinstance(value, bool):
        return HIDDEN
    return _hide_in_text(value) if isinstance(value, str) else value


def _hide_in_text(text: str) -> str:
    """Hide the secrets that commands and options hold as `-e HF_TOKEN=...` or `--password ...`."""
    words = hide_url_secrets(text).split(" ")
    for index, word in enumerate(words):
        name, equals, _ = word.removeprefix("--env=").partition("=")
        if equals and is_secret_name(name):
            return " ".join([*words[:index], f"{word[: word.index(name)]}{name}={HIDDEN}"])
        if word.startswith("--") and is_secret_name(word):
            return " ".join([*words[: index + 1], HIDDEN])
    return " ".join(words)
