"""What an adapter adds to the bare call, and what many calls add to memory.

It imports no PyTorch of its own, so GNU Radio's Python can run it as `python -m bench.adapters`.
"""

import gc
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from bench.speed.race import markdown, race
from bench.workload import SAMPLES, default_bundle
from runtime import AWGN, Frames, InputError, Link, LossyTextWarning
from runtime.cli import program
from runtime.cli.options import EngineName, Threads
from runtime.cli.program import refuse_beside
from runtime.text.lines import read_lines

_SNR_DB = 12


class Pair(NamedTuple):
    name: str
    bare: Callable[[], object]
    adapted: Callable[[], object]


def _sionna_pairs(link: Link, texts: list[str], noisy: Frames) -> Iterator[Pair]:
    """On a GPU the bare calls are given tensors too, so that they copy no more than the blocks do."""
    import torch

    from runtime.adapters.sionna import Receiver, Transmitter

    device = "cpu" if link.device == "cpu" else f"cuda:{torch.cuda.current_device()}"
    transmitter = Transmitter(link, device=device)
    receiver = Receiver(link, device=device)
    tokens = link.tokenize(texts)[0]
    ids = torch.as_tensor(tokens, device=device)
    tensors = noisy.with_symbols(torch.as_tensor(noisy.symbols, device=device))
    bare_ids, bare_frames = (tokens, noisy) if device == "cpu" else (ids, tensors)
    yield Pair("Sionna transmitter, texts", lambda: link.transmit(texts), lambda: transmitter(texts))
    yield Pair("Sionna transmitter, tokens", lambda: link.transmit_tokens(bare_ids), lambda: transmitter(ids))
    yield Pair("Sionna receiver", lambda: link.receive(bare_frames), lambda: receiver(tensors))


def _gnuradio_pairs(link: Link, texts: list[str], noisy: Frames) -> Iterator[Pair]:
    """From PDUs to PDUs, without the scheduler."""
    import pmt

    from runtime.adapters.gnuradio import Receiver, Transmitter, text_pdu

    transmitter = Transmitter(link)
    receiver = Receiver(link)
    messages = list(map(text_pdu, texts))
    received = [
        pmt.cons(pmt.car(sent), pmt.init_c32vector(length, row[:length].tolist()))
        for sent, row, length in zip(transmitter.process(messages), noisy.symbols, noisy.lengths.tolist(), strict=True)
    ]
    yield Pair("GNU Radio transmitter", lambda: link.transmit(texts), lambda: transmitter.process(messages))
    yield Pair("GNU Radio receiver", lambda: link.receive(noisy), lambda: receiver.process(received))


_TOOLS = {"sionna": _sionna_pairs, "gnuradio": _gnuradio_pairs}


def _row(pair: Pair, seconds: float) -> list[str]:
    times = race({"bare": pair.bare, "adapted": pair.adapted}, seconds)
    bare, adapted = (1e3 * statistics.median(times[name]) for name in ("bare", "adapted"))
    return [pair.name, f"{bare:.2f}", f"{adapted:.2f}", f"{adapted / bare - 1:+.1%}"]


def _print_growth(link: Link, lines: list[str], calls: int) -> None:
    """Transmit and receive by turns, never the same text twice."""
    import psutil

    channel = AWGN(_SNR_DB, seed=0)
    step = max(calls // 10, 1)
    for number, line in enumerate(islice(cycle(lines), calls // 2), 1):
        link.receive(channel(link.transmit([f"{number} {' '.join(line.split()[: number % 6])}"])))
        if number % step == 0:
            gc.collect()
            resident = psutil.Process().memory_info().rss / 1e6
            print(f"{2 * number:9,} calls{resident:9.1f} MB{sys.getallocatedblocks():10,} Python blocks", flush=True)


def adapters(
    bundle: Annotated[Path | None, typer.Option(help="By default bundles/deepsc, exported if missing.")] = None,
    data: Annotated[Path, typer.Option(help="A text file.", show_default="200 sample sentences")] = SAMPLES,
    engine: EngineName = "auto",
    threads: Threads = None,
    batch: Annotated[int | None, typer.Option(min=1, max=100_000, help="Texts in a call; by default 64.")] = None,
    seconds: Annotated[float | None, typer.Option(help="How long to time each cell; by default 2.")] = None,
    calls: Annotated[
        int | None, typer.Option(min=2, help="Make this many small calls instead, and report memory on the way.")
    ] = None,
) -> None:
    """Time the Sionna and GNU Radio blocks beside the bare calls. One of the two must be installed."""
    if calls:
        refuse_beside("--calls", batch=batch, seconds=seconds)
    batch = batch or 64
    seconds = 2.0 if seconds is None else seconds
    if not (lines := list(islice(filter(str.strip, read_lines(data)), 100_000))):
        raise InputError(f"{data} holds no text.")
    if not (tools := [pairs for name, pairs in _TOOLS.items() if find_spec(name)]) and not calls:
        raise InputError('Neither Sionna nor GNU Radio is installed here. For Sionna: pip install ".[sionna]"')
    link = Link.load(default_bundle(bundle), engine, threads=threads)
    with warnings.catch_warnings(action="ignore", category=LossyTextWarning):
        if calls:
            return _print_growth(link, lines, calls)
        texts = list(islice(cycle(lines), batch))
        noisy = AWGN(_SNR_DB, seed=0)(link.transmit(texts))
        rows = [_row(pair, seconds) for pairs in tools for pair in pairs(link, texts, noisy)]
    print(f"{link.engine} {link.precision}, {batch:,} texts in {len(noisy):,} frames, AWGN at {_SNR_DB} dB, medians\n")
    print(markdown([["Block", "Bare call, ms", "Block, ms", "Adds"], *rows]))
    return None


if __name__ == "__main__":
    app = program.application()
    app.command()(adapters)
    program.run(app)
