"""What every channel has: an SNR, a seed, and a count of what it has carried."""

import secrets
from collections.abc import Callable
from numbers import Real

from runtime.errors import InputError, whole_number
from runtime.frames import Frames
from runtime.process import ForkSafeLock

type AnyChannel = Callable[[Frames], Frames]

MIN_SNR_DB = -100.0

_counting = ForkSafeLock()


class BaseChannel:
    """A seeded source of noise. It counts the frames that it has carried, so each call gets fresh noise, and the same
    frames get the same noise however they are batched.

    Args:
        snr_db: Es/N0 in dB, from -100 to infinity.
        seed: From 0 to 2**64 - 1. With none, one is drawn.
        first_frame: The number of the first frame, so that several workers can share one run.
    """

    def __init__(self, snr_db: float, seed: int | None = None, first_frame: int = 0) -> None:
        if not isinstance(snr_db, float | Real) or not float(snr_db) >= MIN_SNR_DB:
            raise InputError(f"snr_db must be a number from {MIN_SNR_DB:g} to inf, not {snr_db!r}.")
        self.snr_db = float(snr_db)
        self.seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 64)
        self.next_frame = whole_number("first_frame", first_frame, 62)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(snr_db={self.snr_db:g}, seed={self.seed})"

    @property
    def noise_variance(self) -> float:
        """The complex noise variance for a symbol of energy 1."""
        return float(10 ** (-self.snr_db / 10))

    def reserve(self, frames: int) -> int:
        """Count `frames` as carried, and return the number of the first."""
        with _counting:
            self.next_frame += frames
            return self.next_frame - frames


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
