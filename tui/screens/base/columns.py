"""The columns and cells that several lists have."""

from collections.abc import Callable
from typing import Any

from skytui import display
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.rows import Column


def by_name(record: Any) -> str:
    return str(record.name).lower()


def name_column(least: int) -> Column[Any]:
    return Column("NAME", lambda each: fmt.line(each.name, fmt.BOLD), by_name, "name", least=least, most=32)


def age_column(clock: Callable[[], float], *, drop_order: int, extra: bool = False) -> Column[Any]:
    def age(record: Any) -> Line:
        return fmt.line(display.age(clock() - record.created_at), fmt.MUTED)

    return Column("AGE", age, lambda each: -each.created_at, "age", drop_order=drop_order, extra=extra, right=True)


def infra_column(*, drop_order: int) -> Column[Any]:
    return Column(
        "INFRA",
        lambda each: fmt.line(display.infra(each.infra)),
        lambda each: each.infra,
        least=12,
        drop_order=drop_order,
    )


def rate_cell(usd: float | None) -> Line:
    return fmt.line(display.rate(usd)) if usd else fmt.line("–", fmt.MUTED)
