"""Ctrl-C only detaches from work that a command follows."""

import contextlib
from collections.abc import Callable, Iterator

import click

from tui.commands.base import console


@contextlib.contextmanager
def detaching(how_to_resume: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        console.say(f"\nDetached. {how_to_resume()}")
        raise click.exceptions.Exit(console.INTERRUPTED) from None
