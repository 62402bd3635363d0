"""The base class of the Infra screen's lists."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from skytui.client.stream import Stream
from tui.state.subscription import Subscription
from tui.text.fmt import Line
from tui.widgets.rows import Column, Row, Rows
from tui.widgets.table import Table

if TYPE_CHECKING:
    from tui.screens.infra import InfraPage

T = TypeVar("T")


class Listing(Generic[Row]):
    title = ""
    share = 0.6  # The largest fraction of the screen's height that the list takes.

    def __init__(self, page: "InfraPage", columns: Sequence[Column[Row]], rows: Rows[Row]) -> None:
        self.page, self.app, self.rows = page, page.app, rows
        self.table = Table(columns, rows, self.empty)
        self._subscription: Subscription[Any] | None = None

    def subscribe(self, connect: Callable[[], Stream[T]], take: Callable[[T], None]) -> None:
        """Follow a stream, closing the previous one."""
        self.close()
        self._subscription = Subscription(self.app, connect, take)

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()

    @property
    def refusal(self) -> str:
        return self._subscription.error if self._subscription else ""

    @property
    def label(self) -> str:
        return self.title

    def shown(self) -> None:
        """The screen calls this when the user switches to this list."""

    def empty(self, width: int) -> list[Line]:
        raise NotImplementedError

    def name_of(self, row: Row) -> str:
        raise NotImplementedError

    def details(self, row: Row, width: int) -> list[Line]:
        raise NotImplementedError

    def launch_values(self, row: Row) -> dict[str, str]:
        """Return values for the launch form's fields, if a launch can start from this row."""
        return {}
