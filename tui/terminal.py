"""Lends the terminal to another program."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import termios
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skytui.background import in_thread
from skytui.model.errors import SkytuiError
from skytui.sanitise import one_line
from tui.signals import handling

if TYPE_CHECKING:
    from tui.window import Window

_SSH_FAILED = 255


async def shell(app: "Window", ssh: Sequence[str], name: str) -> None:
    # OpenSSH's errors go to a file, since the app covers the screen as soon as it ends.
    with tempfile.NamedTemporaryFile("r", errors="replace", prefix="skytui-ssh-") as errors:
        greeting = f"Opening a shell on {one_line(name)}. Leave it with exit or Ctrl-D to return to skytui."
        status = await run_in_foreground(app, [ssh[0], "-E", errors.name, *ssh[1:]], greeting)
        said = errors.read().strip().splitlines()
    if status == _SSH_FAILED and said:
        raise SkytuiError(f"The shell on {name} ended: {' '.join(said[-2:])}")


async def edit(app: "Window", path: Path) -> None:
    fallback = next(filter(shutil.which, ("nano", "vim")), "vi")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or fallback
    try:
        words = shlex.split(editor)
    except ValueError as error:
        raise SkytuiError(f"Cannot read the editor's command, {editor}: {error}.", fix="Correct $EDITOR.") from error
    if status := await run_in_foreground(app, [*words, str(path)], fix="Set $EDITOR to an editor that is installed."):
        raise SkytuiError(f"The editor exited with status {status}.", fix=f"What it saved is in {path}.")


async def run_in_foreground(app: "Window", command: Sequence[str], greeting: str = "", fix: str = "Install it.") -> int:
    """Run it in the foreground, and return its exit status. The app goes on taking in changes meanwhile."""
    if app.suspended:
        return 0
    if not shutil.which(command[0]):
        raise SkytuiError(f"Cannot find the program {command[0]}.", fix=fix)
    app.suspended = True
    try:
        if app.is_headless:
            outcome = await _run(app, command, "")
        else:
            # Painting while suspended would fill the stopped writer's queue, and block for good.
            with app.batch_update(), app.suspend():
                outcome = await _run(app, command, greeting)
    finally:
        app.resumed()
    if isinstance(outcome, Exception):
        raise SkytuiError(f"Cannot run {command[0]}: {outcome}.", fix=fix) from outcome
    return outcome


async def _run(app: "Window", command: Sequence[str], greeting: str) -> int | Exception:
    """Run the command. An error is returned, since raising it out of `suspend()` would skip the resume."""
    # The terminal sends these to the whole process group. They are meant for the child, which inherits no handler.
    wanted = {signal.SIGINT: _ignore, signal.SIGQUIT: _ignore, signal.SIGTSTP: signal.SIG_DFL}
    try:
        if greeting:
            print(greeting, flush=True)
        with handling(wanted), _keeping_modes():
            app.signals.child = subprocess.Popen(command)
            return await in_thread(app.signals.child.wait)
    except Exception as error:
        return error
    finally:
        app.signals.child = None


@contextlib.contextmanager
def _keeping_modes() -> Iterator[None]:
    """Restore the terminal's modes afterwards. A killed program leaves it raw, and Textual would keep that."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        if modes:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, modes)


def _ignore(*_: object) -> None:
    pass
