"""What travels between a transmitter, a channel and a receiver."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from runtime.arrays import Array, as_array, like, namespace
from runtime.errors import InputError

_LARGEST = 3e38


@dataclass(frozen=True, eq=False)
class Frames:
    """A batch of frames, as NumPy arrays or as PyTorch tensors on one device.

    Attributes:
        symbols: complex64 `[frames, symbols]`. Whatever lies past a frame's length is ignored.
        lengths: int32 `[frames]`, in symbols. An empty text has a frame of length 0.
        text_index: int32 `[frames]`, the text that each frame is part of; `None` for one text a frame.
        noise_variance: float32 `[frames]`, or `[frames, symbols]` where each symbol fades alone: the
            variance of a complex symbol's error after equalising. `None` where it is not known.
    """

    symbols: Array
    lengths: Array
    text_index: Array | None = None
    noise_variance: Array | None = None

    def __post_init__(self) -> None:
        symbols = named_array("symbols", self.symbols)
        xp = namespace(symbols)
        if symbols.ndim != 2:
            raise InputError(f"symbols must have shape [frames, symbols], not {list(symbols.shape)}.")
        if not xp.isdtype(symbols.dtype, "complex floating"):
            raise InputError(f"symbols must be complex, not {symbols.dtype}.")
        object.__setattr__(self, "symbols", symbols if symbols.dtype == xp.complex64 else _single(symbols))
        object.__setattr__(self, "lengths", self._per_frame("lengths", symbols.shape[1]))
        if self.text_index is not None:
            object.__setattr__(self, "text_index", self._per_frame("text_index", 2**31 - 1))
        if self.noise_variance is not None:
            object.__setattr__(self, "noise_variance", self._variance())

    def _per_frame(self, name: str, most: int) -> Array:
        xp = namespace(self.symbols)
        values = like(named_array(name, getattr(self, name)), self.symbols)
        if tuple(values.shape) != (len(self),):
            raise InputError(f"{name} must have shape [{len(self)}], not {list(values.shape)}.")
        if len(self) and not xp.isdtype(values.dtype, "integral"):
            raise InputError(f"{name} must be integers, not {values.dtype}.")
        if len(self) and not 0 <= int(values.min()) <= int(values.max()) <= most:
            raise InputError(f"{name} must lie between 0 and {most}.")
        return xp.astype(values, xp.int32, copy=False)

    def _variance(self) -> Array:
        xp = namespace(self.symbols)
        shape = tuple(self.symbols.shape)
        values = like(named_array("noise_variance", self.noise_variance), self.symbols)
        if tuple(values.shape) not in ((), shape[:1], shape, (len(self), 1)):
            raise InputError(
                f"noise_variance must have shape [{len(self)}] or {list(shape)}, not {list(values.shape)}."
            )
        if not xp.isdtype(values.dtype, ("real floating", "integral")) or not xp.all(values >= 0):
            raise InputError("noise_variance must be real, at least 0, and not NaN.")
        values = xp.astype(values, xp.float32, copy=False)
        full = shape if values.ndim == 2 else shape[:1]
        if tuple(values.shape) == full:
            return values
        return values + xp.zeros(full, dtype=xp.float32, device=values.device)

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def mask(self) -> Array:
        """bool `[frames, symbols]`: true for the symbols that are sent."""
        xp = namespace(self.symbols)
        return xp.arange(self.symbols.shape[1], device=self.symbols.device) < self.lengths[:, None]

    def finite_symbols(self) -> Array:
        """The symbols with zeros past each length. NaN and infinity within a frame are refused."""
        xp = namespace(self.symbols)
        symbols = xp.where(self.mask, self.symbols, 0)
        bad = ~xp.all(xp.isfinite(symbols), axis=1)
        if xp.any(bad):
            raise InputError(f"symbols holds NaN or infinity, first in frame {int(xp.nonzero(bad)[0][0])}.")
        return symbols

    def with_symbols(self, symbols: Array, noise_variance: Array | None = None) -> Self:
        """The same frames with other symbols of the same shape, such as a channel's output."""
        symbols = named_array("symbols", symbols)
        if tuple(symbols.shape) != tuple(self.symbols.shape):
            raise InputError(f"symbols must have shape {list(self.symbols.shape)}, not {list(symbols.shape)}.")
        return replace(self, symbols=symbols, noise_variance=noise_variance)


def _single(symbols: Array) -> Array:
    """`symbols` as complex64. A finite one that is too large for that keeps its phase, and stays finite."""
    xp = namespace(symbols)
    if xp.finfo(symbols.dtype).bits > 32 and xp.any(huge := xp.isfinite(symbols) & (xp.abs(symbols) > _LARGEST)):
        symbols = xp.asarray(symbols, copy=True)
        symbols[huge] *= _LARGEST / xp.abs(symbols[huge])
    return xp.astype(symbols, xp.complex64)


def named_array(name: str, value: object) -> Array:
    """The argument called `name` as an array or a tensor of numbers."""
    try:
        array = as_array(value)
    except ValueError:
        raise InputError(f"{name} must be one array, with a shape. Pad shorter rows with 0.") from None
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biufc":
        raise InputError(f"{name} must be an array of numbers, not {type(value).__name__} of {array.dtype}.")
    return array


def require_frames(frames: object) -> Frames:
    if not isinstance(frames, Frames):
        raise InputError(f"frames must be Frames(symbols, lengths), not {type(frames).__name__}.")
    return frames
