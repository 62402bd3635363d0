"""Tells a task file from a shell command. A mistyped file name must never run as a command."""

import os
import re
from collections.abc import Callable, Container, Sequence
from itertools import dropwhile

from skytui.reader.nodes import Place
from skytui.reader.paths import as_on_disk, similar_files
from skytui.reader.report import Report
from skytui.reader.text import decode, normalise
from skytui.task.document import TASK_KEYS

# This also matches typos of `.yaml`, and copies such as `task.yaml.bak`.
_YAML_ENDING = r"(?i)\.(y[aml]{1,4}|aml|ayml|yaml?[a-z])(\.(?!sh$|py$)\w+|~|/|\.)?$"


def find_task_file(words: Sequence[str]) -> str | None:
    """Return the file that `words` name, which may not exist, or None if they are a command."""
    _refuse_stray_words(words)
    if len(words) == 1 and re.fullmatch(r"[a-z][a-z0-9+]*://[^\s|;<>]+", words[0]):
        return words[0]
    if not words or not _is_task_file(words[0], alone=len(words) == 1):
        return None
    if len(words) > 1:
        fix = "Give one task file. Pass values to it with --env NAME=VALUE."
        raise Report().fatal(Place(words[0]), "A task file takes no arguments.", fix)
    return words[0]


def refuse_name_without_flag(words: Sequence[str], clusters: Callable[[], Container[str]], *, uploads: bool) -> None:
    """Refuse `launch dev task.yaml` and `launch dev nvidia-smi`, which would rent a machine to run `dev`."""
    if len(words) < 2 or not re.fullmatch(r"[A-Za-z][\w.-]*", words[0]):
        return
    name, is_program = words[0], _is_program(words[0])
    names_a_task = len(words) == 2 and os.path.isfile(words[1]) and _reads_like_a_task(words[1])
    if (names_a_task and not (uploads and is_program)) or (not is_program and name in clusters()):
        fix = f"Write -c {name}. To run it as a command, quote the whole command."
        raise Report().fatal(Place(name), "It looks like a cluster's name that lacks its flag.", fix)


def _refuse_stray_words(words: Sequence[str]) -> None:
    """Refuse what no shell could run, as when `--env A=1 B=2 task.yaml` leaves `B=2 task.yaml` for the command."""
    if len(words) == 1 and not os.path.lexists(words[0]) and not re.search(r"""[\n|;&<>()`'"\\]""", words[0]):
        words = words[0].split()
    if words and words[0].startswith("recipes:"):
        fix = "Save its YAML as a file, and name that."
        raise Report().fatal(Place("command"), "Recipes are kept by SkyPilot's server, which skytui does not use.", fix)
    rest = list(dropwhile(_is_value, words))
    if len(rest) == len(words):
        return
    # The message quotes none of the values, since they may be secrets.
    fix = "A flag takes one value, so repeat it: --env A=1 --env B=2."
    if rest and _is_task_file(rest[0], alone=len(rest) == 1):
        raise Report().fatal(Place(rest[0]), "A value that belongs to no flag comes before the task file.", fix)
    if not rest and all(re.fullmatch(r"\w+=[^\s|;&<>()`]*", word) for word in words):
        raise Report().fatal(Place("command"), "It only sets variables, and runs nothing.", fix)


def _is_value(word: str) -> bool:
    """Return whether a word looks like a flag's value: an assignment, a number or range, or a variable's name."""
    is_name = re.fullmatch(r"[A-Z][A-Z0-9_]+", word) and not _is_program(word)
    return bool(is_name or re.fullmatch(r"(?s)[A-Za-z_]\w*=.*|[0-9][0-9,.+-]*", word))


def _is_task_file(word: str, *, alone: bool) -> bool:
    path = as_on_disk(os.path.expanduser(word)) if "\0" not in word else word
    if "\n" in word or "\0" in word or (not alone and "=" in word):
        return False
    if re.search(_YAML_ENDING, word[-20:]):
        return os.path.lexists(path) or not re.search(r"[\s|;&<>]", word) or _is_typo_with_spaces(path)
    if not alone or not word:
        return False
    if os.path.isfile(path):
        return _reads_like_a_task(path)
    if os.path.exists(path):
        return not os.path.isdir(path)  # A pipe, as from <(...) or /dev/stdin.
    if word.lower().endswith(".json") and not re.search(r"[\s|;&<>]", word):
        return True
    return any(os.path.isfile(path + ending) for ending in (".yaml", ".yml")) and not _is_program(word)


def _is_typo_with_spaces(path: str) -> bool:
    """Tell `my tsak.yaml` beside `my task.yaml` from a command such as `cat task.yaml`."""
    folder = os.path.dirname(path)
    if " " in folder and os.path.isdir(folder):
        return True
    return len(path) < 1024 and any(other.count(" ") == path.count(" ") > 0 for other in similar_files(path))


def _reads_like_a_task(path: str) -> bool:
    if path.endswith((".sh", ".py")):
        return False
    try:
        with open(path, "rb") as file:
            data = file.read(65536)
    except OSError:
        return True  # Reading it as a task gives the reason.
    if data.startswith((b"#!", b"\x7fELF")):
        return False
    text = normalise(decode(data))
    flags = re.MULTILINE if os.access(path, os.X_OK) else re.MULTILINE | re.IGNORECASE  # A script may print "Name: ".
    return path.endswith(".json") or re.search(rf"^({'|'.join(TASK_KEYS)}):(\s|$)", text, flags) is not None


def _is_program(word: str) -> bool:
    return any(os.access(os.path.join(folder, word), os.X_OK) for folder in os.get_exec_path())
