"""The autoencoder's whole link as one Triton kernel."""

from runtime.bundle import Bundle
from runtime.engines.base import Engine
from runtime.engines.fused import require_triton
from runtime.errors import EngineUnavailableError
from runtime.models.autoencoder.config import Config

MAX_DIMENSION = 16


def open_kernels(bundle: Bundle, device: str | None) -> Engine:
    if (dimension := bundle.config(Config).dimension) > MAX_DIMENSION:
        raise EngineUnavailableError(f"it handles up to {MAX_DIMENSION} dimensions, not {dimension}.")
    require_triton()
    from runtime.models.autoencoder.triton.launcher import checked_launcher

    return checked_launcher(bundle, device)
