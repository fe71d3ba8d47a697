"""The fixed position vectors, which bundles do not store."""

import numpy as np


def sinusoids(positions: int, width: int) -> np.ndarray:
    """float32 `[positions, width]`: sines on even columns and cosines on odd ones, base 10,000."""
    angle = np.arange(positions)[:, None] * 1e4 ** (-np.arange(0, width, 2) / width)
    return np.stack([np.sin(angle), np.cos(angle)], -1).reshape(positions, width).astype(np.float32)
