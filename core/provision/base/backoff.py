"""The pauses between the tries of a call to a provider."""

import asyncio
import random
import time


class Backoff:
    """Each is twice the last, and a little random, so that calls which were throttled together come back apart."""

    def __init__(self, first: float, patience: float, longest: float = 20) -> None:
        self.seconds = first  # Of the next pause.
        self._deadline = time.time() + patience
        self._longest = longest

    @property
    def is_over(self) -> bool:
        """Another pause would take more patience than is left."""
        return time.time() + self.seconds > self._deadline

    async def pause(self) -> None:
        await asyncio.sleep(self.seconds * random.uniform(1, 1.25))
        self.seconds = min(2 * self.seconds, self._longest)
