"""The models in PyTorch, and the `torch` engine."""

from reference.deepsc import DeepSC
from reference.engine import TorchEngine
from reference.storage import load_model

__all__ = ["DeepSC", "TorchEngine", "load_model"]
