"""One connection and one agent session for each machine, shared by all who need it and reopened when lost."""

import asyncio
import contextlib
import time
from typing import NamedTuple

import asyncssh

from core.remote import bundle
from core.remote.channel import Channel
from core.remote.connection import Connection, connect
from core.remote.first_keys import FirstKeys
from core.remote.target import SshTarget
from skytui.model.errors import HostRefused, Unreachable
from skytui.model.requests import Caller

_IDLE_LIMIT = 120


class Link(NamedTuple):
    connection: Connection
    channel: Channel


class LinkPool:
    def __init__(self, first_keys: FirstKeys | None = None) -> None:
        self._first_keys = first_keys
        self._links: dict[object, asyncio.Task[Link]] = {}

    async def get(self, target: SshTarget, caller: Caller, timeout: float) -> Link:
        opening = self._links.get(target.route)
        if opening is None or (opening.done() and not _usable(opening)):
            self.drop(target)
            opening = self._links[target.route] = asyncio.create_task(_open(target, caller, timeout, self._first_keys))
            opening.add_done_callback(_usable)  # Reads the error, in case nobody waits for it any more.
        link = await asyncio.shield(opening)
        link.connection.require_pinned_key(target)
        return link

    def drop(self, target: SshTarget) -> None:
        if opening := self._links.pop(target.route, None):
            opening.add_done_callback(_close)

    def drop_all(self) -> None:
        while self._links:
            self._links.popitem()[1].add_done_callback(_close)

    def drop_idle(self) -> None:
        for route, opening in list(self._links.items()):
            if opening.done() and not (_usable(opening) and _in_use(opening.result().channel)):
                _close(self._links.pop(route))


def _usable(opening: asyncio.Task[Link]) -> bool:
    if opening.cancelled() or opening.exception():
        return False
    connection, channel = opening.result()
    return not (channel.closed or connection.ssh.is_closed())


def _in_use(channel: Channel) -> bool:
    return channel.busy or time.monotonic() - channel.used_at < _IDLE_LIMIT


def _close(opening: asyncio.Task[Link]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result().connection.ssh.abort()


async def _open(target: SshTarget, caller: Caller, timeout: float, first_keys: FirstKeys | None) -> Link:
    connection = await connect(target, caller, timeout, first_keys)
    try:
        # A login can be slow where connecting is not: a busy host, a long .bashrc.
        async with asyncio.timeout(3 * timeout):
            return Link(connection, await _start_session(connection, patience=6 * timeout))
    except BaseException as error:
        connection.ssh.abort()
        if isinstance(error, TimeoutError):
            raise Unreachable(f"{target}: logged in, but no command ran in {3 * timeout:g} s.") from None
        if isinstance(error, OSError | asyncssh.Error):
            raise Unreachable(f"{target}: logged in, but cannot run a command: {error}.") from error
        raise


async def _start_session(connection: Connection, patience: float) -> Channel:
    process = await connection.ssh.create_process(bundle.COMMAND, encoding=None)
    channel = Channel(str(connection.target), process.stdout, process.stdin, patience)
    try:
        await channel.start()
    except Unreachable:
        ended = await process.wait()
        if ended.exit_status == bundle.NO_PYTHON:
            raise HostRefused(f"{channel.label} has no Python 3.8 or newer.", fix="Install python3 there.") from None
        said = ended.stderr.decode(errors="replace").strip()[-300:] if isinstance(ended.stderr, bytes) else ""
        raise Unreachable(f"{channel.label}: the agent did not start: {said or 'the session ended'}.") from None
    with contextlib.suppress(OSError):
        await process.redirect_stderr(asyncssh.DEVNULL)  # Unread, it would fill the window and stall the channel.
    return channel
