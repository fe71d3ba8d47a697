"""The `onnx` engine: ONNX Runtime on the CPU."""

from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, Precision
from runtime.engines.base import Engine, EngineOptions, EngineSpec


def _open(bundle: Bundle, precision: Precision, options: EngineOptions) -> Engine:
    from runtime.engines.onnx.engine import OnnxEngine

    return OnnxEngine(bundle.graphs(precision), precision, options.threads)


ONNX = EngineSpec("onnx", _open, devices=("cpu",), precisions=PRECISIONS, arrays="numpy")
