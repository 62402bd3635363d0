"""A task's `ports`, each of which is a number or a range such as 8000-8010."""

from collections.abc import Iterable


def ends(port: str) -> tuple[int, int]:
    first, _, last = port.partition("-")
    return int(first), int(last or first)


def numbers(ports: Iterable[str]) -> list[int]:
    return sorted({number for first, last in map(ends, ports) for number in range(first, last + 1)})
