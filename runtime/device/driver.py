"""The chain on fixed GPU buffers: the cache and the search stay there, and each pass is a CUDA graph."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from runtime import search as searches
from runtime.architecture import DeepSCConfig, Precision
from runtime.arrays import Array, like, power_of_two, resized
from runtime.chain import Chain
from runtime.cuda import Graphs, to_tensor
from runtime.device.signature import Signature, Sizes, largest_sizes
from runtime.engines.base import UPDATED
from runtime.search import Search, State
from runtime.staged import CachedDecoder, first_guess

_PASS_OVERHEAD = 2048  # tokens; a pass of small kernels takes about as long as this many rows


class Backend(Protocol):
    """All that a library has to do. `capturable` says whether its launches may go into our CUDA graphs."""

    name: str
    precision: Precision
    capturable: bool

    def bind(self, stage: str, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A function that runs `stage` on these inputs and outputs, in order with the current stream."""


class _Stages:
    """Runs stages on buffers that are allocated once. Tensors of one name and shape are one buffer."""

    def __init__(self, backend: Backend, signatures: Mapping[str, Signature], device: torch.device) -> None:
        self._backend, self._signatures, self._device = backend, signatures, device
        self._buffers: dict[Hashable, Tensor] = {}
        self._bound: dict[Hashable, tuple[Callable[[], None], dict[str, Tensor]]] = {}

    def _bind(self, stage: str, sizes: Sizes, turn: int) -> tuple[Callable[[], None], dict[str, Tensor]]:
        inputs, outputs = self._signatures[stage]
        tensors = {}
        for name, port in (inputs | outputs).items():
            # TensorRT forbids writing over an input, so an updated tensor's two buffers take turns.
            side = 1 - turn if name.startswith(UPDATED) else turn if UPDATED + name in outputs else 0
            key = name.removeprefix(UPDATED), port.shape(sizes), side
            if key not in self._buffers:
                self._buffers[key] = torch.zeros(key[1], dtype=getattr(torch, port.dtype), device=self._device)
            tensors[name] = self._buffers[key]
        return self._backend.bind(stage, sizes, tensors), tensors

    def run(self, stage: str, sizes: Sizes, turn: int = 0, **inputs: Tensor) -> Sequence[Tensor]:
        """The stage's outputs. An input that is not given keeps what its buffer holds."""
        key = stage, tuple(sizes.values()), turn
        if key not in self._bound:
            self._bound[key] = self._bind(stage, sizes, turn)
        launch, tensors = self._bound[key]
        for name, value in inputs.items():
            tensors[name].copy_(value)
        launch()
        return [tensors[name] for name in self._signatures[stage].outputs]


class _Decoder(CachedDecoder):
    """One bucket's search. It keeps its state in place, so that a step can be replayed."""

    shrinks = False

    def __init__(self, chain: "DeviceChain", batch: int, beam: int) -> None:
        length = chain.config.max_tokens
        self._chain, self._beam, self._slots, self._turn = chain, beam, length * beam, 0
        self.sizes = {"batch": batch, "length": length, "cached": self._slots}
        self.lengths = torch.ones(batch, dtype=torch.int32, device=chain.gpu)
        self._widest = max(sizes["window"] for sizes in chain.ranges if sizes["batch"] >= batch)
        self._state: Any = None
        self._summary = torch.zeros(searches.SUMMARY, dtype=torch.int64, device=chain.gpu)

    def _run(self, **inputs: Tensor) -> Sequence[Tensor]:
        sizes = self.sizes | {"window": inputs["tokens"].shape[1]}
        return self._chain.stages.run(self.stage, sizes, self._turn, lengths=self.lengths, **inputs)

    def advance(self, step: searches.Step[State], state: State, setting: float) -> tuple[State, Array]:
        if self._beam == 1:  # few distinct windows make few graphs
            setting = min(power_of_two(int(setting)), self._widest, self._slots - 1)
        if self._state is None:
            self._state = type(state)(*(field.clone() for field in state))
        elif state is not self._state:
            _copy(self._state, state)

        def work() -> None:
            after: tuple[Any, Tensor] = step(self, self._state, setting)
            _copy((*self._state, self._summary), (*after[0], after[1]))

        self._chain.replay((id(self), setting, self._turn), work)
        self._turn = 1 - self._turn
        return self._state, self._summary


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class DeviceChain(Chain):
    """A batch is padded to a bucket, or split where it is beyond the largest. Threads take turns."""

    def __init__(
        self, backend: Backend, signatures: Mapping[str, Signature], config: DeepSCConfig, device: torch.device
    ) -> None:
        self.name, self.precision, self.device, self.config = backend.name, backend.precision, device.type, config
        self.gpu, self.stages, self.ranges = device, _Stages(backend, signatures, device), largest_sizes(config)
        self._graphs = Graphs(device) if device.type == "cuda" else None
        self._capture = backend.capturable
        self._decoders: dict[tuple[int, int], _Decoder] = {}
        self._lock = threading.Lock()

    def route(self, frames: int, beam: int) -> int:
        return min(power_of_two(frames), self._most(beam))

    def _most(self, beam: int) -> int:
        return max(sizes["batch"] for sizes in self.ranges if sizes["window"] >= beam)

    def resident(self, array: Array) -> Tensor:
        return to_tensor(array, self.gpu)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        if self._graphs and self._capture:
            self._graphs.run(key, work)
        else:
            work()

    def transmit(self, tokens: Array) -> Array:
        def work(ids: Tensor) -> Tensor:
            sizes = {"batch": len(ids), "length": self.config.max_tokens}
            return self.stages.run("transmit", sizes, tokens=resized(ids, sizes["length"]))[0][:, : ids.shape[1]]

        return self._in_buckets(work, 1, tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        def work(symbols: Tensor, counts: Tensor) -> Tensor:
            key, length = (len(counts), search.beam), self.config.max_tokens
            if key not in self._decoders:
                self._decoders[key] = _Decoder(self, *key)
            decoder = self._decoders[key]
            decoder.lengths.copy_(counts)
            self.stages.run("receive", decoder.sizes, symbols=resized(symbols, length))
            if search.beam > 1:
                blank = counts.new_zeros(len(counts), length)
                return searches.beam(decoder, blank, search.beam, search.length_penalty)
            guess = first_guess(self.stages.run("guess", decoder.sizes)[0], counts, length)
            return searches.greedy(decoder, guess, _PASS_OVERHEAD)

        return self._in_buckets(work, search.beam, values, lengths)

    def _in_buckets(self, work: Callable[..., Tensor], beam: int, *arrays: Array) -> Array:
        def whole() -> Tensor:
            pieces = []
            for parts in zip(*(self.resident(array).split(self._most(beam)) for array in arrays), strict=True):
                count = len(parts[0])
                # Copies of the last frame fill the bucket, since they end no later than it does.
                rows = torch.arange(power_of_two(count), device=self.gpu).clamp_max(count - 1)
                pieces.append(work(*(part[rows] for part in parts))[:count].clone())
            return torch.cat(pieces)

        with self._lock, torch.inference_mode(False):
            return like(self._graphs.on_device(whole) if self._graphs else whole(), arrays[0])
