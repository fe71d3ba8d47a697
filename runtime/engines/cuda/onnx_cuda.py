"""The `onnx-cuda` back end. It is tested on ONNX Runtime's CPU provider, and has never run on a GPU."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from itertools import count

import torch
from torch import Tensor

from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.engines.cuda import ONNX_CUDA
from runtime.engines.cuda.engine import CudaEngine
from runtime.engines.cuda.gpu import open_gpu
from runtime.engines.cuda.signature import Sizes
from runtime.engines.graphs import portable
from runtime.engines.ort import onnxruntime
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


def open_engine(bundle: Bundle, precision: Precision, device: str | None) -> CudaEngine:
    graphs = portable(bundle.graphs(precision))
    gpu = open_gpu(device)
    require_onnxruntime_gpu()
    return CudaEngine(OnnxCudaBackend(graphs, precision, gpu), graphs, bundle.manifest.architecture, gpu)


class OnnxCudaBackend:
    """ONNX Runtime replays CUDA graphs of its own, which need fixed shapes and belong to one thread."""

    spec = ONNX_CUDA
    capturable = False

    def __init__(self, graphs: Mapping[str, bytes], precision: Precision, device: torch.device) -> None:
        self.precision = precision
        self._graphs = graphs
        self._device = device
        cuda = "CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0, "enable_cuda_graph": 1}
        self._provider = cuda if device.type == "cuda" else ("CPUExecutionProvider", {})
        self._sessions: dict[Hashable, onnxruntime.InferenceSession] = {}
        self._thread = ThreadPoolExecutor(1)
        self._graph_ids = count(1)

    def _session(self, stage: str, sizes: Sizes) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        for axis, size in sizes.items():  # shape arithmetic folds away, and with it every node on the CPU
            options.add_free_dimension_override_by_name(axis, size)
        session = onnxruntime.InferenceSession(self._graphs[stage], options, [self._provider], enable_fallback=False)
        if session.get_providers()[0] != self._provider[0]:
            raise EngineUnavailableError(
                "ONNX Runtime's CUDA provider did not load. Install an onnxruntime-gpu for PyTorch's CUDA version."
            )
        return session

    def bind(self, stage: str, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        key, device = (stage, tuple(sizes.values())), self._device
        if key not in self._sessions:
            self._sessions[key] = self._session(stage, sizes)
        session = self._sessions[key]
        binding = session.io_binding()
        inputs = {value.name for value in session.get_inputs()}
        for name, tensor in tensors.items():
            bind = binding.bind_input if name in inputs else binding.bind_output
            dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype
            bind(name, device.type, device.index or 0, dtype, tuple(tensor.shape), tensor.data_ptr())
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids)))

        def launch() -> None:
            if device.type == "cuda":  # it runs on a stream of its own, and waits for that before it returns
                torch.cuda.current_stream().synchronize()
            self._thread.submit(session.run_with_iobinding, binding, options).result()

        return launch
