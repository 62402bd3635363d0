"""A starting pod's log. RunPod restarts a container that fails, so only this says that waiting is in vain."""

import re
import time
from collections import Counter

from core.provision.base import container_start
from core.provision.contract import Reporter
from core.provision.runpod.api import Api
from skytui.model.errors import BadRequest, ProviderError, Scope

_INTERVAL = 3
_NO_IMAGE = re.compile(r"manifest (unknown|for .* not found)|access denied|unauthorized|invalid reference", re.I)
_OLD_DRIVER = re.compile(r"unsatisfied condition: cuda>=([\d.]+)")
_FAILURE = re.compile(r"\b(error|failed)( to)? (pull|creat|start|regist)|layer does not exist", re.I)
_RETRIED_WITHIN = 120  # Seconds of silence after a failure that show that RunPod has given up.


class StartLog:
    def __init__(self, api: Api, pod_id: str, reporter: Reporter) -> None:
        self.login: container_start.Login | None = None
        self.last_line = ""
        self._api, self._pod_id, self._reporter = api, pod_id, reporter
        self._read_at = self._moved_at = 0.0
        self._failures: set[tuple[str, str]] = set()  # Each line with its time, since readings overlap.

    def is_moving(self) -> bool:
        """A large layer can take minutes to unpack, without a line."""
        longest_pause = self._api.context.settings.provision.provider_timeout / 2
        return bool(self.last_line) and not self._failures and self._read_at - self._moved_at < longest_pause

    async def read_now_and_then(self) -> None:
        if time.time() - self._read_at > _INTERVAL:
            await self.read()

    async def read(self) -> None:
        """Raises for an image that cannot start on this host, or on any."""
        entries = await self._api.recent_logs(self._pod_id)
        self._read_at = time.time()
        for entry in entries:
            self.login = container_start.login_in(entry.line) or self.login
        if self.login or not entries:
            return
        if failure := container_start.failure_in("\n".join(entry.line for entry in entries)):
            raise BadRequest(f"The pod cannot start: {failure}", scope=Scope.PROVIDER)
        if refusal := next(
            (each.line for each in entries if each.source == "system" and _NO_IMAGE.search(each.line)), ""
        ):
            raise BadRequest(
                f"RunPod cannot pull the image: {refusal.removesuffix('.')}.",
                fix="Check `image_id`. A private one needs SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER.",
                scope=Scope.PROVIDER,
            )
        if needs := _OLD_DRIVER.search("\n".join(each.line for each in entries if each.source == "system")):
            fix = (
                f"Use an image for an older CUDA, or one with `cuda{needs[1]}` in its tag, which gets a host that fits."
            )
            raise ProviderError(f"The image needs CUDA {needs[1]}, and this host's driver is older.", fix=fix)
        if entries[-1].line != self.last_line:
            self.last_line, self._moved_at = entries[-1].line, time.time()
            self._reporter.note(f"pod: {self.last_line}")
        self._failures |= {(e.line, e.ts) for e in entries if e.source == "system" and _FAILURE.search(e.line)}
        for line, count in Counter(line for line, _ in self._failures).items():
            if count > 1 or (line == self.last_line and time.time() - self._moved_at > _RETRIED_WITHIN):
                raise ProviderError(f"RunPod cannot start the pod: {line.removesuffix('.')}.")
