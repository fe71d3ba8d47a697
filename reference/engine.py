"""The `torch` engine, which every other engine is compared with."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor

from reference.bundle.checkpoint import load_model
from reference.nn.stages import Stage
from runtime.arrays import Array
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.engines.base import EngineOptions, EngineSpec
from runtime.engines.cuda.gpu import to_tensor
from runtime.engines.graphs import UPDATED
from runtime.engines.staged import StageEngine
from runtime.errors import EngineUnavailableError

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "fp16": torch.float16}


def _open(bundle: Bundle, precision: Precision, options: EngineOptions) -> "TorchEngine":
    return TorchEngine.load(bundle.path, precision, options.device or "cpu")


TORCH = EngineSpec("torch", _open, devices=("cpu", "cuda"), precisions=tuple(DTYPES), runs_graphs=False)


class TorchEngine(StageEngine):
    """Eager PyTorch, decoding incrementally and scoring every token: `Link.load(path, TorchEngine.load(path))`."""

    spec = TORCH
    pass_overhead = 0
    _path: PathLike[str]

    def __init__(self, stages: Mapping[str, Stage], precision: Precision = "fp32", device: str = "cpu") -> None:
        self.stages = stages
        self.precision = precision
        self.device = device
        self.batch_tokens = 65536 if device.startswith("cuda") else 4096

    @classmethod
    def load(cls, path: str | PathLike[str], precision: Precision = "fp32", device: str = "cpu") -> Self:
        if precision not in DTYPES:
            raise EngineUnavailableError(f"The torch engine computes in fp32 or fp16, not in {precision}.")
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise EngineUnavailableError("PyTorch sees no GPU. It needs an NVIDIA GPU and a CUDA build of PyTorch.")
        bundle = Bundle(path, graphs=False)
        engine = cls(load_model(bundle).typed(DTYPES[precision]).to(device).stages(), precision, device)
        engine._path = bundle.path
        return engine

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (self._path, self.precision, self.device)

    def asarray(self, array: Array) -> Tensor:
        return to_tensor(array, self.device)

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        function, _, names, _ = self.stages[stage]
        with torch.no_grad():
            return [out for name, out in zip(names, function(**inputs), strict=True) if not name.startswith(UPDATED)]

    def bind(self, stage: str, **fixed: Tensor) -> Callable[..., Sequence[Tensor]]:
        return partial(self.run, stage, **fixed)
