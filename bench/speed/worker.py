"""Measuring one system, in a process of its own so that load time and memory are its alone."""

import sys
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from bench.speed.systems import Case, Spec, TimedLink, open_system
from bench.speed.timing import Stopwatch, frames_of
from runtime import Frames
from runtime.bundle.config import Precision


class Plan(NamedTuple):
    """What every system is measured on. `received` has each case's frames for the parity check."""

    bundle: Path
    frames: np.ndarray
    batch_sizes: Sequence[int]
    received: dict[Case, Frames]


class Finished(NamedTuple):
    """`outputs` has an engine's sent symbols and decoded tokens for each case."""

    peak_host_bytes: int
    peak_gpu_bytes: int
    outputs: dict[Case, tuple[np.ndarray, np.ndarray]]


def peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # ru_maxrss would start from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _outputs(engine: TimedLink, plan: Plan, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Frames go through in each of the batch sizes, since an engine's path depends on it."""
    received = plan.received[case]
    tokens = frames_of(case, plan.frames)[: len(received)]
    edges = np.cumsum([min(size, len(tokens) // 8 + 1) for size in plan.batch_sizes[:-1] for _ in range(2)], dtype=int)
    groups = [rows for rows in np.split(np.arange(len(tokens)), edges) if len(rows)]
    symbols = [engine.link.transmit_tokens(tokens[rows]).symbols for rows in groups]
    frames = (Frames(received.symbols[rows], received.lengths[rows]) for rows in groups)
    return np.concatenate(symbols), np.concatenate([engine.link.receive_tokens(part, case.beam) for part in frames])


class _Inside:
    """The worker's side, in its own process."""

    def open(self, plan: Plan, spec: Spec) -> tuple[str, Precision, str, float]:
        began = time.perf_counter()
        self._plan, self._system = plan, open_system(plan.bundle, spec)
        self._stopwatches: dict[tuple[Case, int], Stopwatch] = {}
        self._best_variants: dict[Hashable, int] = {}
        name = self._system.link.engine if isinstance(self._system, TimedLink) else spec.name
        return name, self._system.precision, self._system.device, time.perf_counter() - began

    def time(self, case: Case, batch: int, seconds: float) -> list[float]:
        if (case, batch) not in self._stopwatches:
            self._stopwatches.clear()
            work = case.beam, case.frames, batch  # the channel makes no difference to which variant is best
            stopwatch = Stopwatch(self._system, case, self._plan.frames, batch, seconds, self._best_variants.get(work))
            self._stopwatches[case, batch], self._best_variants[work] = stopwatch, stopwatch.variant
        return self._stopwatches[case, batch].run(seconds)

    def finish(self) -> Finished:
        system, plan = self._system, self._plan
        outputs = (
            {case: _outputs(system, plan, case) for case in plan.received} if isinstance(system, TimedLink) else {}
        )
        gpu_bytes = sys.modules["torch"].cuda.max_memory_allocated() if system.device == "cuda" else 0
        return Finished(peak_memory(), gpu_bytes, outputs)


_inside = _Inside()


def _call(method: str, *arguments: object) -> Any:
    return getattr(_inside, method)(*arguments)


class Worker:
    """A system that is loaded in another process."""

    def __init__(self, plan: Plan, spec: Spec) -> None:
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        name, self.precision, self.device, self.load_s = self._ask("open", plan, spec)
        self.spec = Spec(name, self.precision)

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._pool.submit(_call, method, *arguments).result()

    def time(self, case: Case, batch: int, seconds: float) -> list[float]:
        return self._ask("time", case, batch, seconds)

    def finish(self) -> Finished:
        with self._pool:
            return self._ask("finish")
