"""The most that a cluster or a job may use."""

from msgspec import Struct

MOST_DOLLARS = 10**9


class Budget(Struct, frozen=True, kw_only=True):
    max_cost: float | None = None  # USD, estimated from list prices.
    max_duration: float | None = None  # Seconds for which its machines are up.
    engine_may_enforce: bool = False  # The user accepts a provider whose machines cannot end their own bill.

    @property
    def limits(self) -> bool:
        """Given to a cluster, one that does not lifts the one that it had."""
        return bool(self.max_cost or self.max_duration)
