"""The autoencoder's speed beside PyTorch, which runs the same stages with no checks, at its best batch size."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from bench.machine import describe_machine
from bench.models.autoencoder.report import print_table
from bench.speed.race import race
from reference.bundle.checkpoint import load_model
from reference.models.autoencoder.adapting import Adapter
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.tasks import collect
from runtime import console
from runtime.arrays import to_numpy, to_pairs
from runtime.bundle import Bundle
from runtime.channels.unequalized import TARGET_SNR_DB, SymbolChannel
from runtime.errors import ParityError
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.model import Autoencoder
from runtime.models.autoencoder.regions import DRAW_AFTER

_CHUNKS = {"cpu": (1 << 11, 1 << 13), "cuda": (1 << 18, 1 << 22)}
_LEAST_AGREEMENT = 0.99
_SYMBOLS_IN_TURN = 4096

Work = Callable[[], object]


class _Peer:
    """On a GPU its decoder is fp16, as the fused kernel's is. Its noise comes from PyTorch's own generator."""

    def __init__(self, network: AutoencoderNetwork, adaptation: Adaptation, device: str, compiled: bool) -> None:
        call, self._device = network.trained().call(adaptation), device
        stages = network.typed(torch.float32 if device == "cpu" else torch.float16).to(device).stages()
        inputs = {name: torch.from_numpy(x).to(device) for name, x in call.inputs.items()}
        self._points = network.points.to(device)
        self._chunks = _CHUNKS[device]

        def decide(values: Tensor) -> Tensor:
            return stages[call.stage].function(values, **inputs)[0]

        def errors(messages: Tensor, spread: float, deviation: float) -> Tensor:
            sent = self._points[messages].unflatten(1, (-1, 2))
            if spread:
                sent = sent * (spread * torch.rand_like(sent[..., :1]))
            return (decide((sent + deviation * torch.randn_like(sent)).flatten(1)) != messages).sum()

        torch.compiler.reset()
        self._decide = torch.compile(decide, dynamic=False) if compiled else decide
        self._errors = torch.compile(errors, dynamic=False) if compiled else errors

    def receiving(self, values: Tensor) -> Iterator[Work]:
        for chunk in {min(chunk, len(values)) for chunk in self._chunks}:
            whole = chunk == len(values)
            yield partial(self._decide, values) if whole else partial(self._in_chunks, values, chunk)

    def agreement(self, model: Autoencoder, batches: list[Any]) -> float:
        """The share of the symbols in `batches` that `model` decides alike."""
        same = []
        for symbols in batches:
            theirs = next(self.receiving(torch.as_tensor(to_pairs(symbols))))()
            same.append(to_numpy(model.receive(symbols)) == to_numpy(theirs))
        return float(np.mean(same))

    def _in_chunks(self, values: Tensor, chunk: int) -> Tensor:
        return torch.cat([self._decide(part) for part in values.split(chunk)])

    def counting(self, channel: SymbolChannel, count: int) -> Iterator[Work]:
        def work(messages: Tensor) -> int:
            parts = range(count // len(messages))
            return int(sum(self._errors(messages, channel.spread, channel.deviation) for _ in parts))

        for chunk in {min(chunk, count) for chunk in self._chunks}:
            yield partial(work, torch.arange(chunk, device=self._device) % len(self._points))


def _best_times(systems: dict[str, list[Work]], seconds: float, device: str) -> dict[str, float]:
    """Each system's mean seconds a call, in its best variant."""

    def finished(variant: Work) -> None:
        variant()
        if device == "cuda":
            torch.cuda.synchronize()

    calls = {
        (name, i): partial(finished, variant)
        for name, variants in systems.items()
        for i, variant in enumerate(variants)
    }
    with torch.inference_mode():
        times = race(calls, seconds)
    return {name: min(fmean(times[name, i]) for i in range(len(variants))) for name, variants in systems.items()}


