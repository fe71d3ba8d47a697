"""A sweep's rows, and the names of its curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.metrics.tally import Tally
from bench.sweep.grid import Cell, System
from bench.sweep.study import Row, Study


class Result(NamedTuple):
    cell: Cell
    row: Row
    examples: Sequence[Sequence[str]]


def bundle_labels(paths: Sequence[Path]) -> list[str]:
    """The folders' names, or the paths as given if two names are the same."""
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


@dataclass
class RowBuilder:
    """Turns tallies into rows."""

    study: Study
    engines: Mapping[System, tuple[str, str]]

    def __post_init__(self) -> None:
        self._bundles, self._metrics = bundle_labels(self.study.settings.bundles), self.study.metrics()

    def name(self, system: System) -> str:
        """What tells `system` from the sweep's others."""
        settings, bundle = self.study.settings, self._bundles[system.bundle]
        if system.baseline:
            label = self.study.baseline_label(system.baseline)
            return f"{label} for {bundle}" if len(self._bundles) > 1 else label
        precision = [self.engines[system][1]] if len(settings.precisions) > 1 else []
        search = [f"beam {system.beam}"] if system.beam > 1 else ["greedy"] if len(settings.beams) > 1 else []
        return ", ".join([bundle, *precision, *search])

    def result(self, cell: Cell, tally: Tally) -> Result:
        system, settings = cell.system, self.study.settings
        row: Row = {
            "curve": self.name(system),
            "bundle": self._bundles[system.bundle],
            "system": system.baseline or self.study.model,
            "engine": self.engines[system][0],
            "precision": self.engines[system][1],
            "protocol": settings.protocol,
            "beam": None if system.baseline else system.beam,
            "bits": cell.bits,
            "channel": cell.channel,
            "snr_db": cell.snr_db,
            "repeats": settings.repeats,
        }
        for field, column in (("protocol", "protocol"), ("beams", "beam"), ("bits", "bits")):
            if field not in self.study.options:
                del row[column]
        for metric in self._metrics:
            row |= metric.columns(tally)
        return Result(cell, row, tally.examples)
