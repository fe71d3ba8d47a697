"""Predicting path loss from rays, flagging the predictions at risk, and generating samples."""

import secrets
import warnings
from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np

from runtime.arrays import to_numpy
from runtime.bundle import Bundle
from runtime.bundle.manifest import WEIGHTS
from runtime.engines.base import Engine
from runtime.errors import BundleError, InputError, whole_number
from runtime.models.base import StageModel
from runtime.models.pathloss.config import BATCH_ROWS, CLASS_DB, LATENT, Config
from runtime.models.pathloss.features import BIN_FEATURES, MOST_COSINES, mean_delays, nearest, ray_features
from runtime.models.pathloss.rays import Rays
from runtime.models.pathloss.scope import Scope, describe

_BATCH_RAYS = 1 << 14
_LEAST_RAYS = 1 << 11  # that are worth a thread


class Risk(NamedTuple):
    """For each user, the normalised cosine `distance` to the nearest training user, and whether it is `flagged`."""

    distance: np.ndarray
    flagged: np.ndarray


class Samples(NamedTuple):
    """Generated `mean_delay_s`, float32 `[count, 60]`, each with the `path_loss_db` of the nearest training user."""

    mean_delay_s: np.ndarray
    path_loss_db: np.ndarray
    seed: int


class PathLoss(StageModel[Config]):
    """A path-loss model on one engine: `PathLoss.load(path).predict(read_rays(file))`."""

    config_type = Config

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, engine, passed_over)
        weights = bundle.tensors(WEIGHTS)
        self._references, self._reference_db = (weights[x].astype(np.float32) for x in ("references", "reference_db"))
        self._scales_s = np.array(self.config.bin_scales_s, np.float32)
        self._scope = Scope(self.config, self._references, self._reference_db)

    def predict(self, rays: Rays) -> np.ndarray:
        """Each user's path loss in dB, as float32 `[users]`. It warns if any user is `outside`."""
        loss_db = self._for_users(rays, self._predict)
        for departure, users in self._scope.departures(rays, loss_db).items():
            if users.any():
                warnings.warn(describe(departure, users), stacklevel=2)
        return loss_db

    def outside(self, rays: Rays, loss_db: np.ndarray | None = None) -> np.ndarray:
        """Which users' rays or predicted losses are far outside those of training, as bool `[users]`.

        `loss_db`, from `predict`, spares predicting again.
        """
        if loss_db is None:
            loss_db = self._for_users(rays, self._predict)
        if np.shape(loss_db) != (len(rays),):
            raise InputError(f"loss_db has shape {np.shape(loss_db)}, but there are {len(rays):,} users.")
        return np.logical_or.reduce(list(self._scope.departures(rays, np.asarray(loss_db)).values()))

    def risk(self, rays: Rays, loss_db: np.ndarray | None = None) -> Risk:
        """Which users are `outside`, or so unlike the training users that their error is more likely to pass 10%."""
        distance = self._for_users(rays, self._distance).clip(0) / self.config.distance_scale
        return Risk(distance, (distance > self.config.risk_threshold) | self.outside(rays, loss_db))

    def generate(self, class_db: float, count: int, seed: int | None = None) -> Samples:
        """Draw from the CVAE for the class that holds `class_db`: 150 names 150 to 160 dB.

        With no seed, one is drawn and returned.
        """
        config = self.config
        if not config.generator:
            raise BundleError("This model has no generator. Train it again with --cvae-steps above 0.")
        if not isinstance(class_db, Real) or not config.min_db <= float(class_db) <= config.max_db:
            raise InputError(
                f"There is no class at {class_db!r} dB. Name one by its lower edge, "
                f"from {config.min_db} to {config.max_db - CLASS_DB}."
            )
        seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 64)
        latent = np.random.default_rng(seed).standard_normal((whole_number("count", count, 22), LATENT), np.float32)
        label = np.zeros((count, len(config.classes_db)), np.float32)
        label[:, config.class_of(np.array(class_db))] = 1
        features = np.empty((0, BIN_FEATURES), np.float32)
        if count:
            features = self._output(self._engine, "generate", latent=latent, label=label)
        return Samples(features * self._scales_s, self._reference_db[nearest(features, self._references)], seed)

    def _for_users(self, rays: Rays, function: Callable[[Engine, Rays], np.ndarray]) -> np.ndarray:
        if not isinstance(rays, Rays):
            raise InputError(f"Give Rays, from read_rays or Rays.from_arrays, not a {type(rays).__name__}.")
        self._scope.require_known_unit(rays)
        if not (total := len(rays.fields["delay_s"])):
            return np.empty(0, np.float32)
        # A core for each batch also spreads the making of features, and loses little when other programs are busy.
        workers = max(1, min(self._engine.workers, total // _LEAST_RAYS))
        return np.concatenate(list(self._spread(function, rays.batches(min(_BATCH_RAYS, -(-total // workers))))))

    def _binned(self, rays: Rays) -> np.ndarray:
        return mean_delays(rays) / self._scales_s

    def _predict(self, engine: Engine, rays: Rays) -> np.ndarray:
        if self.config.predictor == "bins":
            return self._output(engine, "predict", features=self._binned(rays))
        powers = np.exp(self._output(engine, "rays", features=ray_features(rays)))
        return self._output(engine, "predict", features=np.log(np.add.reduceat(powers, rays.starts)))

    def _distance(self, engine: Engine, rays: Rays) -> np.ndarray:
        rows = MOST_COSINES // self.config.risk_references if self.device == "cpu" else BATCH_ROWS
        return self._output(engine, "distance", min(rows, BATCH_ROWS), features=self._binned(rays))

    def _output(self, engine: Engine, stage: str, rows: int = BATCH_ROWS, **inputs: np.ndarray) -> np.ndarray:
        return to_numpy(self._in_rows(engine, stage, rows, inputs)[0])
