"""Pauses between tries that double up to a limit."""

import math
import time


class Backoff:
    def __init__(self, first: float, longest: float = 20, *, patience: float = math.inf) -> None:
        self.seconds = first  # The length of the next pause.
        self._first = first
        self._longest = longest
        self._deadline = time.time() + patience

    @property
    def is_over(self) -> bool:
        """Whether the next pause would end more than `patience` seconds after the start."""
        return time.time() + self.seconds > self._deadline

    def next(self) -> float:
        """Return the length of the next pause, and double the one after it."""
        seconds, self.seconds = self.seconds, min(2 * self.seconds, self._longest)
        return seconds

    def reset(self) -> None:
        self.seconds = self._first

    def after(self, pauses: int) -> float:
        """Return the pause that follows so many earlier ones, for callers that keep the count themselves."""
        return min(math.ldexp(self._first, min(pauses, 64)), self._longest)
