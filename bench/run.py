"""One benchmark run: every engine and peer on the same frames, and each engine's parity."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from bench.machine import describe_machine
from bench.parity import Standard, compare
from bench.systems import PEERS, Case, Spec, best_device
from bench.timing import frames_of
from bench.worker import Measured, Plan, measure_system
from runtime import console
from runtime.architecture import PAD
from runtime.errors import EngineUnavailableError


def default_peers(devices: set[str]) -> list[str]:
    """The peers that can run on the devices that our engines used."""
    peers = ["eager"] if best_device() in devices else []
    return (
        peers
        + ["compiled"] * ("cuda" in devices)
        + ["ctranslate2"] * bool("cpu" in devices and find_spec("ctranslate2"))
    )


def _in_new_process(plan: Plan, spec: Spec) -> Measured:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_system, plan, spec).result()


def run_benchmark(
    bundle: Path,
    frames: np.ndarray,
    engines: Sequence[Spec],
    required: bool,
    peers: Sequence[str] | None,
    cases: Sequence[Case],
    batch_sizes: Sequence[int],
    seconds: float,
) -> dict[str, Any]:
    """The results, as they are written to JSON. Unless `required`, engines that cannot run are noted and left out."""
    standard = Standard(bundle)
    most = 8192 if best_device() == "cuda" else 256
    answers = {case: standard.answers(frames_of(case, frames)[: most // case.beam], case) for case in cases}
    plan = Plan(bundle, frames, sorted(set(batch_sizes)), seconds, {case: answers[case][1] for case in cases})
    measured = []
    for spec in engines:
        try:
            measured.append(_in_new_process(plan, spec))
        except EngineUnavailableError as reason:
            if required:
                raise
            console.note(reason)
    for name in default_peers({system.device for system in measured}) if peers is None else peers:
        for spec in [Spec(name, "fp32"), Spec(name, "int8")] if name == "ctranslate2" else [Spec(name)]:
            measured.append(_in_new_process(plan, spec))

    def row(system: Measured, case: Case) -> dict[str, Any]:
        parity = None
        if system.outputs and system.spec.precision:
            parity = compare(standard, answers[case], system.spec.precision, *system.outputs[case], case.beam)._asdict()
        return {
            **system.spec._asdict(),
            "peer": system.spec.name in PEERS,
            **{key: getattr(system, key) for key in ("device", "load_s", "peak_host_bytes", "peak_gpu_bytes")},
            "batches": {str(batch): timing._asdict() for batch, timing in system.timings[case].items()},
            "parity": parity,
        }

    return {
        "machine": describe_machine(),
        "workload": {"bundle": bundle.name, "frames": len(frames), "mean_tokens": float((frames != PAD).sum(1).mean())},
        "cases": [
            {"title": str(case), **case._asdict(), "systems": [row(s, case) for s in measured if s.timings[case]]}
            for case in cases
        ],
    }
