"""Timing the link from strings to strings, beside eager PyTorch with the same tokenizer."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path

from bench.speed.peers.eager import EagerPeer
from bench.speed.systems import Case, Spec, open_link
from bench.speed.worker import peak_memory
from runtime import LossyTextWarning


def _rate(send: Callable[[list[str]], object], lines: Sequence[str], count: int, warm_up: int) -> float:
    send(list(islice(cycle(lines), warm_up)))
    texts = list(islice(cycle(lines), count))
    began = time.perf_counter()
    send(texts)
    return count / (time.perf_counter() - began)


def time_texts(bundle: Path, spec: Spec, lines: Sequence[str], count: int) -> None:
    link = open_link(bundle, spec)
    case = Case()
    on_gpu = link.device == "cuda"
    with warnings.catch_warnings(action="ignore", category=LossyTextWarning):
        ours = _rate(
            lambda texts: link.send(texts, case.make_channel()), lines, count, min(count, 100_000 if on_gpu else 64)
        )
        gpu = f" and {sys.modules['torch'].cuda.max_memory_allocated() / 1e6:,.0f} MB of the GPU's" if on_gpu else ""
        print(f"{link.engine} {link.precision}: {ours:,.0f} texts/s on {count:,}, {case}")
        print(f"Peak memory: {peak_memory() / 1e6:,.0f} MB{gpu}")
        (eager,) = EagerPeer(bundle).variants(case, 0, 0)

        def peer(texts: list[str]) -> list[str]:
            tokens, index = link.tokenize(texts)
            return link.detokenize(eager(tokens), index)

        fewer = min(count, 16384 if on_gpu else 128)
        theirs = _rate(peer, lines, fewer, min(fewer, 64))
    print(f"eager fp32: {theirs:,.0f} texts/s on {fewer:,}, so {link.engine} is {ours / theirs:.1f} times faster")