def _adaptations(network: AutoencoderNetwork, channel: SymbolChannel) -> dict[str, Adaptation]:
    adapter = Adapter(network)
    rows: list[list[str]] = []
    for size in (50, 10):
        few = collect(channel, size)
        row = [str(size)]
        adapted = {}
        for method in ("affine", "auto", "gaussian"):
            began = time.perf_counter()
            adapted[method] = adapter.adapt(few, method).adaptation
            row.append(f"{time.perf_counter() - began:.2f} s")
        rows.insert(0, row)
    print_table("Adaptation, with the whole lambda search", ["Samples a class", "affine", "auto", "gaussian"], rows)
    return {"plain": Adaptation(), "affine": adapted["affine"], "gaussian": adapted["gaussian"]}


def measure_speed(model: Autoencoder, bundle: Path, peers: list[str], batches: list[int], seconds: float) -> None:
    """The plain receiver runs on AWGN, and the adapted ones on uniform fading."""
    network = load_model(Bundle(bundle, graphs=False))
    device = model.device
    rows = []
    fading = model.channel("uniform-gain", TARGET_SNR_DB, 0)
    count = 1 << max(batches).bit_length() - 1
    machine = describe_machine()
    print(f"{machine['gpu' if device == 'cuda' else 'cpu']}; PyTorch {machine['torch']}\n")
    adaptations = _adaptations(network, fading)
    torch.set_flush_denormal(True)  # spares PyTorch's softmax its slowest case
    for name, adaptation in adaptations.items():
        model.set_adaptation(adaptation)
        channel = model.channel("awgn", seed=0) if name == "plain" else fading
        model.count_errors(channel, min(2 * DRAW_AFTER, 2 * count))  # a long run draws its regions once
        rivals = {peer: _Peer(network, adaptation, device, peer == "compiled") for peer in peers}
        jobs: dict[tuple[str, int], dict[str, list[Work]]] = {}
        for batch in batches:
            # Our time depends on where the symbols fall, so small batches take turns.
            messages = np.arange(max(1, _SYMBOLS_IN_TURN // batch) * batch) % model.config.messages
            pool: list[Any] = np.split(channel.carry(messages), len(messages) // batch)
            values = torch.from_numpy(to_pairs(pool[0])).to(device)
            pool = pool if device == "cpu" else [torch.from_numpy(symbols).to(device) for symbols in pool]
            variants = {peer: list(rival.receiving(values)) for peer, rival in rivals.items()}
            for peer, rival in rivals.items():
                if rival.agreement(model, pool) < _LEAST_AGREEMENT:
                    raise ParityError(f"The {name} receiver decides otherwise than {peer} PyTorch.")
            jobs["receive", batch] = {"ours": [partial(next, map(model.receive, cycle(pool)))], **variants}
        variants = {peer: list(rival.counting(channel, count)) for peer, rival in rivals.items()}
        jobs["count_errors", count] = {"ours": [partial(model.count_errors, channel, count)], **variants}
        for (job, batch), systems in jobs.items():
            times = _best_times(systems, seconds, device)
            cells = [f"{taken * 1e6:,.1f}" for taken in times.values()]
            ratios = [f"{times[peer] / times['ours']:.1f}x" for peer in peers]
            rows.append([name, job, f"{batch:,}", *cells, *ratios, f"{batch / times['ours'] / 1e6:,.2f}"])
        console.note(f"Timed the {name} receiver.")
    systems_shown = [f"{model.engine} {model.precision}", *peers]
    columns = ["Receiver", "Call", "Messages", *systems_shown, *(f"over {peer}" for peer in peers), "Million a second"]
    print_table("Microseconds a call", columns, rows)


def measure_long_run(model: Autoencoder, count: int) -> None:
    """The resident memory after a hundredth of the messages, and after all."""
    channel = model.channel("awgn", seed=0)
    process = psutil.Process()
    began = time.perf_counter()
    errors = model.count_errors(channel, count // 100)
    early = process.memory_info().rss
    errors += model.count_errors(channel, count - count // 100)
    print(
        f"{count:,} messages on {channel}: {errors:,} errors in {time.perf_counter() - began:.1f} s. "
        f"Memory went from {early / 1e6:,.0f} MB after the first 1% to {process.memory_info().rss / 1e6:,.0f} MB."
    )
