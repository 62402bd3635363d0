"""The messages between the engine and the agent, and the marks that say how a method is called."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Mark:
    """A decorator that remembers the names of the methods that it is put on."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def __call__(self, method: F) -> F:
        self.names.add(method.__name__)
        return method


# The method yields items with bytes. Its first argument is an event that is set when the caller stops listening.
stream = Mark()
# The method writes files, so it finishes before the next request is read, such as a `remove`.
in_order = Mark()
# The method walks whole trees, waits for processes to end or crosses a slow link, so it gets a longer timeout.
slow = Mark()
