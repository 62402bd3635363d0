"""Runs a program as one SSH session, with a real terminal if one was asked for."""

import asyncio
import contextlib
import fcntl
import os
import signal
import struct
import termios
from collections.abc import Callable

import asyncssh

from core.remote.concurrency import in_background

Session = asyncssh.SSHServerProcess[bytes]
_Size = tuple[int, int, int, int]
_CHUNK = 1 << 18
_LAST_OUTPUT_WAIT = 1


async def run(session: Session, command: list[str], environment: dict[str, str], *, hangs_up: bool = False) -> None:
    """Run a command. It gets SIGHUP when its client goes, if it has a terminal or `hangs_up` is set."""
    if session.term_type is None:
        code = await _run_with_pipes(session, command, environment, hangs_up)
    else:
        code = await _run_in_terminal(session, command, environment)
    session.exit(code if code >= 0 else 128 - code)


async def _hang_up_when_closed(session: Session, child: asyncio.subprocess.Process) -> None:
    await session.wait_closed()
    if child.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGHUP)


async def _run_with_pipes(session: Session, command: list[str], environment: dict[str, str], hangs_up: bool) -> int:
    (output, their_output), (errors, their_errors) = os.pipe(), os.pipe()
    child = await asyncio.create_subprocess_exec(
        *command,
        env=environment,
        stdin=asyncio.subprocess.PIPE,
        stdout=their_output,
        stderr=their_errors,
        start_new_session=True,
    )
    os.close(their_output)
    os.close(their_errors)
    if hangs_up:
        in_background(_hang_up_when_closed(session, child))
    assert child.stdin
    feeding = asyncio.create_task(_feed(session, child.stdin, lambda _: None, then=child.stdin.close))
    # As with OpenSSH, a command whose client has gone is not killed: it finds its pipes closed.
    await asyncio.gather(_send(*await _reader(output), session.stdout), _send(*await _reader(errors), session.stderr))
    code = await child.wait()
    feeding.cancel()
    return code


async def _run_in_terminal(session: Session, command: list[str], environment: dict[str, str]) -> int:
    master, terminal = os.openpty()

    def resize(size: _Size) -> None:
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))

    resize(session.term_size)
    child = await asyncio.create_subprocess_exec(
        *command,
        env=environment | {"TERM": session.term_type or "dumb"},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    loop = asyncio.get_running_loop()
    writing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, os.fdopen(os.dup(master), "wb", 0))
    feeding = asyncio.create_task(_feed(session, asyncio.StreamWriter(writing, flow, None, loop), resize))
    reading, output = await _reader(master)
    sending = asyncio.create_task(_send(reading, output, session.stdout))
    watching = asyncio.create_task(_hang_up_when_closed(session, child))
    code = await child.wait()
    watching.cancel()
    feeding.cancel()
    # Something left in the background may keep the terminal open, so its end cannot be waited for.
    await asyncio.wait([sending], timeout=_LAST_OUTPUT_WAIT)
    reading.close()
    await sending
    writing.abort()
    return code


class _Output(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # Linux reports a closed terminal as an error, which would discard its output.


async def _reader(descriptor: int) -> tuple[asyncio.ReadTransport, asyncio.StreamReader]:
    reader = asyncio.StreamReader(_CHUNK)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: _Output(reader), os.fdopen(descriptor, "rb", 0)
    )
    return transport, reader


async def _feed(
    session: Session,
    sink: asyncio.StreamWriter,
    on_resize: Callable[[_Size], None],
    then: Callable[[], None] = lambda: None,
) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while not session.stdin.at_eof():
            try:
                sink.write(await session.stdin.read(_CHUNK))
                await sink.drain()
            except asyncssh.TerminalSizeChanged as changed:
                on_resize(changed.term_size)
            except (asyncssh.SignalReceived, asyncssh.BreakReceived):
                continue
    then()


async def _send(pipe: asyncio.ReadTransport, source: asyncio.StreamReader, sink: asyncssh.SSHWriter[bytes]) -> None:
    with contextlib.suppress(OSError, asyncssh.Error), contextlib.closing(pipe):
        while data := await source.read(_CHUNK):
            sink.write(data)
            await sink.drain()
