"""AWGN, Rayleigh and Rician channels with a receiver that knows the gain.

`snr_db` is Es/N0 for symbols of mean energy 1, so the complex noise variance is
`10 ** (-snr_db / 10)`. Fading has E|h|^2 = 1. Symbol `i` of a frame takes its noise from counter
`2 * i` and its gain from counter `2 * i + 1`, or from counter 1 where the frame fades as a whole.
"""

import copy
import math
import secrets
from collections.abc import Callable
from numbers import Real
from typing import Literal, TypeGuard

import numpy as np

from runtime.arrays import Array, namespace
from runtime.channels.noise import complex_normal
from runtime.errors import InputError, whole_number
from runtime.frames import Frames, require_frames
from runtime.process import ForkSafeLock

Equalizer = Literal["zf", "mmse"]
Fading = Literal["frame", "symbol"]
type AnyChannel = Callable[[Frames], Frames]

MIN_SNR_DB = -100.0
MIN_GAIN_POWER = 1e-12  # keeps zero-forcing finite for a gain of exactly 0

_counting = ForkSafeLock()


class Channel:
    """A gain of `direct + scattered * g`, for a unit complex Gaussian g, then noise and equalising.

    A channel counts the frames that it has carried, so each call gets fresh noise, and the same
    frames get the same noise however they are batched.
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
        if not isinstance(snr_db, float | Real) or not float(snr_db) >= MIN_SNR_DB:
            raise InputError(f"snr_db must be a number from {MIN_SNR_DB:g} to inf, not {snr_db!r}.")
        if equalizer not in ("zf", "mmse"):
            raise InputError(f"equalizer must be 'zf' or 'mmse', not {equalizer!r}.")
        if fading not in ("frame", "symbol"):
            raise InputError(f"fading must be 'frame' or 'symbol', not {fading!r}.")
        self.snr_db = float(snr_db)
        self.seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 64)
        self.equalizer = equalizer
        self.fading = fading
        self.next_frame = whole_number("first_frame", first_frame, 62)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(snr_db={self.snr_db:g}, seed={self.seed})"

    @property
    def noise_variance(self) -> float:
        return float(10 ** (-self.snr_db / 10))

    def reserve(self, frames: int) -> int:
        """Count `frames` as carried, and return the number of the first."""
        with _counting:
            self.next_frame += frames
            return self.next_frame - frames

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


class Cascade:
    """Channels one after another, such as `Cascade(Quantizer(6), AWGN(10))`. A stage of `None` is left out.

    Stages draw independently: one whose seed an earlier stage has is replaced by a copy with a seed derived from it.
    """

    def __init__(self, *stages: AnyChannel | None) -> None:
        self.stages: list[AnyChannel] = []
        for stage in stages:
            if type(stage) is Cascade:
                self.stages += stage.stages
            elif stage is not None:
                self.stages.append(require_channel(stage))
        seeds = set()
        for place, stage in enumerate(self.stages):
            if isinstance(stage, Channel):
                if stage.seed in seeds:
                    self.stages[place] = stage = copy.copy(stage)
                    stage.seed = int(np.random.SeedSequence([stage.seed, place]).generate_state(1, np.uint64)[0])
                seeds.add(stage.seed)

    def __repr__(self) -> str:
        return f"Cascade({', '.join(map(repr, self.stages))})"

    def __call__(self, frames: Frames) -> Frames:
        for stage in self.stages:
            frames = carry(stage, frames)
        return frames


def require_channel(channel: object) -> AnyChannel:
    if not callable(channel) or isinstance(channel, type):
        raise InputError(f"channel must be a channel, such as runtime.AWGN(snr_db=6), not {channel!r}.")
    return channel


def carry(channel: AnyChannel, frames: Frames) -> Frames:
    """What any callable makes of `frames`, checked."""
    noisy = channel(frames)
    if not isinstance(noisy, Frames) or len(noisy) != len(frames):
        raise InputError("channel must return as many Frames as it gets: use frames.with_symbols(y).")
    return noisy


CHANNELS: dict[str, type[Channel]] = {"awgn": AWGN, "rayleigh": Rayleigh, "rician": Rician}


def is_built_in(channel: object) -> TypeGuard[Channel]:
    """Whether `channel` is of a class that runs on any device and inside the fused kernels. A subclass is not."""
    return type(channel) in CHANNELS.values()


def named_channel(name: str, snr_db: float, seed: int | None = None, equalizer: Equalizer = "zf") -> Channel | None:
    """The channel that a command line names. `none` is no channel at all."""
    if name.lower() == "none":
        return None
    if name.lower() not in CHANNELS:
        raise InputError(f"There is no channel {name!r}. Choose from {', '.join(CHANNELS)} and none.")
    return CHANNELS[name.lower()](snr_db, seed, equalizer=equalizer)
