"""Asks the user questions on the terminal."""

import sys
from collections.abc import Sequence

import click

from skytui.sanitise import plain
from tui.commands.base.console import say, write


def _read(prompt: str) -> str:
    write(plain(prompt))
    line = sys.stdin.readline()
    if not (sys.stdin.isatty() and line.endswith("\n")):
        write("\n")
    return line


def ask(question: str, *, default: bool) -> bool | None:
    """Ask for a yes or a no on stdin, even if that is no terminal. Return None at the end of input."""
    while True:
        line = _read(f"{question} [{'Y/n' if default else 'y/N'}] ")
        if not line:
            return None
        answer = {"": default, "y": True, "yes": True, "n": False, "no": False}.get(line.strip().lower())
        if answer is not None or not sys.stdin.isatty():
            return answer


def choose(question: str, answers: Sequence[str]) -> str:
    """Return one of the answers, each of which is known by its first letter. Enter gives the first."""
    letters = "/".join(each[0] for each in answers).capitalize()
    while True:
        typed = _read(f"{question} [{letters}] ").strip().lower().replace("-", " ")
        if found := [each for each in answers if each.startswith(typed)]:
            return found[0]


def confirm(question: str, *, default: bool = True) -> None:
    """Return only if the user agrees."""
    answer = ask(question, default=default)
    if answer is None:
        raise click.UsageError("This needs a yes or a no. Pass -y to go ahead without being asked.")
    if not answer:
        say("Nothing was changed.")
        raise click.exceptions.Exit(1)


def confirm_by_typing(name: str) -> None:
    """Return only if the user types it. No flag stands in for that."""
    line = _read(f"Type {name} to go ahead: ")
    if not line:
        raise click.UsageError("This needs its name typed. -y does not stand in for that.")
    if line.strip() != name:
        say("That is not its name. Nothing was changed.")
        raise click.exceptions.Exit(1)
