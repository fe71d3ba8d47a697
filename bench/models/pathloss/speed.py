"""Timing prediction from rays in memory, beside scikit-learn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle

import numpy as np

from bench.models.pathloss.boosting import Boosting
from bench.speed.race import markdown, race
from reference.models.pathloss.users import split_users
from runtime.models.pathloss.features import mean_delays
from runtime.models.pathloss.model import PathLoss
from runtime.models.pathloss.rays import Rays

# What predicts the loss, and what also finds the distances for the flag.
Predictor = tuple[Callable[[Rays], object], Callable[[Rays], object]]


def our_system(model: PathLoss) -> Predictor:
    return model.predict, lambda users: model.risk(users, model.predict(users))


def peer_system(rays: Rays, references: int) -> Predictor:
    """Boosting trained on these users, and the search for the nearest of as many references as ours has."""
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    # Between rows of length 1 the Euclidean search finds the same user, and is faster than the cosine one.
    known = normalize(mean_delays(rays[np.arange(references) % len(rays)]))
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    boosting = Boosting(split_users(rays, 1.0, 0), 0)
    return boosting.predict, lambda users: (boosting.predict(users), search.kneighbors(normalize(mean_delays(users))))


def _serve(function: Callable[[Rays], object], batches: Iterator[Rays]) -> None:
    function(next(batches))


def time_systems(systems: Mapping[str, Predictor], rays: Rays, sizes: Sequence[int], seconds: float) -> str:
    """A table of median times."""
    rows = [["system", "users", "path loss, ms", "with the flag, ms"]]
    random = np.random.default_rng(0)
    for size in sizes:
        batches = [rays[users] for users in random.integers(len(rays), size=(np.clip(10_000 // size, 1, 100), size))]
        calls = {
            (name, flag): partial(_serve, system[flag], cycle(batches))
            for name, system in systems.items()
            for flag in (0, 1)
        }
        times = race(calls, seconds)
        for name in systems:
            rows.append([name, f"{size:,}", *(f"{1e3 * np.median(times[name, flag]):,.2f}" for flag in (0, 1))])
    return markdown(rows)
