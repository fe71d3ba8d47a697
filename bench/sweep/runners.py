"""Where cells are measured: the interface, and this process."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, Protocol

from bench.machine import describe_machine
from bench.metrics.tally import Tally
from bench.sweep.delivery import watching
from bench.sweep.grid import Cell, System
from bench.sweep.study import Study
from bench.sweep.turns import Turn, taking, turns
from runtime.errors import InputError


class WorkItem(NamedTuple):
    """The cell at this place in the grid, on one part of the data."""

    cell: int
    part: int


class Loaded(NamedTuple):
    """Each system's engine and precision, and the machine that they run on."""

    engines: dict[System, tuple[str, str]]
    machine: dict[str, str]


def load_systems(study: Study, cells: Sequence[Cell]) -> Loaded:
    systems = dict.fromkeys(cell.system for cell in cells)
    return Loaded({system: study.load(system) for system in systems}, describe_machine())


def perform(study: Study, cell: Cell, part: int, earlier: Tally | None) -> Tally:
    """A task's tally. An `earlier` one stands if the caller's channel delivers the same symbols again."""
    if cell.kind is not None:
        return study.measure(cell, part)
    with watching() as delivered:
        if earlier is None:
            return replace(study.measure(cell, part), delivered=delivered())
        study.replay(cell, part)
    if delivered() != earlier.delivered:
        raise InputError(
            f"The channel {cell.channel!r} delivers other symbols at {cell.snr_db:g} dB than it did for the sweep in "
            "this folder. It has changed, or it draws other random numbers, or this machine rounds otherwise. Give "
            "another folder. A random channel can resume if it is a function of snr_db and seed."
        )
    return earlier


class Runner(Protocol):
    def load(self) -> Loaded: ...

    def run(self, tasks: Mapping[WorkItem, Tally | None], keep: Callable[[WorkItem, Tally], None]) -> None:
        """`perform` the tasks, each with its earlier tally, roughly in order, and `keep` each result as it comes."""


class LocalRunner:
    """Threads that each use one core, so that no result depends on how many cores there are."""

    def __init__(self, study: Study, cells: Sequence[Cell]) -> None:
        self._study, self._cells = study, cells

    def load(self) -> Loaded:
        return load_systems(self._study, self._cells)

    def run(self, tasks: Mapping[WorkItem, Tally | None], keep: Callable[[WorkItem, Tally], None]) -> None:
        def measure(task: WorkItem, turn: Turn | None) -> None:
            with taking(turn):
                keep(task, perform(self._study, self._cells[task.cell], task.part, tasks[task]))

        unseeded = {spec.name for spec in self._study.settings.channels if not spec.seeded}
        order = turns()
        places = [next(order) if self._cells[task.cell].channel in unseeded else None for task in tasks]
        lanes = self._study.lanes
        pool = ThreadPoolExecutor(lanes)
        try:
            list(pool.map(measure, tasks, places) if lanes > 1 else map(measure, tasks, places))
        finally:
            for turn in filter(None, places):  # none may wait for a task that is cancelled
                turn.begins.set()
            pool.shutdown(cancel_futures=True)  # tasks under way are finished and kept
