"""Whose account a caller's credentials open at each provider. Answers are kept for a while: plans ask often."""

import asyncio
import time
from typing import NamedTuple

import msgspec

from core.provision.capabilities import Hosted
from core.provision.contract import Context
from core.provision.registry import provider_for

_GOOD_FOR = 60
_BAD_FOR = 2  # Short, so that a user who has just logged in is not kept waiting.


class _Answer(NamedTuple):
    task: asyncio.Task[str]
    asked_at: float


class Accounts:
    def __init__(self) -> None:
        self._answers: dict[bytes, _Answer] = {}

    async def check(self, cloud: str, region: str | None, context: Context, *, fresh: bool = False) -> str:
        """The account's id. Raises as Provider.check does."""
        provider, caller = provider_for(cloud, context), context.caller
        region = region if isinstance(provider, Hosted) else None
        key = msgspec.json.encode((cloud, region, caller.home, caller.variables, context.settings), order="sorted")
        self._answers = {key: answer for key, answer in self._answers.items() if _holds(answer)}
        if key not in self._answers or (fresh and self._answers[key].task.done()):
            self._answers[key] = _Answer(asyncio.create_task(provider.check(region)), time.time())
        return await asyncio.shield(self._answers[key].task)

    def forget(self) -> None:
        self._answers = {key: answer for key, answer in self._answers.items() if not answer.task.done()}


def _holds(answer: _Answer) -> bool:
    if not answer.task.done():
        return True
    failed = answer.task.cancelled() or answer.task.exception()
    return 0 <= time.time() - answer.asked_at < (_BAD_FOR if failed else _GOOD_FOR)
