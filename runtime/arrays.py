"""NumPy arrays and PyTorch tensors behind one interface, without importing PyTorch."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

type Array = Any


def namespace(array: Array) -> Any:
    """The array API functions for `array`."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def as_array(value: object) -> Array:
    """A tensor as it is, and anything else as a NumPy array."""
    return value if isinstance(value, np.ndarray) or is_torch_array(value) else np.asarray(value)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def like(array: Array, template: Array) -> Array:
    """`array` in the library and on the device of `template`."""
    if isinstance(template, np.ndarray):
        return to_numpy(array)
    return (
        array.to(template.device)
        if is_torch_array(array)
        else namespace(template).asarray(array, device=template.device)
    )


def power_of_two(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def resized(array: Array, size: int, axis: int = 1) -> Array:
    """`array` cut, or padded with zeros, to `size` along `axis`."""
    missing = size - array.shape[axis]
    if missing <= 0:
        return array[(slice(None),) * axis + (slice(size),)]
    xp = namespace(array)
    shape = (*array.shape[:axis], missing, *array.shape[axis + 1 :])
    return xp.concat([array, xp.zeros(shape, dtype=array.dtype, device=array.device)], axis=axis)


def to_pairs(symbols: Array) -> Array:
    """complex64 `[..., n]` as float32 `[..., 2 * n]`, with I and Q side by side."""
    xp = namespace(symbols)
    pairs = xp.stack([xp.real(symbols), xp.imag(symbols)], axis=-1)
    return xp.reshape(pairs, (*symbols.shape[:-1], 2 * symbols.shape[-1]))


def from_pairs(pairs: Array) -> Array:
    """The inverse of `to_pairs`."""
    return pairs[..., 0::2] + 1j * pairs[..., 1::2]
