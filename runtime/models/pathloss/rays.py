"""Users' rays in memory, and the checks that every source of them passes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from runtime.errors import InputError
from runtime.models.pathloss.angles import check_angles
from runtime.models.pathloss.padding import refuse_rays_without_delay, used_slots

ANGLES = ("aod_deg", "aoa_deg", "zod_deg", "zoa_deg")
FIELDS = ("delay_s", *ANGLES)
MAX_RAYS = 100_000_000
MAX_RAYS_OF_A_USER = 100_000

_AZIMUTH = -360.0, 360.0, "an azimuth is from -180 to 180 degrees, or from 0 to 360"
_ZENITH = -0.001, 180.001, "a zenith angle is from 0 (up) to 180 degrees"
_LIMITS = {
    "delay_s": (1e-10, 1e-3, "a delay is absolute, from 0.1 ns to 1 ms. Check its unit"),
    "aod_deg": _AZIMUTH,
    "aoa_deg": _AZIMUTH,
    "zod_deg": _ZENITH,
    "zoa_deg": _ZENITH,
}
_LEAST_MEAN_DELAY_S = 3e-9


def check_values(field: str, values: np.ndarray, place: Callable[[int], str]) -> None:
    """Refuse a value that no ray has. `place` says where the value at an index came from."""
    low, high, rule = _LIMITS[field]
    if len(values) and not low <= values.min() <= values.max() <= high:
        index = int(np.argmin((values >= low) & (values <= high)))
        if np.isnan(values[index]):
            raise InputError(f"{place(index)} has no value.")
        raise InputError(f"{place(index)} is {values[index]:g} {field.partition('_')[2]}, but {rule}.")


def _numbers(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of unequal lengths. Pad them with NaN.") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return np.where(value.mask, np.nan, array) if isinstance(value, np.ma.MaskedArray) else array


def _single(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        return array.astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Rays:
    """The rays from one base station to each of several users. Make them with `from_arrays` or `read_rays`.

    `len` counts the users, and a slice, a mask or an array of indices picks some of them.

    Attributes:
        counts: How many rays each user has.
        fields: For each of `FIELDS`, float32 `[rays]`, one user after another.
        path_loss_db: float32 `[users]`, if known.
        position_m: float32 `[users, 2]`, x and y, if known.
    """

    counts: np.ndarray
    fields: dict[str, np.ndarray]
    path_loss_db: np.ndarray | None = None
    position_m: np.ndarray | None = None

    @classmethod
    def from_arrays(
        cls,
        *,
        delay_s: ArrayLike,
        aod_deg: ArrayLike,
        aoa_deg: ArrayLike,
        zod_deg: ArrayLike,
        zoa_deg: ArrayLike,
        path_loss_db: ArrayLike | None = None,
        position_m: ArrayLike | None = None,
    ) -> Self:
        """Rays from arrays `[users, slots]`, with NaN or a mask in unused slots.

        Delays are absolute. Azimuths of departure and arrival run from +x towards +y, and zenith angles from
        0 (up) to 180. `path_loss_db` is `[users]`, and `position_m` is `[users, 2]` or `[users, 3]`.
        """
        arrays = dict(zip(FIELDS, (delay_s, aod_deg, aoa_deg, zod_deg, zoa_deg), strict=True))
        return cls.from_padded(arrays.__getitem__, path_loss_db, position_m)

    @classmethod
    def from_padded(
        cls,
        fetch: Callable[[str], ArrayLike],
        path_loss_db: ArrayLike | None,
        position_m: ArrayLike | None,
        users: int | None = None,
    ) -> Self:
        """As `from_arrays`, but it fetches one field at a time, so that few are in memory with their padding.

        `users` is their number, if it is known from elsewhere.
        """
        if users is None and path_loss_db is not None:
            users = _numbers("path_loss_db", path_loss_db).size
        padded = _numbers("delay_s", fetch("delay_s"))
        shape = padded.shape

        def fetch_angles(field: str) -> np.ndarray:
            if (angles := _numbers(field, fetch(field))).shape != shape:
                raise InputError(f"{field} has shape {angles.shape}, but delay_s has {shape}.")
            return angles

        used = used_slots(padded, fetch_angles, users)
        if np.count_nonzero(used) > MAX_RAYS:
            raise InputError(f"There are over {MAX_RAYS:,} rays, the limit. Use a part of them.")
        fields: dict[str, np.ndarray] = {}
        for field in FIELDS:
            if field in ANGLES:
                padded = fetch_angles(field)
            if field == "zod_deg":
                refuse_rays_without_delay(padded, used)
            fields[field] = _single(padded)[used]
            del padded

            def place(index: int, field: str = field) -> str:
                return "{} at row {}, slot {} (from 0)".format(field, *np.argwhere(used)[index])

            check_values(field, fields[field], place)
        users = len(used)
        if path_loss_db is not None:
            path_loss_db = _single(_numbers("path_loss_db", path_loss_db))
            if path_loss_db.shape not in ((users,), (users, 1), (1, users)):
                raise InputError(f"path_loss_db has shape {path_loss_db.shape}, but there are {users:,} users.")
            path_loss_db = path_loss_db.flatten()
        if position_m is not None:
            position_m = _single(_numbers("position_m", position_m))
            if position_m.shape not in ((users, 2), (users, 3)):
                raise InputError(f"position_m has shape {position_m.shape}, but there are {users:,} users.")
            position_m = position_m[:, :2].copy()
        rays = cls(np.count_nonzero(used, axis=1), fields, path_loss_db, position_m)
        return rays.checked({field: field for field in ANGLES})

    def checked(self, titles: Mapping[str, str]) -> Self:
        """These rays, unless they are too many, or a whole field is in another unit than its name says.

        `titles` has the user's name for each angle that was given in degrees.
        """
        if not len(self):
            return self
        if (most := self.counts.max()) > MAX_RAYS_OF_A_USER:
            raise InputError(f"A user has {most:,} rays, over the limit of {MAX_RAYS_OF_A_USER:,}.")
        if (mean_s := self.fields["delay_s"].mean()) < _LEAST_MEAN_DELAY_S:
            raise InputError(f"The delay column averages {mean_s * 1e9:.2g} ns, a path under 1 m. Check its unit.")
        check_angles(self.fields, self.starts, titles)
        return self

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return f"<Rays: {len(self):,} users, {self.counts.sum():,} rays>"

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each user's rays begin."""
        return np.cumsum(self.counts) - self.counts

    def __getitem__(self, users: slice | ArrayLike) -> "Rays":
        chosen = users if isinstance(users, slice) else np.atleast_1d(users) if np.size(users) else slice(0)
        counts = self.counts[chosen]
        shifts = np.repeat(self.starts[chosen] - (np.cumsum(counts) - counts), counts)
        return self._part(chosen, np.arange(len(shifts)) + shifts)

    def batches(self, rays: int) -> Iterator["Rays"]:
        """The users in order, in parts that have about this many rays."""
        starts = np.append(self.starts, self.counts.sum())
        cuts = np.unique(np.append(np.searchsorted(starts, np.arange(0, starts[-1], rays)), len(self)))
        return (self._part(slice(low, high), slice(starts[low], starts[high])) for low, high in pairwise(cuts))

    def _part(self, users: slice | np.ndarray, rays: slice | np.ndarray) -> "Rays":
        known = (None if array is None else array[users] for array in (self.path_loss_db, self.position_m))
        return Rays(self.counts[users], {field: values[rays] for field, values in self.fields.items()}, *known)
