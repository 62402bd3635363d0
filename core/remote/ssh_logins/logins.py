"""Logs in to the user's own hosts with their own ssh, so that whatever works there works here."""

import asyncio
import contextlib
import shlex
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from core.remote.aliases import ask_openssh, config_flags
from core.remote.generated_config import address_options, shared_socket
from core.remote.ssh_logins.askpass import Ask
from core.remote.ssh_logins.errors import LoginNeeded
from core.remote.ssh_logins.master import Master
from core.remote.ssh_logins.openssh import as_remembered, host_key_options, start_master
from core.remote.target import SshTarget
from skytui.home import Home
from skytui.model.errors import AccessDenied, Unreachable
from skytui.model.requests import Caller

_PAUSE_AFTER_DENIAL = 900  # fail2ban and pam_faillock count failures over 10 and 15 minutes.


class _Denial(NamedTuple):
    error: AccessDenied
    credentials: object
    until: float


class Logins:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._denials: dict[str, _Denial] = {}  # These are by the digest of the target, as are the locks.
        self._asking: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def is_needed(self, target: SshTarget) -> bool:
        denial = self._denials.get(target.digest)
        if denial and isinstance(denial.error, LoginNeeded):
            return True
        return bool(target.jump and self.is_needed(target.jump))

    def allow_retries(self) -> None:
        """Let each host that has denied a login be tried once more, since the user has asked for something."""
        self._denials = {key: denial._replace(until=0) for key, denial in self._denials.items()}

    async def connect(self, target: SshTarget, caller: Caller, timeout: float, ask: Ask | None = None) -> Master:
        """Log in. If the host asks a question and there is no `ask`, raise LoginNeeded."""
        try:
            master = await self._connect(target, caller, timeout, ask)
        except LoginNeeded as error:
            command = f"`skytui login {target.name}`"
            fix = f"{error.fix} Or run {command}." if error.fix else f"Run {command}."
            raise LoginNeeded(error.message, fix=fix) from None
        master.target = as_remembered(self._home, target)
        return master

    async def _connect(self, target: SshTarget, caller: Caller, timeout: float, ask: Ask | None) -> Master:
        options = await host_key_options(self._home, target, caller) + list(address_options(target))
        async with self._asking[target.digest] if ask else contextlib.nullcontext():
            master = await self._shared(target, caller) or await self._log_in(target, caller, timeout, options, ask)
        self._denials.pop(target.digest, None)
        return master

    async def _shared(self, target: SshTarget, caller: Caller) -> Master | None:
        """Return the connection of an earlier interactive login, or else one that the user has open."""
        path = shared_socket(self._home, target)
        if master := await Master.attach(path, target, caller, is_shared=True):
            return master
        now = await ask_openssh(target.alias or target.host, caller, target.user, target.port)
        if now["hostname"] != [target.host] or not now["controlpath"] or not Path(now["controlpath"][0]).is_socket():
            return None
        path.unlink(missing_ok=True)
        path.symlink_to(now["controlpath"][0])  # The generated config finds it by this link.
        return await Master.attach(path, target, caller, is_shared=True)

    async def _log_in(
        self, target: SshTarget, caller: Caller, timeout: float, options: list[str], ask: Ask | None
    ) -> Master:
        credentials = (target.identity_files, caller.agent_socket)
        denial = self._denials.get(target.digest)
        if denial and denial.credentials == credentials and time.time() < denial.until and not ask:
            raise denial.error.with_traceback(None)
        arguments = [*config_flags(caller), *(f"-o{option}" for option in options), "--", target.name]
        with contextlib.ExitStack() as holding:
            proxy = target.proxy_command or "none"
            if target.jump:
                try:
                    jump = await self._connect(target.jump, caller, timeout, ask)
                except Unreachable as error:
                    raise type(error)(f"jump host {error.message}", fix=error.fix) from error
                holding.callback(jump.close)
                proxy = shlex.join(jump.command("-W", f"[{target.host}]:{target.port}"))
            try:  # A jump host has to last as long as a login that is made through it.
                return await start_master(self._home, target, caller, timeout, arguments, proxy, lasting=bool(ask))
            except AccessDenied as error:
                self._denials[target.digest] = _Denial(error, credentials, time.time() + _PAUSE_AFTER_DENIAL)
                if not (ask and isinstance(error, LoginNeeded)):
                    raise
            return await start_master(self._home, target, caller, timeout, arguments, proxy, ask, lasting=True)
