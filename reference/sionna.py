"""The documented home of the Sionna blocks that pass gradients."""

from reference.models.deepsc.sionna import TrainableLink, TrainableReceiver, TrainableTransmitter

__all__ = ["TrainableLink", "TrainableReceiver", "TrainableTransmitter"]
