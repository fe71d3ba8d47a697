"""A model's stages on fixed GPU buffers, for any library that can bind them."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from runtime.arrays import Array, power_of_two
from runtime.bundle.config import Architecture, Precision
from runtime.engines.base import UPDATED
from runtime.engines.cuda.gpu import Graphs, to_tensor
from runtime.engines.cuda.signature import Signature, Sizes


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
        for name, spec in (inputs | outputs).items():
            # TensorRT forbids writing over an input, so an updated tensor's two buffers take turns.
            side = 1 - turn if name.startswith(UPDATED) else turn if UPDATED + name in outputs else 0
            key = name.removeprefix(UPDATED), spec.shape(sizes), side
            if key not in self._buffers:
                self._buffers[key] = torch.zeros(key[1], dtype=getattr(torch, spec.dtype), device=self._device)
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


class CudaEngine:
    """A batch is padded to a bucket, or split where it is beyond the largest. Threads take turns."""

    def __init__(
        self, backend: Backend, signatures: Mapping[str, Signature], config: Architecture, device: torch.device
    ) -> None:
        self.name, self.precision, self.device = backend.name, backend.precision, device.type
        self.gpu, self.stages, self.ranges = device, _Stages(backend, signatures, device), config.largest_sizes()
        self._signatures, self._capture = signatures, backend.capturable
        self._graphs = Graphs(device) if device.type == "cuda" else None
        self._lock = threading.Lock()

    def asarray(self, array: Array) -> Tensor:
        return to_tensor(array, self.gpu)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        if self._graphs and self._capture:
            self._graphs.run(key, work)
        else:
            work()

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        """The outputs of a stage whose only varying axis is the batch."""
        batched = [name for name, spec in self._signatures[stage].inputs.items() if "batch" in spec.axes]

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
