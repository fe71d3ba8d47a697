"""The cells of a sweep. Each becomes one row of results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bench.sweep.settings import Settings
from runtime.bundle.config import Precision
from runtime.errors import InputError

MAX_CELLS = 10_000


class System(NamedTuple):
    """The model of `bundles[bundle]`, or a `baseline` that gets as many symbols as that model."""

    bundle: int
    precision: Precision | None = None
    beam: int = 1
    baseline: str | None = None


class Cell(NamedTuple):
    """`channel` and `kind` are the name and the kind of one of `Settings.channels`. All repeats belong to one cell."""

    system: System
    channel: str
    kind: str | None
    bits: int | None
    snr_db: float


def make_grid(settings: Settings, baselines: Sequence[str]) -> list[Cell]:
    systems: list[System] = []
    for bundle in range(len(settings.bundles)):
        systems += [System(bundle, precision, beam) for precision in settings.precisions for beam in settings.beams]
        systems += [System(bundle, baseline=name) for name in baselines]
    points = [
        (spec, snr_db)
        for spec in settings.channels
        for snr_db in ([math.inf] if spec.kind == "none" else settings.snr_db)
    ]
    if (count := len(systems) * len(settings.bits) * len(points)) > MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells, which is over the limit of {MAX_CELLS:,}.")
    return [
        Cell(system, spec.name, spec.kind, bits, snr_db)
        for system in systems
        for bits in settings.bits
        for spec, snr_db in points
    ]
