"""Which users are held out from training."""

import numpy as np

from runtime.models.pathloss.rays import Rays

_HELD_OUT = 1000
_AREA_M = 50.0


def _count(rays: Rays) -> int:
    return min(_HELD_OUT, len(rays) // 4)


def random_split(rays: Rays, seed: int) -> np.ndarray:
    """A mask of 1,000 users, or of a quarter of them where that is fewer."""
    held = np.zeros(len(rays), bool)
    held[np.random.default_rng(seed).permutation(len(rays))[: _count(rays)]] = True
    return held


def area_split(rays: Rays, seed: int) -> np.ndarray | None:
    """A mask of whole squares with as many users or a few more, or `None` if the positions allow none.

    A square's side is 50 m, or an eighth of the site's where that is less.
    """
    if rays.position_m is None or not np.isfinite(rays.position_m).all():
        return None
    side_m = np.clip(np.ptp(rays.position_m, axis=0).max() / 8, 0.01, _AREA_M)
    _, squares = np.unique(np.floor(rays.position_m / side_m), axis=0, return_inverse=True)
    turn = np.random.default_rng(seed).permutation(squares.max() + 1)[squares]
    held = turn <= np.sort(turn)[_count(rays) - 1]
    return held if held.mean() <= 0.5 else None


SPLITS = {"random": random_split, "area": area_split}
