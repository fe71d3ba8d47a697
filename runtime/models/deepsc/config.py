"""DeepSC's sizes, which the kernels share and so live in `runtime.bundle.config`."""

from runtime.bundle.config import DeepSCConfig as Config

__all__ = ["Config"]
