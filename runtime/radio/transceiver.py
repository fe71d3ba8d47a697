"""What a radio needs of a link. `runtime.Link` is one."""

from typing import Protocol

from runtime.arrays import Array
from runtime.bundle.config import LinkConfig
from runtime.frames import Frames


class Transceiver(Protocol):
    identity: str

    @property
    def config(self) -> LinkConfig: ...

    def transmit_tokens(self, ids: Array) -> Frames: ...

    def receive_tokens(self, frames: Frames) -> Array: ...
