"""What a model was trained on, and which users are far outside it."""

import numpy as np

from runtime.errors import InputError
from runtime.models.pathloss.config import CLASS_DB, Config
from runtime.models.pathloss.features import BIN_DEG, ZOD_BINS
from runtime.models.pathloss.rays import Rays

# A first ray this many times shorter or longer than any ray in training is flagged, or taken for a wrong unit.
_FAR = 2
_OTHER_UNIT = 30
_MARGIN_DEG = 2
_USERS_NAMED = 5


class Scope:
    """Made from the training users' binned features and losses, which every bundle holds."""

    def __init__(self, config: Config, references: np.ndarray, reference_db: np.ndarray) -> None:
        self._delay_range_s = config.delay_range_s
        self._loss_range_db = float(reference_db.min()), float(reference_db.max())
        # Every training user had a ray that left at this zenith angle or below it.
        last_bins = ((references[:, ZOD_BINS] > 0) * np.arange(ZOD_BINS.stop - ZOD_BINS.start)).max(axis=1)
        self._least_zod_deg = BIN_DEG * int(last_bins.min())

    def require_known_unit(self, rays: Rays) -> None:
        if (far := self._far_in_delay(rays, _OTHER_UNIT)).any():
            low, high = self._delay_range_s
            first_s = rays[far.argmax()].fields["delay_s"].min()
            raise InputError(
                f"The shortest delay of user number {far.argmax()} (from 0) is {first_s:.2g} s, but this "
                f"model was trained on delays of {low:.2g} to {high:.2g} s. Check the unit of the delay column."
            )

    def departures(self, rays: Rays, loss_db: np.ndarray) -> dict[str, np.ndarray]:
        """For each way of being far outside, in words, a mask of the users who are."""
        low_db, high_db = self._loss_range_db
        low_s, high_s = self._delay_range_s
        inside = (loss_db >= low_db - CLASS_DB) & (loss_db <= high_db + CLASS_DB)
        upward = np.maximum.reduceat(rays.fields["zod_deg"], rays.starts) < self._least_zod_deg - _MARGIN_DEG
        return {
            f"a predicted loss far outside the {low_db:.0f} to {high_db:.0f} dB": ~inside,
            f"delays far outside the {low_s:.2g} to {high_s:.2g} s": self._far_in_delay(rays, _FAR),
            f"every zod well under the {self._least_zod_deg} degrees or more": upward,
        }

    def _far_in_delay(self, rays: Rays, factor: float) -> np.ndarray:
        low, high = self._delay_range_s
        first_s = np.minimum.reduceat(rays.fields["delay_s"], rays.starts)
        return (first_s < low / factor) | (first_s > high * factor)


def describe(departure: str, users: np.ndarray) -> str:
    numbers = np.flatnonzero(users)
    named = ", ".join(map(str, numbers[:_USERS_NAMED])) + (", ..." if len(numbers) > _USERS_NAMED else "")
    return (
        f"{len(numbers):,} of {len(users):,} users (number {named}, from 0) have {departure} that this model was "
        "trained on. Do not rely on their predictions: check their rays, or train on users like them."
    )
