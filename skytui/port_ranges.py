"""A task's `ports`, each of which is a number or a range such as 8000-8010."""

from collections.abc import Iterable


def ends(port: str) -> tuple[int, int]:
    first, _, last = port.partition("-")
    return int(first), int(last or first)


def numbers(ports: Iterable[str]) -> list[int]:
    return sorted({number for first, last in map(ends, ports) for number in range(first, last + 1)})


def merged(ports: Iterable[str]) -> tuple[str, ...]:
    return joined(map(ends, ports))


def without(ports: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    return joined((number, number) for number in set(numbers(ports)).difference(numbers(others)))


def joined(ranges: Iterable[tuple[int, int]]) -> tuple[str, ...]:
    """Return the fewest ports and ranges that cover the same numbers."""
    runs: list[list[int]] = []
    for first, last in sorted(ranges):
        if runs and first <= runs[-1][1] + 1:
            runs[-1][1] = max(runs[-1][1], last)
        else:
            runs.append([first, last])
    return tuple(str(first) if first == last else f"{first}-{last}" for first, last in runs)
