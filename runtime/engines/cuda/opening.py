"""Opening the `trt` and `onnx-cuda` engines, once a driver has been found."""

from collections.abc import Mapping
from importlib.metadata import distributions

import torch

from runtime.bundle.config import Architecture, Precision, SequenceConfig
from runtime.engines.cuda.driver import CudaPipeline
from runtime.engines.cuda.gpu import open_gpu
from runtime.engines.cuda.onnx_cuda import OnnxCudaBackend
from runtime.engines.cuda.plans import Plans, load_library, require_supported
from runtime.engines.cuda.signature import read_signature
from runtime.engines.cuda.stages import Backend, CudaEngine
from runtime.engines.cuda.trt import TensorRTBackend
from runtime.errors import EngineUnavailableError

_SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"


def require_onnxruntime_gpu() -> None:
    installed = {name for name in ("onnxruntime", "onnxruntime-gpu") if any(True for _ in distributions(name=name))}
    if len(installed) == 2:
        raise EngineUnavailableError(
            f"onnxruntime and onnxruntime-gpu are both installed, over each other. Run: {_SWAP}"
        )
    if "onnxruntime-gpu" not in installed:
        raise EngineUnavailableError(f"onnxruntime-gpu is not installed. Run: {_SWAP}")


def plans_for(config: Architecture, precision: Precision, gpu: torch.device | None) -> Plans:
    """The plans for `gpu`, or with none, portable ones."""
    return Plans(
        load_library(gpu is not None), torch.cuda.get_device_name(gpu) if gpu else "", precision, config.largest_sizes()
    )


def on_backend(
    backend: Backend, graphs: Mapping[str, bytes], config: Architecture, device: torch.device
) -> CudaPipeline | CudaEngine:
    engine = CudaEngine(backend, {stage: read_signature(graph) for stage, graph in graphs.items()}, config, device)
    return CudaPipeline(engine, config) if isinstance(config, SequenceConfig) else engine


def open_device_engine(
    name: str, graphs: Mapping[str, bytes], precision: Precision, config: Architecture, device: str | None
) -> CudaPipeline | CudaEngine:
    gpu = open_gpu(device)
    if name == OnnxCudaBackend.name:
        require_onnxruntime_gpu()
        return on_backend(OnnxCudaBackend(graphs, precision, gpu), graphs, config, gpu)
    plans = plans_for(config, precision, gpu)
    require_supported(plans.library, torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu))
    with torch.cuda.device(gpu):
        return on_backend(TensorRTBackend(plans, graphs, precision), graphs, config, gpu)
