"""Checks on the messages and symbols that a caller passes."""

import numpy as np

from runtime.arrays import Array, namespace, to_pairs
from runtime.errors import InputError
from runtime.frames import named_array

MAX_MAGNITUDE = 1e9  # far enough below float32's range that a scaled square is finite


def checked_messages(messages: Array, count: int) -> Array:
    """`messages` as int64 `[n]`, each below `count`."""
    messages = named_array("messages", messages)
    xp = namespace(messages)
    if messages.ndim != 1:
        raise InputError(f"messages must have shape [n], not {list(messages.shape)}.")
    if len(messages) and not xp.isdtype(messages.dtype, "integral"):
        raise InputError(f"messages must be integers, not {messages.dtype}.")
    if len(messages) and not 0 <= int(messages.min()) <= int(messages.max()) < count:
        raise InputError(f"messages must lie between 0 and {count - 1}.")
    return xp.astype(messages, xp.int64, copy=False)


def checked_symbols(symbols: Array, width: int) -> Array:
    """`symbols` as finite complex64 `[n, width]`. With one symbol a message, `[n]` will do."""
    usual = isinstance(symbols, np.ndarray) and symbols.dtype == np.complex64 and symbols.shape[1:] == (width,)
    if usual and np.vdot(symbols, symbols).real <= MAX_MAGNITUDE**2:  # several times faster than the checks below
        return symbols
    symbols = named_array("symbols", symbols)
    xp = namespace(symbols)
    if not xp.isdtype(symbols.dtype, "complex floating"):
        raise InputError(f"symbols must be complex, not {symbols.dtype}.")
    if symbols.ndim == 1 and width == 1:
        symbols = symbols[:, None]
    if symbols.ndim != 2 or symbols.shape[1] != width:
        raise InputError(f"symbols must have shape [n, {width}], not {list(symbols.shape)}.")
    if len(symbols) and not xp.abs(symbols).max() <= MAX_MAGNITUDE:
        row = int(xp.nonzero(~(xp.abs(symbols) <= MAX_MAGNITUDE))[0][0])
        raise InputError(f"symbols holds NaN, infinity or a value beyond {MAX_MAGNITUDE:g}, first in row {row}.")
    return xp.astype(symbols, xp.complex64, copy=False)


def as_values(symbols: Array) -> Array:
    """complex64 `[n, symbols]` as float32 `[n, 2 * symbols]`, sharing its memory where that is one block."""
    if isinstance(symbols, np.ndarray):
        return np.ascontiguousarray(symbols).view(np.float32)
    return to_pairs(symbols)
