"""Training each method on some users, and trying it on the others."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from bench.models.pathloss.boosting import Boosting
from bench.models.pathloss.splits import SPLITS
from reference import TorchEngine
from reference.bundle.checkpoint import save_bundle
from reference.models.pathloss.settings import PRESETS, Settings
from reference.models.pathloss.training import train_on
from reference.models.pathloss.users import split_users
from reference.nn.network import seeded
from reference.training import Run
from runtime import console
from runtime.models.pathloss.model import PathLoss, Risk
from runtime.models.pathloss.rays import Rays

PLAIN, CVAE, OVERSAMPLED, DEFAULT = "MLP", "MLP + CVAE", "MLP + oversampling", "rays, all users (default)"

_TENTH: dict[str, Any] = PRESETS["paper"] | {"augment": "none", "cvae_steps": 0}
# Each method's settings, or for boosting its share of the users.
METHODS: dict[str, dict[str, Any] | float] = {
    PLAIN: _TENTH,
    CVAE: PRESETS["paper"],
    OVERSAMPLED: _TENTH | {"augment": "oversample"},
    "boosting": _TENTH["share"],
    "rays": _TENTH | {"predictor": "rays"},
    "boosting, all users": 1.0,
    DEFAULT: {"cvae_steps": 0},
}


class Trial(NamedTuple):
    """One method's predictions for the held-out users of one split and seed."""

    split: str
    method: str
    seed: int
    true_db: np.ndarray
    predicted_db: np.ndarray
    risk: Risk | None

    @property
    def errors(self) -> np.ndarray:
        return np.abs(self.predicted_db - self.true_db) / self.true_db


def run_trials(rays: Rays, seeds: int, effort: float, boosting: bool) -> Iterator[Trial]:
    """`effort` scales every method's steps or trees. A held-out user reaches nothing that is trained or scaled."""
    for split, choose in SPLITS.items():
        masks = [mask for seed in range(seeds) if (mask := choose(rays, seed)) is not None]
        if len(masks) < seeds:
            console.note(f"The {split} split is left out: it needs every user's position, spread over the site.")
            continue
        for seed, mask in enumerate(masks):
            console.note(f"The {split} split, seed {seed + 1} of {seeds}: {mask.sum():,} users held out.")
            known = rays[~mask]
            held = rays[mask]
            assert held.path_loss_db is not None
            for method, how in METHODS.items():
                if isinstance(how, dict):
                    model = _trained(known, Settings(**how, seed=seed), effort)
                    loss_db = model.predict(held)
                    yield Trial(split, method, seed, held.path_loss_db, loss_db, model.risk(held, loss_db))
                elif boosting:
                    peer = Boosting(split_users(known, how, seed), seed, effort)
                    yield Trial(split, method, seed, held.path_loss_db, peer.predict(held), None)


def _trained(rays: Rays, settings: Settings, effort: float) -> PathLoss:
    steps = {
        name: max(1, round(count * effort)) for name in ("steps", "cvae_steps") if (count := getattr(settings, name))
    }
    with seeded(0), TemporaryDirectory() as folder:
        run = Run(settings.seed)
        run.reseed("start")
        save_bundle(train_on(rays, settings.model_copy(update=steps), run), path := Path(folder, "bundle"))
        return PathLoss.load(path, TorchEngine.load(path))
