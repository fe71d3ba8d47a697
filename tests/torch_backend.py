"""PyTorch stages behind the device driver, so that the driver runs for real wherever PyTorch does."""

from dataclasses import replace

import torch

from reference import load_model
from runtime.bundle import Bundle
from runtime.engines.cuda import TRT
from runtime.engines.cuda.engine import CudaEngine
from runtime.engines.cuda.onnx_cuda import OnnxCudaBackend
from runtime.engines.graphs import UPDATED, portable


class TorchBackend:
    """Like TensorRT, it leaves its inputs alone and writes only to the buffers that were bound."""

    spec, precision, capturable = replace(TRT, name="driver"), "fp32", True

    def __init__(self, bundle, device):
        self.stages = load_model(bundle).to(device).stages()

    def bind(self, stage, sizes, tensors):
        function, inputs, outputs, _ = self.stages[stage]
        assert len({tensor.data_ptr() for tensor in tensors.values()}) == len(tensors)

        def launch():
            given = {name: tensors[name].clone() if UPDATED + name in outputs else tensors[name] for name in inputs}
            for name, value in zip(outputs, function(**given), strict=True):
                tensors[name].copy_(value)

        return launch


def driver_engine(path, backend):
    """The driver on `torch` stages, on a GPU if there is one, or on `ort`'s CPU provider."""
    bundle = Bundle(path)
    device = torch.device("cuda:0" if backend == "torch" and torch.cuda.is_available() else "cpu")
    graphs = portable(bundle.graphs("fp32"))
    runner = TorchBackend(bundle, device) if backend == "torch" else OnnxCudaBackend(graphs, "fp32", device)
    return CudaEngine(runner, graphs, bundle.manifest.architecture, device)
