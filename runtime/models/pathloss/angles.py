"""Whether each column of angles is what its name says: degrees, and for a zenith, counted from straight up."""

import math
import warnings
from collections.abc import Mapping

import numpy as np

from runtime.errors import InputError

_PARTNERS = {"aod_deg": "aoa_deg", "aoa_deg": "aod_deg", "zod_deg": "zoa_deg", "zoa_deg": "zod_deg"}
_ZENITHS = ("zod_deg", "zoa_deg")
_HALF_TURN = math.pi + 0.01  # in radians, with room for rounding
_OPPOSITE_DEG = 0.1
_RAYS_COMPARED = 1 << 14
_BEYOND_CHANCE = 0.02  # a share of the rays
# At one place, a street or a wall can hold a few rays within three degrees. It does not at several.
_MOST_RAYS_BY_CHANCE = 25
_ONE_PLACE = 1.25  # a ratio of shortest delays


def check_angles(fields: Mapping[str, np.ndarray], starts: np.ndarray, titles: Mapping[str, str]) -> None:
    """Refuse radians and elevations. `titles` names the columns that claim to be in degrees."""
    small = [field for field in titles if _fits_radians(field, fields[field])]
    doubtful = [field for field in small if not _shown_to_be_degrees(fields, field)]
    if not doubtful:
        for field in _ZENITHS:
            _refuse_elevations(fields, field, titles.get(field, field))
        _refuse_users_in_radians(fields, starts)
        return
    names = " and ".join(titles[field] for field in doubtful)
    fault = f"The angles in {names} are all so small that they seem to be in radians"
    remedy = "Convert them to degrees, or in a CSV end the column's name in rad."
    if _could_be_chance(fields, starts, doubtful):
        warnings.warn(f"{fault}. So few rays cannot show it, and they are read as degrees. {remedy}", stacklevel=5)
    else:
        raise InputError(f"{fault}. {remedy} If they are degrees, give these users together with others.")


def _fits_radians(field: str, values: np.ndarray) -> bool:
    low = values.min()
    high = values.max()
    from_zero = field not in _ZENITHS and low >= 0  # an azimuth may then make a whole turn
    limit = 2 * _HALF_TURN if from_zero else _HALF_TURN
    return bool(max(-low, high) <= limit and (values != values.round()).any())


def _opposite_share(fields: Mapping[str, np.ndarray], field: str, scale: float = 1, offset: float = 0) -> float:
    """The share of rays that arrive just opposite to how they left, with `field` read as `scale * value + offset`.

    In azimuth the direct ray does, and in zenith so does any that met only walls. A misread column hides them.
    """
    own = scale * fields[field][:_RAYS_COMPARED] + offset
    other = fields[_PARTNERS[field]][:_RAYS_COMPARED]
    apart = own + other if field in _ZENITHS else (own - other) % 360
    return float(np.mean(np.abs(apart - 180) < _OPPOSITE_DEG))


def _shown_to_be_degrees(fields: Mapping[str, np.ndarray], field: str) -> bool:
    return _opposite_share(fields, field) > max(_BEYOND_CHANCE, _opposite_share(fields, field, math.degrees(1)))


def _could_be_chance(fields: Mapping[str, np.ndarray], starts: np.ndarray, doubtful: list[str]) -> bool:
    """Whether real rays may have these small angles. They do not all leave straight up, or fit radians twice."""
    field = doubtful[0]
    if len(doubtful) > 1 or field == "zod_deg" or len(fields[field]) > _MOST_RAYS_BY_CHANCE:
        return False
    first_s = np.minimum.reduceat(fields["delay_s"], starts)
    return bool(first_s.max() < _ONE_PLACE * first_s.min()) and not _opposite_share(fields, field, math.degrees(1))


def _refuse_elevations(fields: Mapping[str, np.ndarray], field: str, title: str) -> None:
    """An elevation is counted from the horizon, upwards or downwards."""
    if fields[field].max() > 90 or _opposite_share(fields, field) > _BEYOND_CHANCE:
        return
    share = max(_opposite_share(fields, field, sign, 90) for sign in (-1, 1))
    if share > max(0.2, 1.5 / len(fields[field])):  # one ray may fit by chance
        raise InputError(
            f"The angles in {title} seem to be counted from the horizon, since only then do rays arrive at the slope "
            "at which they left. Give zenith angles: 0 is straight up, and 90 is level."
        )


def _refuse_users_in_radians(fields: Mapping[str, np.ndarray], starts: np.ndarray) -> None:
    """As in a table that was joined from two."""
    small = np.ones(len(starts), bool)
    for field in _PARTNERS:
        limit = _HALF_TURN if field in _ZENITHS else 2 * _HALF_TURN
        small &= np.maximum.reduceat(np.abs(fields[field]), starts) <= limit
    if small.any():
        raise InputError(
            f"All four angles of user number {small.argmax()} (from 0) seem to be in radians. Give every user's "
            "angles in the unit of their column."
        )
