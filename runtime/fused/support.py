"""Whether the fused engine can run, found out without importing PyTorch or Triton."""

import os

from runtime.architecture import DeepSCConfig
from runtime.errors import EngineUnavailableError

MAX_WIDTH = 512


def interpreted() -> bool:
    """Whether Triton runs kernels on the CPU, in its interpreter."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def require_fit(config: DeepSCConfig) -> None:
    layer = config.layer
    if layer.width > MAX_WIDTH:
        raise EngineUnavailableError(f"it handles widths up to {MAX_WIDTH}, and this model's is {layer.width}.")
    if config.symbols_per_token > 64:
        raise EngineUnavailableError("it handles up to 64 symbols a token.")
    if layer.pre_norm or layer.activation != "relu":
        raise EngineUnavailableError("it handles post-norm layers with ReLU only.")
