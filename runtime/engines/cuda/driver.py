"""The chain on fixed GPU buffers: the cache and the search stay there, and each pass is a CUDA graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from runtime.arrays import Array, like, power_of_two, resized
from runtime.bundle.config import SequenceConfig
from runtime.decoding import search as searches
from runtime.decoding.kv_cache import CachedDecoder, decode
from runtime.decoding.search import Beams, Guessing, Search
from runtime.engines.cuda.stages import CudaEngine
from runtime.engines.pipeline import Pipeline

_PASS_OVERHEAD = 2048  # tokens; a pass of small kernels takes about as long as this many rows


class _Decoder(CachedDecoder):
    """One bucket's search. It keeps its state in place, so that a step can be replayed."""

    shrinks = False

    def __init__(self, engine: CudaEngine, length: int, batch: int, beam: int) -> None:
        self._engine, self._beam, self._slots, self._turn = engine, beam, length * beam, 0
        self.sizes = {"batch": batch, "length": length, "cached": self._slots}
        self.fixed: dict[str, Tensor] = {}
        self._widest = max(sizes["window"] for sizes in engine.ranges if sizes["batch"] >= batch)
        self._state: Any = None
        self._summary = torch.zeros(4 if beam == 1 else 1, dtype=torch.int64, device=engine.gpu)

    def _run(self, **inputs: Tensor) -> Sequence[Tensor]:
        sizes = self.sizes | {"window": inputs["tokens"].shape[1]}
        return self._engine.stages.run(self.stage, sizes, self._turn, **self.fixed, **inputs)

    def advance[State: (Guessing, Beams)](
        self, step: searches.Step[State], state: State, setting: float
    ) -> tuple[State, searches.Summary]:
        if self._beam == 1:  # few distinct windows make few graphs
            setting = min(power_of_two(int(setting)), self._widest, self._slots - 1)
        if self._state is None:
            self._state = type(state)(*(field.clone() for field in state))
        elif state is not self._state:
            _copy(self._state, state)

        def work() -> None:
            after: tuple[Any, searches.Summary] = step(self, self._state, setting)
            _copy((*self._state, self._summary), (*after[0], torch.stack(list(after[1]))))

        self._engine.replay((id(self), setting, self._turn), work)
        self._turn = 1 - self._turn
        return self._state, self._summary.tolist()


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class CudaPipeline(Pipeline):
    """The shared search on a `CudaEngine`, with a decoder for each bucket and beam."""

    def __init__(self, engine: CudaEngine, config: SequenceConfig) -> None:
        self.name, self.precision, self.device, self.config = engine.name, engine.precision, engine.device, config
        self._engine = engine
        self._decoders: dict[tuple[int, int], _Decoder] = {}

    def route(self, frames: int, beam: int) -> int:
        return min(power_of_two(frames), self._most(beam))

    def _most(self, beam: int) -> int:
        return max(sizes["batch"] for sizes in self._engine.ranges if sizes["window"] >= beam)

    def resident(self, array: Array) -> Tensor:
        return self._engine.asarray(array)

    def transmit(self, tokens: Array) -> Array:
        def work(ids: Tensor) -> list[Tensor]:
            sizes = {"batch": len(ids), "length": self.config.max_tokens}
            values = self._engine.stages.run("transmit", sizes, tokens=resized(ids, sizes["length"]))[0]
            return [values[:, : ids.shape[1]]]

        return like(self._engine.in_buckets(work, self._most(1), tokens)[0], tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        config, stages, length = self.config, self._engine.stages, self.config.max_tokens

        def work(source: Tensor, counts: Tensor) -> list[Tensor]:
            if (key := (len(counts), search.beam)) not in self._decoders:
                self._decoders[key] = _Decoder(self._engine, length, *key)
            decoder = self._decoders[key]
            if config.source != "prompt":
                decoder.fixed.setdefault("lengths", counts.int()).copy_(counts)  # graphs keep its address
                stages.run("receive", decoder.sizes, 0, **{config.source: resized(source, length)})

            def guess() -> Tensor:
                return stages.run("guess", decoder.sizes)[0]

            return [decode(decoder, config, source, counts, search, _PASS_OVERHEAD, guess)]

        return like(self._engine.in_buckets(work, self._most(search.beam), values, lengths)[0], values)
