"""One benchmark run: every engine and peer on the same frames, and each engine's parity."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.engines import best_device
from bench.machine import describe_machine
from bench.parity import Standard, compare
from bench.speed.systems import PEERS, Case, Spec
from bench.speed.timing import Timing, frames_of, summarize
from bench.speed.worker import Finished, Plan, Worker
from runtime import console
from runtime.errors import EngineUnavailableError
from runtime.text.tokens import PAD

_TURNS = 3


class Options(NamedTuple):
    """
    Attributes:
        required: Whether an engine that cannot run is an error. If not, it is noted and left out.
        peers: `None` for all that can run where our engines do.
        take_turns: Whether all systems stay loaded and alternate in each cell, so that the machine's
            changes of speed meet them alike. If not, one is loaded at a time.
    """

    engines: Sequence[Spec]
    required: bool
    peers: Sequence[str] | None
    cases: Sequence[Case]
    batch_sizes: Sequence[int]
    seconds: float
    take_turns: bool


class _Measured(NamedTuple):
    worker: Worker
    timings: dict[Case, dict[int, Timing]]
    finished: Finished


def _default_peers(devices: set[str]) -> list[str]:
    usable = {
        "eager": best_device() in devices,
        "compiled": "cuda" in devices,
        "ctranslate2": "cpu" in devices and find_spec("ctranslate2"),
    }
    return [name for name in PEERS if usable[name]]


def _workers(plan: Plan, options: Options) -> Iterator[Worker]:
    devices = set()
    for spec in options.engines:
        try:
            worker = Worker(plan, spec)
        except EngineUnavailableError as reason:
            if options.required:
                raise
            console.note(reason)
        else:
            devices.add(worker.device)
            yield worker
    for name in _default_peers(devices) if options.peers is None else options.peers:
        for spec in [Spec(name, "fp32"), Spec(name, "int8")] if name == "ctranslate2" else [Spec(name)]:
            yield Worker(plan, spec)


def _measure(workers: Sequence[Worker], options: Options) -> list[_Measured]:
    console.note(f"Measuring {', '.join(str(worker.spec) for worker in workers)}.")
    timings: dict[Worker, dict[Case, dict[int, Timing]]] = {w: {case: {} for case in options.cases} for w in workers}
    for case in options.cases:
        for batch in options.batch_sizes:
            times: dict[Worker, list[float]] = {}
            for worker in workers:
                rate = max((timing.frames_per_s for timing in timings[worker][case].values()), default=np.inf)
                # A slow peer would take minutes over the largest batches, and gets a dash there.
                if worker.spec.name not in PEERS or batch / rate <= max(10, 10 * options.seconds):
                    times[worker] = []
            for worker in list(times) * _TURNS:
                times[worker] += worker.time(case, batch, options.seconds / _TURNS)
            for worker in filter(times.get, times):
                timings[worker][case][batch] = summarize(times[worker], batch)
    return [_Measured(worker, timings[worker], worker.finish()) for worker in workers]


def run_benchmark(bundle: Path, frames: np.ndarray, options: Options) -> dict[str, Any]:
    """The results, as they are written to JSON."""
    standard = Standard(bundle)
    most = 8192 if best_device() == "cuda" else 256
    answers = {case: standard.answers(frames_of(case, frames)[: most // case.beam], case) for case in options.cases}
    plan = Plan(bundle, frames, options.batch_sizes, {case: answers[case][1] for case in options.cases})
    workers = _workers(plan, options)
    groups = [list(workers)] if options.take_turns else ([worker] for worker in workers)
    measured = [system for group in groups for system in _measure(group, options)]

    def row(system: _Measured, case: Case) -> dict[str, Any]:
        worker, timings, (host_bytes, gpu_bytes, outputs) = system
        parity = compare(standard, answers[case], worker.precision, *outputs[case], case.beam) if outputs else None
        return {
            **worker.spec._asdict(),
            "peer": worker.spec.name in PEERS,
            "device": worker.device,
            "load_s": worker.load_s,
            "peak_host_bytes": host_bytes,
            "peak_gpu_bytes": gpu_bytes,
            "batches": {str(batch): timing._asdict() for batch, timing in timings[case].items()},
            "parity": parity and parity._asdict(),
        }

    return {
        "machine": describe_machine(),
        "workload": {"bundle": bundle.name, "frames": len(frames), "mean_tokens": float((frames != PAD).sum(1).mean())},
        "cases": [
            {"title": str(case), **case._asdict(), "systems": [row(s, case) for s in measured if s.timings[case]]}
            for case in options.cases
        ],
    }
