"""The `trt` back end. Its calls are checked against TensorRT's bindings, but it has never run on a GPU."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.engines.cuda import TRT
from runtime.engines.cuda.engine import CudaEngine
from runtime.engines.cuda.gpu import open_gpu
from runtime.engines.cuda.plans import Plans, plans_for, require_supported
from runtime.engines.cuda.signature import Sizes
from runtime.engines.graphs import portable
from runtime.errors import EngineUnavailableError


def open_engine(bundle: Bundle, precision: Precision, device: str | None) -> CudaEngine:
    graphs = portable(bundle.graphs(precision))
    config = bundle.manifest.architecture
    gpu = open_gpu(device)
    plans = plans_for(config, precision, gpu)
    require_supported(plans.library, torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu))
    with torch.cuda.device(gpu):
        return CudaEngine(TensorRTBackend(plans, graphs, precision), graphs, config, gpu)


class TensorRTBackend:
    spec = TRT
    capturable = True

    def __init__(self, plans: Plans, graphs: Mapping[str, bytes], precision: Precision) -> None:
        trt = plans.library
        self.precision = precision
        self._trt = trt
        self._ranges = plans.ranges
        self._runtime = trt.Runtime(plans.logger)
        self._engines = {
            stage: self._runtime.deserialize_cuda_engine(plan) for stage, plan in plans.get(graphs).items()
        }
        if any(engine is None for engine in self._engines.values()):
            raise EngineUnavailableError(
                f"TensorRT {trt.__version__} cannot load its plans here: they are for another version or GPU. "
                f"Delete {plans.folder} to have them built again."
            )
        self._scratch: Tensor | None = None

    def bind(self, stage: str, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A captured graph depends on its context's state, so each binding has a context of its own."""
        engine = self._engines[stage]
        if self._scratch is None:  # stages never overlap, so all contexts share it
            size = max(each.device_memory_size_v2 for each in self._engines.values())
            self._scratch = next(iter(tensors.values())).new_empty(max(size, 1), dtype=torch.uint8)
        context = engine.create_execution_context(self._trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        profile = next(i for i, most in enumerate(self._ranges) if all(sizes[axis] <= most[axis] for axis in sizes))
        _require(context is not None and context.set_optimization_profile_async(profile, _stream()), stage)
        context.set_device_memory(self._scratch.data_ptr(), len(self._scratch))
        for name, tensor in tensors.items():
            if engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT:
                _require(context.set_input_shape(name, tuple(tensor.shape)), stage)
            _require(context.set_tensor_address(name, tensor.data_ptr()), stage)
        return lambda: _require(context.execute_async_v3(_stream()), stage)


def _stream() -> int:
    return torch.cuda.current_stream().cuda_stream


def _require(succeeded: bool, stage: str) -> None:
    if not succeeded:
        raise EngineUnavailableError(f"TensorRT failed to run stage {stage}. Its own message is above.")
