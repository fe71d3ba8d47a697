"""Timing several systems side by side, and printing a table."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated

import typer

from runtime.errors import InputError

_ROUNDS = 5

Seconds = Annotated[float, typer.Option(help="How long to time each cell.")]


def race[Name](calls: Mapping[Name, Callable[[], object]], seconds: float) -> dict[Name, list[float]]:
    """The times of each call, after one to warm up. They take turns, so that a busy machine slows all alike."""
    if not 0 < seconds <= 3600:
        raise InputError("--seconds must be above 0 and at most 3600.")
    times: dict[Name, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for turn in range(1, _ROUNDS + 1):
        for name, call in calls.items():
            spent = sum(times[name])
            while spent < seconds * turn / _ROUNDS:
                began = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - began)
                spent += times[name][-1]
    return times


def markdown(rows: Iterable[Sequence[object]]) -> str:
    """A table whose first row is its header. It reads well in a terminal too."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
