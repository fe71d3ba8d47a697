"""Frames back to back with no padding, as a stream or a resource grid carries them, and back."""

import math

from runtime.arrays import Array, like, namespace, resized
from runtime.errors import InputError
from runtime.frames import Frames, named_array, require_frames


def pack(frames: Frames) -> Array:
    """complex64 `[sum of lengths]`: each frame's own symbols, one frame after another."""
    return require_frames(frames).symbols[frames.mask]


def unpack(symbols: Array, frames: Frames, noise_variance: Array | None = None) -> Frames:
    """The inverse of `pack`: a stream of `symbols` cut as `frames` are. What follows the last frame is ignored.

    `noise_variance` is one number, or one for each of `symbols`.
    """
    symbols = named_array("symbols", symbols)
    mask = like(require_frames(frames).mask, symbols)
    count = int(frames.lengths.sum())
    if symbols.ndim != 1 or len(symbols) < count:
        raise InputError(f"symbols must have shape [{count}], or be longer, not {list(symbols.shape)}.")
    if noise_variance is not None and (noise_variance := named_array("noise_variance", noise_variance)).ndim:
        if noise_variance.shape != symbols.shape:
            raise InputError(f"noise_variance must have shape [{len(symbols)}], not {list(noise_variance.shape)}.")
        noise_variance = spread(like(noise_variance, symbols)[:count], mask)
    return frames.with_symbols(spread(symbols[:count], mask), noise_variance)


def spread(stream: Array, mask: Array) -> Array:
    """Zeros in the shape of `mask`, with `stream` where it is true."""
    rows = namespace(stream).zeros(mask.shape, dtype=stream.dtype, device=stream.device)
    rows[mask] = stream
    return rows


def in_slots(stream: Array, *shape: int) -> Array:
    """`stream` as `[slots, *shape]`, with zeros to fill the last slot."""
    size = math.prod(shape)
    slots = -(-len(stream) // size)
    return namespace(stream).reshape(resized(stream, slots * size, axis=0), (slots, *shape))
