"""The link as Sionna 2 blocks, and frames on and off a resource grid.

The blocks pass `Frames` of tensors, whose symbols have mean energy 1. So Sionna's `no` is `10 ** (-snr_db / 10)`.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from runtime import Link
from runtime.arrays import Array, like, to_numpy
from runtime.decoding.search import Search
from runtime.errors import InputError
from runtime.frames import Frames, named_array, require_frames
from runtime.packing import in_slots, pack, unpack

try:
    import torch

    # Importing Sionna reseeds PyTorch's generators, which are the caller's.
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        from sionna.phy import Block
        from sionna.phy.ofdm import ResourceGrid
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. The Sionna blocks need: pip install ".[sionna]"', name=error.name) from None


class FramesBlock(Block):
    """A block whose inputs are left as they are. Sionna's own would make tensors of them, on its device."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return torch.nn.Module.__call__(self, *arguments, **keywords)


class Transmitter(FramesBlock):
    """A link's transmitter, on the link's engine. It passes no gradient.

    Input: strings, or a tensor of tokens `[frames, positions]` with BOS and EOS and 0 as padding.
    Output: `Frames` of tensors, on the device of the tokens if they are a tensor, and else on `device`.
    """

    def __init__(self, link: Link, *, device: str | None = None) -> None:
        super().__init__(device=device)
        self.link = _require_link(link)

    @torch.compiler.disable
    def call(self, source: Iterable[str] | Array) -> Frames:
        tokens, text_index = _as_tokens(self.link, source)
        device = tokens.device if isinstance(tokens, torch.Tensor) else self.device
        on_cpu = self.link.device == "cpu"  # where NumPy checks a batch sooner than PyTorch
        sent = self.link.transmit_tokens(to_numpy(tokens) if on_cpu else torch.as_tensor(tokens, device=device))
        return Frames(torch.as_tensor(sent.symbols, device=device), sent.lengths, text_index)


class Receiver(FramesBlock):
    """A link's receiver, on the link's engine. It is told each frame's length, and passes no gradient.

    Input: `Frames` of equalised symbols, such as `sent.with_symbols(y)` or what `from_grid` gives.
    Output: a string for each text, or for `output="tokens"` int32 `[frames, max_tokens]` on the symbols' device.
    """

    def __init__(
        self,
        link: Link,
        output: Literal["text", "tokens"] = "text",
        *,
        beam: int = 1,
        length_penalty: float = 0.0,
        device: str | None = None,
    ) -> None:
        super().__init__(device=device)
        if output not in ("text", "tokens"):
            raise InputError(f"output must be 'text' or 'tokens', not {output!r}.")
        self.link = _require_link(link)
        self.output = output
        self.search = Search(beam, length_penalty)

    @torch.compiler.disable
    def call(self, frames: Frames) -> list[str] | torch.Tensor:
        symbols = require_frames(frames).symbols
        received = Frames(to_numpy(symbols), frames.lengths) if self.link.device == "cpu" else frames
        tokens = self.link.receive_tokens(received, self.search.beam, self.search.length_penalty)
        if self.output == "text":
            return self.link.detokenize(tokens, frames.text_index)
        return (
            like(tokens, symbols) if isinstance(symbols, torch.Tensor) else torch.as_tensor(tokens, device=self.device)
        )


def to_grid(frames: Frames, grid: ResourceGrid) -> torch.Tensor:
    """complex64 `[slots, num_tx, num_streams_per_tx, num_data_symbols]`, for a `ResourceGridMapper`.

    Frames lie back to back, with no padding, and run on from one slot to the next. Zeros fill the last slot.
    """
    shape = _slot_shape(grid)
    stream = pack(frames)
    return in_slots(stream if isinstance(stream, torch.Tensor) else torch.as_tensor(stream, device=grid.device), *shape)


def from_grid(x_hat: Array, frames: Frames, grid: ResourceGrid, no_eff: Array | None = None) -> Frames:
    """The inverse of `to_grid`: an equaliser's `x_hat` and `no_eff`, cut as the transmitted `frames` were."""
    x_hat = named_array("x_hat", x_hat)
    slot = _slot_shape(grid)
    shape = (-(-int(require_frames(frames).lengths.sum()) // (slot[0] * slot[1] * slot[2])), *slot)
    if tuple(x_hat.shape) != shape:
        raise InputError(f"x_hat must have shape {list(shape)}, as to_grid gave, not {list(x_hat.shape)}.")
    if not (x_hat := torch.as_tensor(x_hat)).is_complex():
        raise InputError(f"x_hat must be complex, not {x_hat.dtype}.")
    if no_eff is not None:
        no_eff = torch.as_tensor(named_array("no_eff", no_eff)).detach()
        try:
            no_eff = no_eff.expand(shape).flatten()
        except RuntimeError:
            raise InputError(f"no_eff must broadcast to {list(shape)}, but has shape {list(no_eff.shape)}.") from None
    return unpack(x_hat.flatten(), frames, no_eff)


def _as_tokens(link: Link, source: Iterable[str] | Array) -> tuple[Array, Array | None]:
    """Tokens and `text_index`. An array or a tensor of numbers is taken for tokens, and all else for texts."""
    if isinstance(source, torch.Tensor) or (isinstance(source, np.ndarray) and source.dtype.kind in "biufc"):
        return source, None
    return link.tokenize(source)


def _slot_shape(grid: ResourceGrid) -> tuple[int, int, int]:
    if not isinstance(grid, ResourceGrid):
        raise InputError(f"grid must be Sionna's ResourceGrid, not {type(grid).__name__}.")
    if not (symbols := grid.num_data_symbols):
        raise InputError("grid has no room for data: all of its resource elements are pilots or nulls.")
    return grid.num_tx, grid.num_streams_per_tx, symbols


def _require_link(link: Link) -> Link:
    if not isinstance(link, Link):
        raise InputError(f"link must be what runtime.Link.load returns, not {type(link).__name__}.")
    return link
