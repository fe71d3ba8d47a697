"""The models in PyTorch, their training, and the `torch` engine."""

from reference.engine import TorchEngine
from reference.models.deepsc.network import DeepSC
from reference.storage import load_model
from reference.training.job import train

__all__ = ["DeepSC", "TorchEngine", "load_model", "train"]
