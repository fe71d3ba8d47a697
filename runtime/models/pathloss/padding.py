"""Arrays `[users, slots]`: which slots hold rays, and whether the users really run down the rows."""

import warnings
from collections.abc import Callable

import numpy as np

from runtime.errors import InputError

TRANSPOSE = "If the arrays are [slots, users], transpose them."

_COMPARED = 256  # rows and columns
_STEPS = range(1, 5)
_ANOTHER_WAY_DEG = 20
_ALIKE_DEG = 1
_LEAST_PAIRS = 4


def used_slots(delay_s: np.ndarray, fetch: Callable[[str], np.ndarray], users: int | None) -> np.ndarray:
    """Where there is a ray. `fetch` gives another field. `users` is their number by another array, if any."""
    if delay_s.ndim != 2:
        raise InputError(f"delay_s must have shape [users, slots], not {delay_s.shape}.")
    used = ~np.isnan(delay_s)
    if (delay_s <= 0).any():
        row, slot = np.unravel_index(np.argmax(delay_s <= 0), delay_s.shape)
        raise InputError(
            f"delay_s at row {row}, slot {slot} (from 0) is {delay_s[row, slot]:g}. "
            "Give absolute delays, not relative to the first ray, and NaN in unused slots."
        )
    rows, slots = used.shape
    counted = users in (rows, slots) and rows != slots
    if counted and users == slots:
        raise InputError(f"delay_s has shape {used.shape}, but the other arrays are for {users:,} users. {TRANSPOSE}")
    if not counted:
        _check_orientation(used, fetch)
    if not (reached := used.any(axis=1)).all():
        raise InputError(
            f"The user at row {reached.argmin()} (from 0) has no ray: all its delays are NaN. "
            f"Leave out such users ({np.count_nonzero(~reached):,} here). {TRANSPOSE}"
        )
    return used


def refuse_rays_without_delay(zod_deg: np.ndarray, used: np.ndarray) -> None:
    """Such a ray would be taken for padding. Fillers such as 0 and -1 are no ray's angle of departure."""
    if (lost := ~used & (zod_deg > 0) & (zod_deg < 180)).any():
        row, slot = np.unravel_index(lost.argmax(), lost.shape)
        raise InputError(
            f"The ray at row {row}, slot {slot} (from 0) has angles but no delay. "
            "Give its delay, or NaN for its angles too."
        )


def _check_orientation(used: np.ndarray, fetch: Callable[[str], np.ndarray]) -> None:
    """Refuse arrays whose columns are clearly the users, and warn where they may be."""
    rows, slots = used.shape
    if slots == 1 < rows and used.all():
        warnings.warn(f"The arrays are read as {rows:,} users with one ray each. {TRANSPOSE}", stacklevel=5)
    if min(rows, slots) < 2:
        return
    gaps_in_rows = _has_gaps(used)
    gaps_in_columns = _has_gaps(used.T)
    if not gaps_in_rows and (gaps_in_columns or not used[:, -1].any()):
        return
    fault = f"delay_s has shape {used.shape}, and its columns seem to be the users"
    remedy = f"{TRANSPOSE} If its rows are the users, put each one's rays first, and end every row with NaN."
    # A few rows with scattered rays can line up by chance, but then leave many columns empty.
    if gaps_in_rows and not gaps_in_columns and used[0].mean() > 0.8:
        raise InputError(f"{fault}: the unused slots are at their ends. {remedy}")
    corner = np.s_[:_COMPARED, :_COMPARED]
    azimuths = np.stack([fetch(field)[corner] for field in ("aod_deg", "aoa_deg")])
    ratio, chance = _spread_ratio(np.where(used[corner] & np.isfinite(azimuths), azimuths, np.nan))
    fault += ": a column's rays leave in like directions, as one user's do, and a row's do not"
    if ratio > 1.6 + 6 * chance:
        raise InputError(f"{fault}. {remedy}")
    if ratio > 1.3 + 3 * chance:
        warnings.warn(f"{fault}. They are read as {rows:,} users. {remedy}", stacklevel=5)


def _spread_ratio(azimuths: np.ndarray) -> tuple[float, float]:
    """How much more the departures spread along a row than down a column, and the size of that figure's error.

    It is about 0.3 for users down the rows, 1 where they are neighbours, and 3 for users along the columns.
    Neighbours have nearly the same rays, so only pairs that arrive from two directions count.
    """
    spreads = []
    pairs = []
    for departures, arrivals in (_turns(azimuths), _turns(azimuths.mT)):
        apart = arrivals > _ANOTHER_WAY_DEG
        if apart.sum() < _LEAST_PAIRS:
            return 1.0, 1.0
        spreads.append((departures[apart].mean() + _ALIKE_DEG) / apart.mean())
        pairs.append(apart.sum())
    along, down = spreads
    return along / down, min(pairs) ** -0.5


def _has_gaps(used: np.ndarray) -> bool:
    """Whether any row has a ray after an unused slot."""
    return bool((used[:, 1:] & ~used[:, :-1]).any())


def _turns(azimuths: np.ndarray) -> np.ndarray:
    """`[2, pairs]`: the angles between two rays of a row, at departure and at arrival, for `[2, rows, slots]`."""
    differences = np.hstack([(azimuths[..., step:] - azimuths[..., :-step]).reshape(2, -1) for step in _STEPS])
    differences = differences[:, np.isfinite(differences).all(axis=0)]
    return np.abs((differences + 180) % 360 - 180)
