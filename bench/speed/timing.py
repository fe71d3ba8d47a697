"""Timing one system on one workload."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bench.speed.systems import Case, Contender
from runtime.text.tokens import PAD


class Timing(NamedTuple):
    """Seconds for a call. Throughput is frames over the total time, so slow calls count in full."""

    p50_s: float
    p99_s: float
    frames_per_s: float
    calls: int


def frames_of(case: Case, frames: np.ndarray) -> np.ndarray:
    """The case's frames, in their own order."""
    order = np.argsort((frames != PAD).sum(1), kind="stable")
    third = max(1, len(frames) // 3)
    return frames[np.sort({"all": order, "short": order[:third], "long": order[-third:]}[case.frames])]


def batches(frames: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Successive batches, going round the frames for ever."""
    return (frames[np.arange(start, start + size) % len(frames)] for start in count(0, size))


def summarize(times: Sequence[float], batch: int) -> Timing:
    p50, p99 = np.percentile(times, [50, 99]).tolist()
    return Timing(p50, p99, batch / float(np.mean(times)), len(times))


class Stopwatch:
    """One system on one case and batch size. It is warmed up, and tries each variant unless one is named."""

    def __init__(
        self, system: Contender, case: Case, frames: np.ndarray, batch: int, seconds: float, variant: int | None = None
    ) -> None:
        frames = frames_of(case, frames)
        prepare: Callable[[np.ndarray], Any] = getattr(system, "prepare", lambda tokens: tokens)
        self._variants = system.variants(case, batch, steps=round(float((frames != PAD).sum(1).mean())) - 1)
        trials = []
        for index in range(len(self._variants)) if variant is None or not self._variants else [variant]:
            self.variant, self._inputs = index, map(prepare, batches(frames, batch))
            times = self.run(0)  # compiles, where the system does
            if times[0] < seconds or system.device != "cpu":
                times = self.run(seconds / 2)
            trials.append((float(np.mean(times)), self.variant))
        self.variant = min(trials, default=(0, 0))[1]
        self._inputs = map(prepare, batches(frames, batch))

    def run(self, seconds: float) -> list[float]:
        """The times of calls for about `seconds`: one at least, or none if the system has no variant."""
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while self._variants and (not times or time.perf_counter() < deadline):
            batch = next(self._inputs)
            began = time.perf_counter()
            self._variants[self.variant](batch)
            times.append(time.perf_counter() - began)
        return times
