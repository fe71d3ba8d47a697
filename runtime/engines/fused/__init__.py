"""The `fused` engine: a whole link as Triton kernels under CUDA graphs.

It has kernels for an encoder and a decoder. A model of another kind may bring its own, in a package `triton` beside it.
"""

import os

from runtime.bundle import Bundle
from runtime.bundle.config import Architecture, EncoderDecoderConfig, LinkConfig, Precision
from runtime.catalog import has_part, part
from runtime.engines.base import Engine, EngineOptions, EngineSpec
from runtime.engines.cuda import require_gpu
from runtime.errors import EngineUnavailableError

MAX_WIDTH = 512
MAX_SYMBOLS_PER_TOKEN = 64


def interpreted() -> bool:
    """Whether Triton runs kernels on the CPU, in its interpreter."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def require_triton() -> None:
    if not interpreted():
        require_gpu("torch", "triton", extra=".[fused]")


def _require_fit(config: Architecture) -> None:
    if not isinstance(config, EncoderDecoderConfig):
        raise EngineUnavailableError(f"it has no kernels for the {config.model} model.")
    if isinstance(config, LinkConfig) and config.symbols_per_token > MAX_SYMBOLS_PER_TOKEN:
        raise EngineUnavailableError(f"it handles up to {MAX_SYMBOLS_PER_TOKEN} symbols a token.")
    if (width := config.layer.width) > MAX_WIDTH:
        raise EngineUnavailableError(f"it handles widths up to {MAX_WIDTH}, and this model's is {width}.")
    if config.layer.pre_norm or config.layer.activation != "relu":
        raise EngineUnavailableError("it handles post-norm layers with ReLU only.")


def _open(bundle: Bundle, precision: Precision, options: EngineOptions) -> Engine:
    config = bundle.manifest.architecture
    if has_part("runtime", config.model, "triton"):
        return part("runtime", config.model, "triton").open_kernels(bundle, options.device)
    _require_fit(config)
    require_triton()
    from runtime.engines.fused.pipeline import FusedEngine

    return FusedEngine(bundle, options.device)


FUSED = EngineSpec("fused", _open, devices=("cuda",), precisions=("fp16",), runs_graphs=False, own_pipeline=True)
