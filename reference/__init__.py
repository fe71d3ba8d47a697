"""The models in PyTorch, their training, and the `torch` engine."""

from typing import TYPE_CHECKING

from runtime.lazy import lazy_names

if TYPE_CHECKING:
    from reference.bundle.checkpoint import load_model
    from reference.engine import TorchEngine
    from reference.models.deepsc.network import DeepSC
    from reference.training.job import train

__all__ = ["DeepSC", "TorchEngine", "load_model", "train"]
__getattr__ = lazy_names(
    __name__,
    {
        "DeepSC": "reference.models.deepsc.network",
        "TorchEngine": "reference.engine",
        "load_model": "reference.bundle.checkpoint",
        "train": "reference.training.job",
    },
)
