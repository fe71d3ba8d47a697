"""The sizes of a path-loss model, and the scales that it took from its training users."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from runtime.bundle.config import Architecture
from runtime.models.pathloss.features import BIN_FEATURES

CLASS_DB = 10
LATENT = 2
HIGH_ERROR = 0.1
MAX_REFERENCES = 1 << 16
BATCH_ROWS = 1 << 12

Predictor = Literal["rays", "bins"]


class Config(Architecture):
    """
    Attributes:
        predictor: Whether it reads each ray, or the 60 mean delays.
        generator: Whether it has a CVAE.
        synthetic: Whether it was trained on synthetic rays.
        min_db, max_db: The range of path loss that the classes cover.
        references: How many training users' features it keeps, to label generated samples.
        risk_references: How many of those, from the first, the predictor was trained on.
        delay_range_s: The shortest and longest delay in training.
        bin_scales_s: What each mean delay is divided by.
        distance_scale: What a cosine distance is divided by.
        risk_threshold: The distance, so divided, above which a user is flagged.
    """

    model: Literal["pathloss"] = "pathloss"
    predictor: Predictor = "rays"
    generator: bool = True
    cvae_width: int = Field(default=300, ge=1, le=4096)
    synthetic: bool = False
    min_db: int = 80
    max_db: int = 180
    references: int = Field(ge=1, le=MAX_REFERENCES)
    risk_references: int = Field(ge=1, le=MAX_REFERENCES)
    delay_range_s: tuple[PositiveFloat, PositiveFloat]
    bin_scales_s: tuple[PositiveFloat, ...] = Field(min_length=BIN_FEATURES, max_length=BIN_FEATURES)
    distance_scale: PositiveFloat = 1.0
    risk_threshold: float = 0.075

    @property
    def classes_db(self) -> range:
        """Each class's lower edge."""
        return range(self.min_db, self.max_db, CLASS_DB)

    def class_of(self, path_loss_db: np.ndarray) -> np.ndarray:
        """Class numbers, from 0. The last class also holds its upper edge."""
        return np.minimum((path_loss_db - self.min_db) // CLASS_DB, len(self.classes_db) - 1).astype(np.intp)

    def largest_sizes(self) -> list[dict[str, int]]:
        return [{"batch": BATCH_ROWS}]
