"""A group that imports only the subcommand that is run."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, listed: Mapping[str, tuple[str, str]], **settings: Any) -> None:
        """`listed` maps each name to its module under tui.commands and its summary, so --help imports none."""
        super().__init__(*arguments, **settings)
        self._listed = listed

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._listed)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._listed:
            return None
        module, summary = self._listed[cmd_name]
        command: click.Command = getattr(importlib.import_module(f"tui.commands.{module}"), cmd_name.replace("-", "_"))
        command.short_help = summary
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=about) for name, (_, about) in self._listed.items() if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._listed.items()])
