"""Sparklines, meters and plots, drawn with block characters."""

from collections.abc import Sequence

from rich.style import Style

from tui.text import fmt
from tui.text.fmt import Line, span

_BLOCKS = " ▁▂▃▄▅▆▇█"
_LONGEST_HOLD = 30  # Seconds for which a sample stands for the time after it. A longer silence is a gap.


def plot(values: Sequence[float | None], height: int, top: float = 100) -> list[str]:
    """Draw a column for each value, top row first. Zero is a thin line, and an unknown value is blank."""
    eighths = [0 if value is None else max(1, round(min(1, value / top) * height * 8)) for value in values]
    return ["".join(_BLOCKS[max(0, min(8, level - 8 * row))] for level in eighths) for row in reversed(range(height))]


def sparkline(percentages: Sequence[float | None], width: int) -> str:
    """Draw a one-row plot. It stops short of the top, so that those of neighbouring rows do not touch."""
    return plot(percentages[-width:], 1, top=100 * 8 / 7)[0].rjust(width)


def meter(fraction: float, width: int, style: Style) -> Line:
    filled = round(max(0.0, min(1.0, fraction)) * width)
    return [span("━" * filled, style), span("─" * (width - filled), fmt.MUTED)]


def resample(points: Sequence[tuple[float, float | None]], start: float, end: float, width: int) -> list[float | None]:
    """Return the mean of the (time, value) points in each of `width` equal stretches of time."""
    step = (end - start) / width
    stretches: list[list[float]] = [[] for _ in range(width)]
    for time, value in points:
        if value is not None and time >= start:
            stretches[min(width - 1, int((time - start) / step))].append(value)
    means: list[float | None] = []
    silence = 0.0
    for values in stretches:
        silence = 0 if values else silence + step
        held = means[-1] if means and silence <= _LONGEST_HOLD else None
        means.append(sum(values) / len(values) if values else held)
    return means
