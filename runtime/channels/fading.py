"""AWGN, Rayleigh and Rician channels with a receiver that knows the gain.

`snr_db` is Es/N0 for symbols of mean energy 1, so the complex noise variance is
`10 ** (-snr_db / 10)`. Fading has E|h|^2 = 1. Symbol `i` of a frame takes its noise from counter
`2 * i` and its gain from counter `2 * i + 1`, or from counter 1 where the frame fades as a whole.
"""

import math
from numbers import Real
from typing import Literal

from runtime.arrays import Array, namespace
from runtime.channels.base import BaseChannel
from runtime.channels.noise import complex_normal
from runtime.errors import InputError
from runtime.frames import Frames, require_frames

Equalizer = Literal["zf", "mmse"]
Fading = Literal["frame", "symbol"]

MIN_GAIN_POWER = 1e-12  # keeps zero-forcing finite for a gain of exactly 0


class Channel(BaseChannel):
    """A channel for `Frames`: a gain of `direct + scattered * g`, for a unit complex Gaussian g, noise, and equalising.

    Args:
        snr_db, seed, first_frame: As for `BaseChannel`.
        equalizer: Zero-forcing or MMSE.
        fading: Whether each frame or each symbol has a gain of its own.
    """

    direct = 1.0
    scattered = 0.0

    def __init__(
        self,
        snr_db: float,
        seed: int | None = None,
        *,
        equalizer: Equalizer = "zf",
        fading: Fading = "frame",
        first_frame: int = 0,
    ) -> None:
        super().__init__(snr_db, seed, first_frame)
        if equalizer not in ("zf", "mmse"):
            raise InputError(f"equalizer must be 'zf' or 'mmse', not {equalizer!r}.")
        if fading not in ("frame", "symbol"):
            raise InputError(f"fading must be 'frame' or 'symbol', not {fading!r}.")
        self.equalizer = equalizer
        self.fading = fading

    def __call__(self, frames: Frames) -> Frames:
        """The frames after fading, noise and equalising, zero past each length. Their `noise_variance` adds up."""
        sent = require_frames(frames).finite_symbols()
        xp = namespace(sent)
        numbers = self.reserve(len(frames)) + xp.arange(len(frames), dtype=xp.int64, device=sent.device)
        received, variance = self.apply(sent, numbers)
        by_symbol = self.scattered and self.fading == "symbol"
        if (earlier := frames.noise_variance) is not None:
            by_symbol = by_symbol or earlier.ndim == 2
            passed = (1 - variance) ** 2 if self.equalizer == "mmse" else 1  # MMSE shrinks all that it is given
            variance = variance + passed * (earlier if earlier.ndim == 2 else earlier[:, None])
        return frames.with_symbols(xp.where(frames.mask, received, 0), variance if by_symbol else variance[:, 0])

    def apply(self, sent: Array, numbers: Array) -> tuple[Array, Array]:
        """What `equalize` gives for the symbols of the frames with these int64 `numbers`."""
        xp = namespace(sent)
        counters = 2 * xp.arange(max(sent.shape[1], 1), dtype=xp.int64, device=sent.device)
        noise = complex_normal(self.seed, numbers, counters[: sent.shape[1]]) * math.sqrt(self.noise_variance)
        if self.scattered:
            faded = counters[: sent.shape[1] if self.fading == "symbol" else 1]
            gain = self.direct + self.scattered * complex_normal(self.seed, numbers, faded + 1)
        else:
            gain = xp.ones((len(sent), 1), dtype=xp.complex64, device=sent.device)
        return self.equalize(gain * sent + noise, gain)

    def equalize(self, received: Array, gain: Array) -> tuple[Array, Array]:
        """The estimate of what was sent, and its error's variance."""
        xp = namespace(gain)
        power = xp.real(gain) ** 2 + xp.imag(gain) ** 2 + self.power_floor
        return received * (xp.conj(gain) / power), self.noise_variance / power

    @property
    def power_floor(self) -> float:
        """What the equaliser adds to |h|^2 before it divides by it."""
        return MIN_GAIN_POWER + (self.noise_variance if self.equalizer == "mmse" else 0.0)


class AWGN(Channel):
    """White Gaussian noise alone."""


class Rayleigh(Channel):
    """Fading with no direct path."""

    direct = 0.0
    scattered = 1.0


class Rician(Channel):
    """Fading whose direct path has `k_factor` times the power of the scattered ones."""

    def __init__(
        self,
        snr_db: float,
        seed: int | None = None,
        *,
        k_factor: float = 1.0,
        equalizer: Equalizer = "zf",
        fading: Fading = "frame",
        first_frame: int = 0,
    ) -> None:
        super().__init__(snr_db, seed, equalizer=equalizer, fading=fading, first_frame=first_frame)
        if not isinstance(k_factor, float | Real) or not 0 <= float(k_factor) < math.inf:
            raise InputError(f"k_factor must be a finite number of at least 0, not {k_factor!r}.")
        self.direct = math.sqrt(k_factor / (k_factor + 1))
        self.scattered = math.sqrt(1 / (k_factor + 1))
