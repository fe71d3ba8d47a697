"""Measuring one system, in a process of its own so that load time and memory are its alone."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from bench.systems import Case, Engine, Spec, open_system
from bench.timing import Timing, frames_of, measure
from runtime import Frames, console


class Plan(NamedTuple):
    """What every system is measured on. `received` has each case's frames for the parity check."""

    bundle: Path
    frames: np.ndarray
    batch_sizes: list[int]
    seconds: float
    received: dict[Case, Frames]


class Measured(NamedTuple):
    """`outputs` has an engine's sent symbols and decoded tokens for each case."""

    spec: Spec
    device: str
    load_s: float
    peak_host_bytes: int
    peak_gpu_bytes: int
    timings: dict[Case, dict[int, Timing]]
    outputs: dict[Case, tuple[np.ndarray, np.ndarray]]


def peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # ru_maxrss would start from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _outputs(engine: Engine, plan: Plan, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Frames go through in each of the batch sizes, since an engine's path depends on it."""
    received = plan.received[case]
    tokens = frames_of(case, plan.frames)[: len(received)]
    edges = np.cumsum([min(size, len(tokens) // 8 + 1) for size in plan.batch_sizes[:-1] for _ in range(2)], dtype=int)
    groups = [rows for rows in np.split(np.arange(len(tokens)), edges) if len(rows)]
    symbols = [engine.link.transmit_tokens(tokens[rows]).symbols for rows in groups]
    frames = (Frames(received.symbols[rows], received.lengths[rows]) for rows in groups)
    return np.concatenate(symbols), np.concatenate([engine.link.receive_tokens(part, case.beam) for part in frames])


def measure_system(plan: Plan, spec: Spec) -> Measured:
    began = time.perf_counter()
    system = open_system(plan.bundle, spec)
    load_s = time.perf_counter() - began
    spec = Spec(system.link.engine if isinstance(system, Engine) else spec.name, system.precision)
    console.note(f"Measuring {spec}.")
    timings: dict[Case, dict[int, Timing]] = {case: {} for case in plan.received}
    for case, row in timings.items():
        # A peer runs a fixed number of steps, so the channel makes no difference to it.
        alike = next(other for other in timings if (other.beam, other.frames) == (case.beam, case.frames))
        if alike != case and not isinstance(system, Engine):
            row.update(timings[alike])
            continue
        for batch in plan.batch_sizes:
            # The slowest systems would take minutes over the largest batches.
            if row and batch / max(timing.frames_per_s for timing in row.values()) > 10 * plan.seconds:
                break
            if timing := measure(system, case, plan.frames, batch, plan.seconds):
                row[batch] = timing
    outputs = {case: _outputs(system, plan, case) for case in timings} if isinstance(system, Engine) else {}
    gpu_bytes = sys.modules["torch"].cuda.max_memory_allocated() if system.device == "cuda" else 0
    return Measured(spec, system.device, load_s, peak_memory(), gpu_bytes, timings, outputs)
