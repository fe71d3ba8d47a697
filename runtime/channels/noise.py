"""Gaussian draws that depend only on a seed, a frame's number and a position.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), which can jump to any place in its
sequence. It runs on signed 64-bit integers, which NumPy, PyTorch and Triton all wrap alike.
"""

import math

from runtime.arrays import Array, namespace


def signed(value: int) -> int:
    """The int64 with the low 64 bits of `value`."""
    return (value + 2**63) % 2**64 - 2**63


STRIDE = signed(0x9E3779B97F4A7C15)
FIRST_MULTIPLIER = signed(0xBF58476D1CE4E5B9)
SECOND_MULTIPLIER = signed(0x94D049BB133111EB)


def _mix(z: Array) -> Array:
    # The masks turn the signed shifts into unsigned ones.
    z = (z ^ ((z >> 30) & (2**34 - 1))) * FIRST_MULTIPLIER
    z = (z ^ ((z >> 27) & (2**37 - 1))) * SECOND_MULTIPLIER
    return z ^ ((z >> 31) & (2**33 - 1))


def complex_normal(seed: int, frames: Array, counters: Array) -> Array:
    """complex64 `[frames, counters]` with variance 1, for int64 `frames` and `counters`."""
    xp = namespace(frames)
    keys = _mix(_mix(xp.full_like(frames, signed(seed))) + (frames + 1) * STRIDE)
    bits = _mix(keys[:, None] + (counters + 1) * STRIDE)
    uniform = (xp.astype((bits >> 32) & (2**32 - 1), xp.float32) + 0.5) * 2.0**-32
    radius = xp.sqrt(-xp.log(uniform))
    angle = xp.astype(bits & (2**24 - 1), xp.float32) * (2 * math.pi / 2**24)
    return radius * xp.cos(angle) + 1j * (radius * xp.sin(angle))
