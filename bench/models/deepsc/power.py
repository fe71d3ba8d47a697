"""The energy of what is sent."""

from typing import NamedTuple, Self

import numpy as np

from runtime import Frames


def _energies(frames: Frames) -> np.ndarray:
    return frames.symbols.real**2 + frames.symbols.imag**2


def at_unit_energy(frames: Frames) -> tuple[Frames, np.ndarray]:
    """Frames that are zero past their lengths, scaled to a mean energy of 1 a symbol, and the gains `[frames, 1]`."""
    energy = _energies(frames).sum(1, dtype=np.float64)
    gains = np.sqrt(np.maximum(frames.lengths, 1) / np.where(energy > 0, energy, 1)).astype(np.float32)[:, None]
    return frames.with_symbols(frames.symbols * gains), gains


class Power(NamedTuple):
    """Statistics with a value for each frame, and the largest energy of one symbol."""

    by_frame: dict[str, np.ndarray]
    peak: float

    @classmethod
    def of(cls, frames: Frames, lengths: np.ndarray) -> Self:
        """Only the first `lengths` symbols of each frame carry tokens, and only their energy counts."""
        energies = _energies(frames) * (np.arange(frames.symbols.shape[1]) < lengths[:, None])
        total = energies.sum(1, dtype=np.float64)
        peaks = energies.max(1)
        ratios = np.divide(peaks * lengths, total, out=np.ones_like(total), where=total > 0)
        by_frame = {
            "frames": lengths > 0,
            "symbols": frames.lengths,
            "token_symbols": lengths,
            "energy": total,
            "frame_papr_db": 10 * np.log10(ratios),
        }
        return cls(by_frame, float(peaks.max()))
