"""The finite resolution of a converter, as a stage of a channel."""

import math
from numbers import Integral, Real

from runtime.arrays import Array, namespace
from runtime.errors import InputError
from runtime.frames import Frames, require_frames

MIN_BITS, MAX_BITS = 2, 12
# For each number of bits, the range that gives a Gaussian the least squared error, in standard deviations.
_BEST_RANGE = dict(enumerate((1.991, 2.344, 2.682, 3.010, 3.330, 3.640, 3.938, 4.224, 4.498, 4.761, 5.014), MIN_BITS))


class Quantizer:
    """Rounds I and Q each to the middle of one of `2 ** bits` equal steps from `-full_scale` to `full_scale`.

    Larger values are clipped, and the result is not scaled back to an energy of 1.

    Args:
        bits: From 2 to 12, for each of I and Q.
        full_scale: In the symbols' own unit. The default suits Gaussian symbols of mean energy 1.
    """

    def __init__(self, bits: int, full_scale: float | None = None) -> None:
        if not isinstance(bits, int | Integral) or not MIN_BITS <= int(bits) <= MAX_BITS:
            raise InputError(f"bits must be a whole number from {MIN_BITS} to {MAX_BITS}, not {bits!r}.")
        if full_scale is not None and not (isinstance(full_scale, float | Real) and 1e-9 <= float(full_scale) <= 1e9):
            raise InputError(f"full_scale must be a number from 1e-9 to 1e9, not {full_scale!r}.")
        self.bits = int(bits)
        self.full_scale = _BEST_RANGE[self.bits] / math.sqrt(2) if full_scale is None else float(full_scale)

    def __repr__(self) -> str:
        return f"Quantizer(bits={self.bits}, full_scale={self.full_scale:.4g})"

    @property
    def step(self) -> float:
        return 2 * self.full_scale / 2**self.bits

    def __call__(self, frames: Frames) -> Frames:
        """The quantised frames, zero past each length. `noise_variance` passes through."""
        symbols = require_frames(frames).finite_symbols()
        xp = namespace(symbols)
        rounded = self._round(xp.real(symbols)) + 1j * self._round(xp.imag(symbols))
        return frames.with_symbols(xp.where(frames.mask, rounded, 0), frames.noise_variance)

    def _round(self, values: Array) -> Array:
        xp = namespace(values)
        top = self.full_scale - self.step / 2
        return (xp.floor(xp.clip(values, -top, top) / self.step) + 0.5) * self.step
