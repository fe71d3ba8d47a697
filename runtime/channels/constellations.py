"""Constellations: float `[messages, dimension]`, or complex `[messages, symbols]`."""

import numpy as np

from runtime.arrays import Array, as_array, to_numpy, to_pairs
from runtime.errors import InputError


def qam(bits: int, dimension: int = 2) -> np.ndarray:
    """Rectangular QAM whose messages have a mean energy of 1. The first dimensions take any odd bits."""
    levels = [2 ** ((bits + dimension - 1 - axis) // dimension) for axis in range(dimension)]
    points = 2.0 * np.indices(levels).reshape(dimension, -1).T - (np.array(levels) - 1)
    return (points / np.sqrt(energy(points))).astype(np.float32)


def energy(points: np.ndarray) -> float:
    """The mean energy of a message."""
    return float(np.square(points, dtype=np.float64).sum(-1).mean())


def as_points(constellation: Array) -> np.ndarray:
    """A constellation in either form as float32 `[messages, dimension]`."""
    points = to_numpy(as_array(constellation))
    if np.iscomplexobj(points):
        points = to_pairs(points[:, None] if points.ndim == 1 else points)
    if points.dtype.kind not in "fiu" or points.ndim != 2 or len(points) < 2 or points.shape[1] % 2:
        raise InputError(
            "constellation must be complex [messages, symbols] or real [messages, 2 * symbols], "
            f"not {points.dtype} {list(points.shape)}."
        )
    if not np.isfinite(points).all() or not points.any():
        raise InputError("constellation must be finite and not all zero.")
    return points.astype(np.float32)


def nearest(points: Array, values: Array) -> Array:
    """The index of the point that is closest to each row of `values`."""
    return (values @ points.T - (points * points).sum(1) / 2).argmax(1)


def neighbour_distances(points: np.ndarray) -> np.ndarray:
    """From each point to the closest other one."""
    points = points.astype(np.float64)
    lengths = np.square(points).sum(1)
    squares = lengths[:, None] + lengths - 2 * points @ points.T
    np.fill_diagonal(squares, np.inf)
    return np.sqrt(squares.min(1).clip(0))
