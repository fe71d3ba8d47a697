"""Checking and timing the fused engine's candidate launch settings on this machine's GPU."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.parity import Standard, compare
from bench.speed.systems import Case, TimedLink
from bench.speed.timing import Stopwatch, batches
from runtime import Frames, Link
from runtime.bundle import Bundle
from runtime.engines.fused.pipeline import FusedEngine
from runtime.engines.fused.settings import Launch, Settings
from runtime.errors import ParityError
from runtime.process import available_cores


class Candidate(NamedTuple):
    """Settings that differ from the defaults, and the batch size and beam at which they matter."""

    changes: dict[str, Any]
    batch: int
    beam: int = 1


_TRIALS: list[tuple[int, int, dict[str, list[Any]]]] = [
    (1, 1, {"frame": [Launch(32, 8, 2)], "overlap": [False], "first_passes": [1, 2], "later_passes": [2, 6]}),
    (256, 1, {"frame_jobs": [128]}),
    (1024, 1, {"some_rows": [Launch(64, 4, 1), Launch(128, 8, 3)], "wide_attention": [Launch(32, 4, 1)]}),
    (1024, 4, {"top_tokens": [Launch(128, 8, 2)]}),
    (
        8192,
        1,
        {
            "many_rows": [Launch(64, 4, 1), Launch(128, 8, 2)],
            "many_logits": [Launch(128, 4, 2)],
            "narrow_attention": [Launch(32, 2, 1), Launch(16, 2, 1)],
            "window": [1, 4],
        },
    ),
]
CANDIDATES = [
    Candidate(changes, batch, beam)
    for batch, beam, options in _TRIALS
    for changes in [{}, *({name: value} for name, values in options.items() for value in values)]
]


def _link(path: Path, candidate: Candidate) -> Link:
    bundle = Bundle(path)
    return Link(bundle, FusedEngine(bundle, settings=replace(Settings(), **candidate.changes)))


def _outputs(path: Path, candidate: Candidate, tokens: np.ndarray, received: Frames) -> tuple[np.ndarray, np.ndarray]:
    """The symbols that are sent and the tokens that are decoded. It also leaves the kernels in Triton's cache."""
    link = _link(path, candidate)
    symbols = []
    decoded = []
    for rows in islice(batches(np.arange(len(tokens)), candidate.batch), -(-len(tokens) // candidate.batch)):
        symbols.append(link.transmit_tokens(tokens[rows]).symbols)
        decoded.append(link.receive_tokens(Frames(received.symbols[rows], received.lengths[rows]), candidate.beam))
    return np.concatenate(symbols)[: len(tokens)], np.concatenate(decoded)[: len(tokens)]


def tune_settings(path: Path, frames: np.ndarray) -> None:
    """Print a line for each candidate. Each is first checked in a process of its own, in case it crashes."""
    standard = Standard(path)
    tokens = frames[:512]
    answers = {beam: standard.answers(tokens, Case(snr_db=6, beam=beam)) for beam in (1, 4)}
    with ProcessPoolExecutor(min(available_cores(), 12), get_context("spawn"), max_tasks_per_child=1) as pool:
        checks = [pool.submit(_outputs, path, each, tokens, answers[each.beam][1]) for each in CANDIDATES]
    print(f"{'batch':>5} {'beam':>4} {'same':>6} {'us, 12 dB':>10} {'us, 0 dB':>10}  setting")
    defaults_failed = False
    for candidate, check in zip(CANDIDATES, checks, strict=True):
        head = f"{candidate.batch:5} {candidate.beam:4}"
        name = candidate.changes or "the defaults"
        crash = check.exception()
        parity = None if crash else compare(standard, answers[candidate.beam], "fp16", *check.result(), candidate.beam)
        if not (parity and parity.passed):
            warnings.warn(f"{name} failed: {crash or parity}", stacklevel=1)
            print(f"{head} {'FAIL':>6} {'-':>10} {'-':>10}  {name}")
            defaults_failed |= not candidate.changes
            continue
        engine = TimedLink(_link(path, candidate))
        stopwatches = (
            Stopwatch(engine, Case("awgn", snr, candidate.beam), frames, candidate.batch, 0.1) for snr in (12, 0)
        )
        print(
            head,
            f"{parity.identical:6.1%}",
            *(f"{np.median(c.run(0.2)) * 1e6:10,.0f}" for c in stopwatches),
            f" {name}",
        )
    if defaults_failed:
        raise ParityError("Parity with torch failed for the fused engine's default settings.")
