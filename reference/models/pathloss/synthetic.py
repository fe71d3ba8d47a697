"""Synthetic rays from a toy town, for tests and a first try. They say nothing about any real place."""

import numpy as np

from runtime.models.pathloss.features import LIGHT_M_PER_S
from runtime.models.pathloss.rays import Rays

_STATION_M = np.array([0.0, 0.0, 30.0])
_WAVELENGTH_M = LIGHT_M_PER_S / 3.5e9
_CORNERS = 60
_SLOTS = 16


def _angles(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Azimuth and zenith in degrees."""
    x, y, z = np.moveaxis(direction, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(np.hypot(x, y), z))


def synthetic_arrays(users: int = 4000, seed: int = 0) -> dict[str, np.ndarray]:
    """Arrays for `Rays.from_arrays`. The town is the same for every seed, which places the users in it.

    A user may have the direct ray, and rays that turn once at a roof's corner nearby. Each is less likely with
    distance. A ray loses what free space takes, its corner's own loss, more the further it turns, and a random part.
    """
    town, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    corners = town.uniform([-400, -400, 8], [400, 400, 28], (_CORNERS, 3))
    corner_db = town.uniform(8, 35, _CORNERS)
    radius = 400 * np.sqrt(random.uniform(0.01, 1, users))
    bearing = random.uniform(-np.pi, np.pi, users)
    position = np.stack([radius * np.cos(bearing), radius * np.sin(bearing), np.full(users, 1.5)], axis=1)

    nearest = np.argsort(np.linalg.norm(corners - position[:, None], axis=2), axis=1)[:, : _SLOTS - 1]
    # The direct ray goes through a point half way, where it does not turn.
    through = np.concatenate([(_STATION_M + position[:, None]) / 2, corners[nearest]], axis=1)
    out = through - _STATION_M
    back = through - position[:, None]
    out_m, back_m = np.linalg.norm(out, axis=2), np.linalg.norm(back, axis=2)
    turn = np.arccos(np.clip(-(out * back).sum(2) / (out_m * back_m), -1, 1))
    loss_db = 20 * np.log10(4 * np.pi * (out_m + back_m) / _WAVELENGTH_M) + 18 * turn
    loss_db[:, 1:] += corner_db[nearest] + random.normal(0, 3, nearest.shape)

    seen = random.random((users, _SLOTS)) < np.exp(-back_m / np.r_[70, np.full(_SLOTS - 1, 150)])
    seen[:, 1] |= ~seen.any(1)
    (aod, zod), (aoa, zoa) = _angles(out), _angles(back)
    fields = {
        "delay_s": (out_m + back_m) / LIGHT_M_PER_S,
        "aod_deg": aod,
        "aoa_deg": aoa,
        "zod_deg": zod,
        "zoa_deg": zoa,
    }
    arrays = {field: np.where(seen, values, np.nan) for field, values in fields.items()}
    arrays |= {"path_loss_db": -10 * np.log10((seen * 10 ** (-loss_db / 10)).sum(1)), "position_m": position}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def synthetic_rays(users: int = 4000, seed: int = 0) -> Rays:
    return Rays.from_arrays(**synthetic_arrays(users, seed))
