"""What a model with a decoder asks of an engine: the transmitter, the receiver, and both with a channel between."""

from abc import ABC, abstractmethod

from runtime.arrays import Array
from runtime.bundle.config import Precision, SequenceConfig
from runtime.channels import AnyChannel
from runtime.decoding.search import Search


class Pipeline(ABC):
    """Works on checked input, with no empty frame except in `send`. Results come in the input's library and device.

    Tokens are int32 `[frames, length]`. Values are float32 `[frames, length, 2 * symbols_per_token]`,
    zero past each frame's length, which is counted in tokens here. A model whose source is tokens or a
    prompt has no transmitter, and receives those tokens as its values.
    """

    name: str
    precision: Precision
    device: str
    config: SequenceConfig

    @abstractmethod
    def transmit(self, tokens: Array) -> Array:
        """The values for `tokens`."""

    @abstractmethod
    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        """The tokens `[frames, max_tokens]` in `values`."""

    def send(self, tokens: Array, channel: AnyChannel | None, search: Search) -> Array | None:
        """The tokens received over `channel` in one run, or `None` where the engine has none."""
        return None

    def leads(self, values: Array, lengths: Array, sequences: Array) -> Array | None:
        """How far each of the `sequences`' tokens leads every other in a beam's ranking, or `None` if it cannot tell.

        The result is `[frames, positions - 1]`, in log-probability.
        """
        return None

    def resident(self, array: Array) -> Array:
        """`array` where the engine computes."""
        return array

    def route(self, frames: int, beam: int) -> int:
        """The batch size that stands for all on which the engine runs the same code as on `frames`."""
        return 1
