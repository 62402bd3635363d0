"""`login`, and the questions of a login in any command."""

import getpass
import sys

import click

from skytui.model.errors import Interrupted
from skytui.model.remote import Prompt
from skytui.sanitise import plain
from tui.commands.base import console, flags, status_line, suggestions


@click.command()
@click.argument("names", nargs=-1, metavar="[HOST | POOL | CLUSTER]...", shell_complete=suggestions.clusters)
@flags.config
def login(names: tuple[str, ...]) -> None:
    """Log in to SSH hosts that ask for a second factor, a password, a passphrase or a touch.

    The connection is then shared by all of skytui's work. With no name, this takes the hosts of clusters that need a
    login, or else those of all pools.
    """
    client = flags.connect()
    client.logins.ask = ask
    for host in client.logins.log_in(names):
        console.say(f"Logged in to {host}.", "green")


def ask(prompt: Prompt) -> str:
    with status_line.paused():
        if not prompt.id:
            console.say(prompt.text)
            return ""
        if not sys.stdin.isatty():
            raise Interrupted(f"{prompt.host} asks a question.", fix="Run this in a terminal.")
        try:
            return getpass.getpass(plain(prompt.text))
        except EOFError:
            raise Interrupted(f"The login to {prompt.host} was cancelled.") from None
