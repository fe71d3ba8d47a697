"""Timing one system on one workload."""

import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bench.systems import Case, Send, System
from runtime.architecture import PAD

_LEAST_CALLS = 3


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


def _time(send: Send, inputs: Iterator[Any], seconds: float, least: int) -> np.ndarray:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        batch = next(inputs)
        began = time.perf_counter()
        send(batch)
        times.append(time.perf_counter() - began)
    return np.array(times)


def measure(system: System, case: Case, frames: np.ndarray, batch: int, seconds: float) -> Timing | None:
    """Time the system's fastest way for about `seconds`, after a warm-up. `None` if it has no way."""
    frames = frames_of(case, frames)
    steps = round(float((frames != PAD).sum(1).mean())) - 1
    prepare: Callable[[np.ndarray], Any] = getattr(system, "prepare", lambda tokens: tokens)

    def run(send: Send, seconds: float, least: int) -> np.ndarray:
        return _time(send, map(prepare, batches(frames, batch)), seconds, least)

    ways = system.ways(case, batch, steps)
    if not ways:
        return None

    def trial(way: Send) -> float:
        first = run(way, 0, 1)  # compiles, where the system does
        slow = first[0] > seconds and system.device == "cpu"  # and then long enough to judge by
        return float(np.median(first if slow else run(way, seconds / 5, 1)))

    trials = list(map(trial, ways))
    times = run(ways[int(np.argmin(trials))], seconds, _LEAST_CALLS)
    p50, p99 = np.percentile(times, [50, 99]).tolist()
    return Timing(p50, p99, batch / float(times.mean()), len(times))
