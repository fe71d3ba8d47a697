"""What every model's Triton kernels share: the device that they run on."""

import torch
from torch import Tensor

from runtime.arrays import Array
from runtime.engines.base import Engine
from runtime.engines.cuda.gpu import open_gpu, to_tensor
from runtime.engines.fused import FUSED, interpreted
from runtime.errors import EngineUnavailableError


def kernel_device(name: str | None) -> torch.device:
    """The GPU of that name, or the CPU in Triton's interpreter."""
    if interpreted():
        return torch.device("cpu")
    gpu = open_gpu(name)
    if torch.cuda.get_device_capability(gpu) < (8, 0):
        raise EngineUnavailableError("it needs a GPU of compute capability 8.0 or later.")
    return gpu


class TritonEngine(Engine):
    spec = FUSED
    precision = "fp16"

    def __init__(self, gpu: torch.device) -> None:
        self.gpu = gpu
        self.device = gpu.type

    def asarray(self, array: Array) -> Tensor:
        return to_tensor(array, self.gpu).contiguous()
