"""A sweep from its settings to its files."""

import math
import socket
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from importlib import import_module
from operator import add
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from bench.metrics.tally import Tally
from bench.sweep import files
from bench.sweep.grid import Cell, make_grid
from bench.sweep.journal import SETTINGS, Journal, open_journal, sweep_outputs
from bench.sweep.results import RowBuilder, bundle_labels
from bench.sweep.runners import LocalRunner, Runner, WorkItem
from bench.sweep.settings import Settings
from bench.sweep.study import Row, Study, find_study, require_extra
from runtime import console
from runtime.bundle.manifest import digest, read_manifest
from runtime.errors import InputError

MAX_TASKS = 200_000


class Sweep(NamedTuple):
    """A finished sweep. `rows` are those of `results.csv`, and `seconds` went into measuring, after loading."""

    rows: list[Row]
    table: str
    caption: str
    seconds: float


def run_sweep(
    settings: Settings,
    out: str | PathLike[str] | None = None,
    *,
    scheduler: str | None = None,
    plots: bool = True,
    progress: bool = False,
) -> Sweep:
    """Measure every cell, here or on the Dask cluster at `scheduler`.

    With `out`, results go to that folder, and a sweep that was begun there is resumed.
    `progress` shows notes and a bar on standard error.
    """
    folder = None if out is None else Path(out)
    note = console.note if progress else lambda _: None
    require_runner(scheduler)
    kind = find_study(settings.bundles)
    check_settings(kind, settings, folder)
    study = kind(settings)
    cells = make_grid(settings, study.baselines)
    if len(cells) * study.parts > MAX_TASKS:
        raise InputError(
            f"{len(cells):,} cells on {study.parts:,} parts of the data are over the limit of {MAX_TASKS:,} tasks. "
            "Split the sweep."
        )
    described = _describe(study)
    figures = [f"{metric.name}.{kind}" for metric in study.metrics() if metric.scale for kind in ("png", "pdf")]
    with open_journal(folder) as journal:
        journal.check(described, [files.RESULTS, files.EXAMPLES, *figures])
        with _runner(study, cells, scheduler, folder) as runner:
            loaded = runner.load()
            table = RowBuilder(study, loaded.engines)
            engines = {table.name(system): " ".join(engine) for system, engine in loaded.engines.items()}
            inputs = settings.model_dump(mode="json", include={"bundles", "data", "huffman_data"}, exclude_none=True)
            record = {"settings": described, "contents": study.contents, "engines": engines, "versions": loaded.machine}
            journal.begin(record | {"caption": study.caption, "paths": inputs})
            note(f"{len(cells):,} cells on {', '.join(dict.fromkeys(engines.values()))}, seed {settings.seed}.")
            # Part by part, so that what a part's cells share is computed once and soon forgotten.
            tasks = [WorkItem(cell, part) for part in range(study.parts) for cell in range(len(cells))]
            _replay(runner, [task for task in tasks if cells[task.cell].kind is None], journal, note)
            left = [task for task in tasks if task not in journal.tallies]
            if len(left) < len(tasks):
                note(f"Resuming: {len(tasks) - len(left):,} of {len(tasks):,} tasks are done.")
            import_module("scipy.special"), import_module("rich.progress")  # loading is not timed
            began = time.perf_counter()
            _measure(runner, left, len(tasks), journal, progress)
            totals = (
                reduce(add, (journal.tallies[WorkItem(i, p)] for p in range(study.parts))) for i in range(len(cells))
            )
            results = list(map(table.result, cells, totals))
            seconds = time.perf_counter() - began
        rows = [result.row for result in results]
        if folder is not None:
            outputs = sweep_outputs(folder)
            files.write_rows(rows, outputs)
            files.write_examples(results, study.caption, outputs)
            if plots:
                from bench.sweep.plots import write_plots

                write_plots(study, results, outputs)
    return Sweep(rows, files.format_table(rows, study.metrics()), study.caption, seconds)


def check_settings(kind: type[Study], settings: Settings, folder: Path | None) -> None:
    """A sweep that was begun with an idle setting must repeat it to resume, so only a new one is refused."""
    kind.check(settings)
    if folder is None or not (folder / SETTINGS).exists():
        kind.refuse_idle(settings)


def require_runner(scheduler: str | None) -> None:
    if scheduler is not None:
        require_extra("--scheduler", "distributed", "cluster")


def _describe(study: Study) -> dict[str, Any]:
    """All that decides the results. Files count by their content, so that they may move."""
    settings = study.settings
    hashes = [digest(read_manifest(path).model_dump(mode="json"))[:16] for path in settings.bundles]
    return {
        "model": study.model,
        "bundles": list(zip(bundle_labels(settings.bundles), hashes, strict=True)),
        "channels": [spec.kind or f"{spec.name} (own)" for spec in settings.channels],
        "snr_db": [value if math.isfinite(value) else "inf" for value in settings.snr_db],
        "baselines": study.baselines,
        **settings.model_dump(
            mode="json", include={"precisions", "repeats", "seed", *study.options} - {"data", "huffman_data"}
        ),
        "parts": study.parts,
        **study.identity,
    }


def _runner(
    study: Study, cells: Sequence[Cell], scheduler: str | None, folder: Path | None
) -> AbstractContextManager[Runner]:
    if scheduler is None:
        return nullcontext(LocalRunner(study, cells))
    from bench.sweep.cluster import open_cluster

    place = [socket.gethostname(), str(folder.resolve())] if folder else uuid.uuid4().hex
    return open_cluster(scheduler, f"semlink-sweep-{digest(place)[:16]}", study, cells)


def _replay(runner: Runner, own: Sequence[WorkItem], journal: Journal, note: Callable[[str], None]) -> None:
    """Check the finished ones among the tasks of the caller's channels, before anything is added to the journal.

    A channel may have state, so it gets the calls of an unbroken sweep: a task that a kill left out is measured here.
    """
    if not (done := [place for place, task in enumerate(own) if task in journal.tallies]):
        return
    note(f"Checking that your channels deliver what they did in {len(done):,} finished tasks.")
    tallies: dict[WorkItem, Tally] = {}
    runner.run({task: journal.tallies.get(task) for task in own[: done[-1] + 1]}, tallies.__setitem__)
    for task in sorted(tallies.keys() - journal.tallies.keys()):
        journal.keep(task, tallies[task])


def _measure(runner: Runner, left: Sequence[WorkItem], total: int, journal: Journal, shown: bool) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    terminal = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=terminal, disable=not (shown and terminal.is_terminal)) as bar:
        line = bar.add_task("Measuring", total=total, completed=total - len(left))

        def keep(task: WorkItem, tally: Tally) -> None:
            journal.keep(task, tally)
            bar.advance(line)
            done = int(bar.tasks[0].completed)
            if shown and not terminal.is_terminal and 10 * done % total < 10:  # a log gets a line for each tenth
                console.note(f"Measured {done:,} of {total:,} tasks ({done / total:.0%}).")

        runner.run(dict.fromkeys(left), keep)
