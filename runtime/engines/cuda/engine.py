"""The driver behind `trt` and `onnx-cuda`: the KV cache and the search stay on the GPU, in CUDA graphs."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from runtime.arrays import Array, like, power_of_two, resized
from runtime.bundle.config import Architecture, SequenceConfig
from runtime.decoding.kv_cache import CachedDecoder
from runtime.decoding.search import Search, Step, Summary
from runtime.decoding.strategy import decode
from runtime.engines.base import Engine, Pipeline
from runtime.engines.cuda.gpu import Graphs, to_tensor
from runtime.engines.cuda.signature import read_signature
from runtime.engines.cuda.stages import Backend, BoundStages

_PASS_OVERHEAD = 2048  # tokens; a pass of small kernels takes about as long as this many rows


class CudaEngine(Engine):
    """A batch is padded to a bucket, or split where it is beyond the largest. Threads take turns."""

    def __init__(
        self, backend: Backend, graphs: Mapping[str, bytes], config: Architecture, device: torch.device
    ) -> None:
        self.spec = backend.spec
        self.precision = backend.precision
        self.device = device.type
        self.gpu = device
        self.ranges = config.largest_sizes()
        self._signatures = {stage: read_signature(graph) for stage, graph in graphs.items()}
        self.stages = BoundStages(backend, self._signatures, device)
        self._capture = backend.capturable
        self._graphs = Graphs(device) if device.type == "cuda" else None
        self._lock = threading.Lock()

    def asarray(self, array: Array) -> Tensor:
        return to_tensor(array, self.gpu)

    def pipeline(self, config: SequenceConfig) -> Pipeline:
        return CudaPipeline(self, config)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        if self._graphs and self._capture:
            self._graphs.run(key, work)
        else:
            work()

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        """The outputs of a stage whose only varying axis is the batch."""
        batched = [name for name, tensor in self._signatures[stage].inputs.items() if "batch" in tensor.axes]

        def work(*parts: Tensor) -> Sequence[Tensor]:
            given = inputs | dict(zip(batched, parts, strict=True))
            return self.stages.run(stage, {"batch": len(parts[0])}, 0, **given)

        return self.in_buckets(work, self.ranges[-1]["batch"], *(inputs[name] for name in batched))

    def in_buckets(self, work: Callable[..., Sequence[Tensor]], most: int, *arrays: Array) -> list[Tensor]:
        """What `work` gives for the rows of `arrays`, at most `most` at a time."""

        def whole() -> list[Tensor]:
            pieces = []
            for parts in zip(*(self.asarray(array).split(most) for array in arrays), strict=True):
                count = len(parts[0])
                # Copies of the last row fill the bucket, since they end no later than it does.
                rows = torch.arange(power_of_two(count), device=self.gpu).clamp_max(count - 1)
                pieces.append([output[:count].clone() for output in work(*(part[rows] for part in parts))])
            return [torch.cat(output) for output in zip(*pieces, strict=True)]

        with self._lock, torch.inference_mode(False):
            return self._graphs.on_device(whole) if self._graphs else whole()


class _Decoder(CachedDecoder):
    """One bucket's search. It keeps its state in place, so that a step can be replayed."""

    def __init__(self, engine: CudaEngine, length: int, batch: int, beam: int) -> None:
        self._engine = engine
        self._beam = beam
        self._slots = length * beam
        self._turn = 0
        self.sizes = {"batch": batch, "length": length, "cached": self._slots}
        self.fixed: dict[str, Tensor] = {}
        self._widest = max(sizes["window"] for sizes in engine.ranges if sizes["batch"] >= batch)
        self._state: Any = None
        self._summary = torch.zeros(4 if beam == 1 else 1, dtype=torch.int64, device=engine.gpu)

    def _run(self, **inputs: Tensor) -> Sequence[Tensor]:
        sizes = self.sizes | {"window": inputs["tokens"].shape[1]}
        return self._engine.stages.run(self.stage, sizes, self._turn, **self.fixed, **inputs)

    def advance[State: tuple](self, step: Step[State], state: State, setting: float) -> tuple[State, Summary]:
        if self._beam == 1:  # few distinct windows make few graphs
            setting = min(power_of_two(int(setting)), self._widest, self._slots - 1)
        if self._state is None:
            self._state = type(state)(*(field.clone() for field in state))
        elif state is not self._state:
            _copy(self._state, state)

        def work() -> None:
            after: tuple[Any, Summary] = step(self, self._state, setting)
            _copy((*self._state, self._summary), (*after[0], torch.stack(list(after[1]))))

        self._engine.replay((id(self), setting, self._turn), work)
        self._turn = 1 - self._turn
        return self._state, self._summary.tolist()


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class CudaPipeline(Pipeline):
    """The shared search on a `CudaEngine`, with a decoder for each bucket and beam."""

    engine: CudaEngine

    def __init__(self, engine: CudaEngine, config: SequenceConfig) -> None:
        self.engine = engine
        self.config = config
        self._decoders: dict[tuple[int, int], _Decoder] = {}

    def batch_bucket(self, frames: int, beam: int) -> int:
        return min(power_of_two(frames), self._most(beam))

    def _most(self, beam: int) -> int:
        return max(sizes["batch"] for sizes in self.engine.ranges if sizes["window"] >= beam)

    def transmit(self, tokens: Array) -> Array:
        def work(ids: Tensor) -> list[Tensor]:
            sizes = {"batch": len(ids), "length": self.config.max_tokens}
            values = self.engine.stages.run("transmit", sizes, tokens=resized(ids, sizes["length"]))[0]
            return [values[:, : ids.shape[1]]]

        return like(self.engine.in_buckets(work, self._most(1), tokens)[0], tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        config, stages = self.config, self.engine.stages
        length = config.max_tokens

        def work(source: Tensor, counts: Tensor) -> list[Tensor]:
            if (key := (len(counts), search.beam)) not in self._decoders:
                self._decoders[key] = _Decoder(self.engine, length, *key)
            decoder = self._decoders[key]
            if config.source != "prompt":
                decoder.fixed.setdefault("lengths", counts.int()).copy_(counts)  # graphs keep its address
                stages.run("receive", decoder.sizes, 0, **{config.source: resized(source, length)})

            def make_draft() -> Tensor:
                return stages.run("guess", decoder.sizes)[0]

            return [decode(decoder, config, source, counts, search, _PASS_OVERHEAD, make_draft)]

        return like(self.engine.in_buckets(work, self._most(search.beam), values, lengths)[0], values)
