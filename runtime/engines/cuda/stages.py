"""A model's stages on fixed GPU buffers, for any library that can bind them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from runtime.bundle.config import Precision
from runtime.engines.base import EngineSpec
from runtime.engines.cuda.signature import Signature, Sizes
from runtime.engines.graphs import UPDATED


class Backend(Protocol):
    """All that a library has to do. `capturable` says whether its launches may go into our CUDA graphs."""

    spec: EngineSpec
    precision: Precision
    capturable: bool

    def bind(self, stage: str, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A function that runs `stage` on these inputs and outputs, in order with the current stream."""


class BoundStages:
    """Runs stages on buffers that are allocated once. Tensors of one name and shape are one buffer."""

    def __init__(self, backend: Backend, signatures: Mapping[str, Signature], device: torch.device) -> None:
        self._backend = backend
        self._signatures = signatures
        self._device = device
        self._buffers: dict[Hashable, Tensor] = {}
        self._bound: dict[Hashable, tuple[Callable[[], None], dict[str, Tensor]]] = {}

    def _bind(self, stage: str, sizes: Sizes, turn: int) -> tuple[Callable[[], None], dict[str, Tensor]]:
        inputs, outputs = self._signatures[stage]
        tensors = {}
        for name, tensor in (inputs | outputs).items():
            # TensorRT forbids writing over an input, so an updated tensor's two buffers take turns.
            side = 1 - turn if name.startswith(UPDATED) else turn if UPDATED + name in outputs else 0
            key = name.removeprefix(UPDATED), tensor.shape(sizes), side
            if key not in self._buffers:
                self._buffers[key] = torch.zeros(key[1], dtype=getattr(torch, tensor.dtype), device=self._device)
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
