"""Exported graphs on a GPU: one driver, with TensorRT (`trt`) or ONNX Runtime (`onnx-cuda`) behind it."""

import ctypes
import os
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name

from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.engines.base import Engine, EngineOptions, EngineSpec
from runtime.errors import EngineUnavailableError


def require_gpu(*packages: str, extra: str) -> None:
    """Checked before the slow imports, which a machine with no GPU is spared. pip installs `extra` for `packages`."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise EngineUnavailableError("no NVIDIA GPU driver was found. The onnx engine needs none.") from None
    if not all(map(find_spec, packages)):
        raise EngineUnavailableError(f'it needs {" and ".join(packages)}. Install with: pip install "{extra}"')


def _open(module: str, bundle: Bundle, precision: Precision, options: EngineOptions) -> Engine:
    require_gpu("torch", "onnx", extra=".")
    return resolve_name(f"{__name__}.{module}:open_engine")(bundle, precision, options.device)


TRT = EngineSpec("trt", partial(_open, "trt"), devices=("cuda",), precisions=("fp32", "fp16"))
ONNX_CUDA = EngineSpec("onnx-cuda", partial(_open, "onnx_cuda"), devices=("cuda",), precisions=("fp32", "fp16"))
