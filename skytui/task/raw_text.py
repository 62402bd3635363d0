"""Hides the secrets in the text of a file. They are found by their look, since it may not parse."""

import re

from skytui.task.secrets import HIDDEN, hide_url_secrets, is_secret_name, replacer

_VARIABLE = re.compile(r"""(?<![\w.-])([\w.-]+)['"]?(?:: +|=)(?='([^'\n]*)'|"([^"\n]*)"|([^\s#${|>][^\s,}]*))""")
_BLOCK = re.compile(r"(?m)^( +)([\w.-]+): +[|>].*((?:\n\1 .*)+)")
_PAIR = re.compile(r"""name: +['"]?([\w.-]+)['"]?[\s,]+value:""")  # A variable of a pod.
_SECRETS = re.compile(r"(?m)^secrets:(.*(?:\n(?:[ \t#].*|$))*)")


def hide_secrets(text: str) -> str:
    declared = [value for block in _SECRETS.findall(text) for _, value in _values(block)]
    named = [value for name, value in _values(_PAIR.sub(r"\1:", text)) if name != "secrets" and is_secret_name(name)]
    hidden = {value: HIDDEN for value in declared + named if value != "null" and not value.startswith("$")}
    return hide_url_secrets(replacer(hidden)(text))


def _values(text: str) -> list[tuple[str, str]]:
    """Each name with its value, or with each line of it."""
    pairs = [(name, "".join(value)) for name, *value in _VARIABLE.findall(text)]
    return pairs + [(name, line.strip()) for _, name, lines in _BLOCK.findall(text) for line in lines.split("\n")]
