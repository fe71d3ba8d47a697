"""DeepSC's sizes, which the kernels share and so live in `runtime.architecture`."""

from runtime.architecture import DeepSCConfig as Config

__all__ = ["Config"]
