"""Task files as coloured lines, with each problem under the line that has it."""

import re
from collections.abc import Sequence

from skytui.model.errors import Problem
from skytui.sanitise import plain
from tui.text import fmt
from tui.text.fmt import Line, span

_ENTRY = re.compile(r"( *(?:- )?)([^\s#'\"][^:#]*|'[^']*'|\"[^\"]*\")(:)( .*|)")
_STARTS_BLOCK = re.compile(r" +[|>][-+\d]* *(#.*)?")


def highlight(text: str) -> list[Line]:
    lines: list[Line] = []
    block_indent: int | None = None  # The indent of the key whose script is being read.
    for row in plain(text).rstrip("\n").split("\n"):
        indent = len(row) - len(row.lstrip())
        if block_indent is not None and (indent > block_indent or not row.strip()):
            lines.append(fmt.line(row, fmt.GOOD))
            continue
        entry = _ENTRY.fullmatch(row)
        block_indent = indent if entry and _STARTS_BLOCK.fullmatch(entry[4]) else None
        if entry:
            lines.append([span(entry[1]), span(entry[2], fmt.ACCENT), span(":", fmt.MUTED), span(entry[4])])
        else:
            lines.append(fmt.line(row, fmt.MUTED if row.lstrip().startswith("#") else fmt.TEXT))
    return lines


def annotate(lines: Sequence[Line], problems: Sequence[Problem], width: int, *, only_faults: bool) -> list[Line]:
    """Return numbered lines with their problems. With `only_faults`, lines without one are left out."""
    digits = len(str(len(lines)))
    drawn: list[Line] = []
    for problem in problems:
        if not problem.line or problem.line > len(lines):
            drawn += draw_problem(problem, width)
    for number, parts in enumerate(lines, 1):
        here = [problem for problem in problems if problem.line == number]
        if here or not only_faults:
            drawn.append(fmt.clip([span(f"{number:>{digits}} ", fmt.BAD if here else fmt.MUTED), *parts], width))
        for problem in here:
            drawn += draw_problem(problem, width, digits + 1)
    return drawn


def draw_problem(problem: Problem, width: int, indent: int = 0) -> list[Line]:
    return fmt.wrap(f"{problem.message} {problem.suggestion}", width, fmt.BAD, fmt.line(f"{' ' * indent}✗ ", fmt.BAD))
