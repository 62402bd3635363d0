"""The `completion` command."""

import os

import click
from click.shell_completion import get_completion_class

VARIABLE = "_SKYTUI_COMPLETE"
_SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", required=False, type=click.Choice(_SHELLS))
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that makes Tab complete commands, flags, clusters and GPUs. By default, for your $SHELL.

    \b
      eval "$(skytui completion bash)"    # in ~/.bashrc
      eval "$(skytui completion zsh)"     # in ~/.zshrc, after compinit
      skytui completion fish | source     # in ~/.config/fish/config.fish
    """
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS or not (kind := get_completion_class(shell)):
        raise click.UsageError(f"Name your shell: {', '.join(_SHELLS)}.")
    click.echo(kind(context.find_root().command, {}, "skytui", VARIABLE).source())
