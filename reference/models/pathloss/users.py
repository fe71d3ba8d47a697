"""The users that a training sees, and its part of them for validation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reference.models.pathloss.settings import Settings
from reference.models.pathloss.synthetic import synthetic_rays
from runtime.errors import InputError
from runtime.models.pathloss.features import mean_delays
from runtime.models.pathloss.files import read_rays
from runtime.models.pathloss.rays import Rays

LEAST_USERS = 50
_MOST_VALIDATION_USERS = 10_000


class Users(NamedTuple):
    """Rays, their 60 mean delays in seconds, and their path losses."""

    rays: Rays
    mean_delay_s: np.ndarray
    path_loss_db: np.ndarray

    @classmethod
    def of(cls, rays: Rays) -> "Users":
        assert rays.path_loss_db is not None
        return cls(rays, np.concatenate([mean_delays(part) for part in rays.batches(1 << 16)]), rays.path_loss_db)


class Split(NamedTuple):
    """The CVAE and the scaling see all of `training`, which is shuffled. The predictor sees its first `taught`."""

    training: Users
    validation: Users
    taught: int


def load_users(settings: Settings, note: Callable[[str], None]) -> Rays:
    """The users of the file, or synthetic ones, whose path loss is in a class."""
    rays, name = (read_rays(settings.data), settings.data) if settings.data else (synthetic_rays(), "Synthetic rays")
    if rays.path_loss_db is None:
        raise InputError(f"{name} has no path_loss_db, which training needs.")
    if (unknown := np.isnan(rays.path_loss_db)).any():
        raise InputError(f"{name} has no path_loss_db for user number {unknown.argmax()} (from 0).")
    inside = (rays.path_loss_db >= settings.min_db) & (rays.path_loss_db <= settings.max_db)
    kept = f"{name}: {inside.sum():,} of {len(rays):,} users have a loss of {settings.min_db} to {settings.max_db} dB"
    if inside.sum() < LEAST_USERS:
        raise InputError(
            f"{kept}, and training needs {LEAST_USERS}. A loss is positive; --min-db and --max-db set the range."
        )
    note(f"{kept}." if inside.all() else f"{kept}. The others are left out.")
    return rays if inside.all() else rays[inside]


def split_users(rays: Rays, share: float, seed: int) -> Split:
    order = np.random.default_rng([seed, 1]).permutation(len(rays))
    held = min(len(rays) // 10, _MOST_VALIDATION_USERS)
    taught = max(2, round(share * (len(rays) - held)))
    return Split(Users.of(rays[order[held:]]), Users.of(rays[order[:held]]), taught)
