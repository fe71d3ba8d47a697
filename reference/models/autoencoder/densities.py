"""Gaussians fitted straight to labelled samples, as tables `[messages, components, terms]`.

Three models of what a message becomes, each leaning on the one before where samples are few:

- shared: a linear map of the constellation, with variances along and across each symbol that grow with its energy;
- one Gaussian for each class;
- a small mixture for each class.

`fit_gaussians` blends them with the weights that best predict held-out samples.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from runtime.arrays import from_pairs, to_pairs
from runtime.models.autoencoder.config import FITTED_COMPONENTS
from runtime.models.autoencoder.gaussians import MIN_DEVIATION, likeliest, table, terms
from runtime.models.autoencoder.samples import Samples

FOLDS = 5
CLUSTERS = FITTED_COMPONENTS - 2
# A cluster starts with one of these shares of its class's covariance.
_CLUSTER_SHARES = (0.1, 0.2, 0.4)
# How many samples the coarser model counts for, in a class's mean and covariance and in a cluster's covariance.
_MEAN_PRIOR, _CLASS_PRIOR, _CLUSTER_PRIOR = 1.0, 8.0, 3.0
_EM_STEPS = 4


class _Gaussians(NamedTuple):
    means: np.ndarray
    covariances: np.ndarray

    def table(self, log_weights: np.ndarray | float = 0.0) -> np.ndarray:
        return table(np.asarray(log_weights), self.means, np.linalg.inv(self.covariances))


def _outer(a: np.ndarray) -> np.ndarray:
    return a[..., :, None] * a[..., None, :]


def _by_class(samples: Samples, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The values as `[classes, most, dimension]`, and 1 where a place holds a sample."""
    ranks = samples.ranks()
    values = np.zeros((classes, ranks.max() + 1, samples.values.shape[1]))
    present = np.zeros(values.shape[:2])
    values[samples.messages, ranks], present[samples.messages, ranks] = samples.values, 1
    return values, present


def _floor(samples: Samples) -> float:
    return MIN_DEVIATION**2 * samples.energy() + 1e-20


def per_class_gaussians(samples: Samples, classes: int) -> np.ndarray:
    """The textbook baseline: each class's own sample mean and covariance."""
    values, present = _by_class(samples, classes)
    counts = present.sum(1)[:, None]
    means = values.sum(1) / counts
    errors = (values - means[:, None]) * present[..., None]
    covariances = errors.mT @ errors / np.maximum(counts - 1, 1)[..., None] + _floor(samples) * np.eye(means.shape[1])
    return _Gaussians(means, covariances).table()[:, None]


def _shared(points: np.ndarray, samples: Samples) -> _Gaussians:
    """Alternates weighted least squares for the means with a fit of the variances. Each symbol is fitted alone."""
    means, covariances = np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))
    floor, labels = _floor(samples), samples.messages
    for first in range(0, points.shape[1], 2):
        pair = slice(first, first + 2)
        values = samples.values[:, pair].astype(np.float64)
        design = np.concatenate([points[:, pair], np.ones((len(points), 1))], 1)
        precisions = np.tile(np.eye(2), (len(points), 1, 1))
        counts = np.bincount(labels, minlength=len(points))
        sums = np.zeros((len(points), 2))
        np.add.at(sums, labels, values)
        for _ in range(3):
            normal = np.einsum("z,zab,zi,zj->aibj", counts, precisions, design, design).reshape(6, 6)
            target = np.einsum("zab,zb,zi->ai", precisions, sums, design).ravel()
            centres = design @ np.linalg.lstsq(normal, target)[0].reshape(2, 3).T
            along = np.exp(1j * np.angle(from_pairs(centres)))
            axes = np.stack([to_pairs(along), to_pairs(1j * along)], 1)
            errors = (axes[labels] @ (values - centres[labels])[..., None])[..., 0]
            # Noise adds the same to both variances; gain and phase jitter add in proportion to the energy.
            energies = np.square(centres).sum(1)[:, None, None]
            basis = np.concatenate([np.ones((len(points), 2, 1)), energies * np.eye(2)], 2)
            weights = (axes @ precisions * axes).sum(2)[labels]
            found = nnls((basis[labels] * weights[..., None]).reshape(-1, 3), (errors**2 * weights).ravel())[0]
            block = axes.mT @ (axes * (basis @ found + floor)[..., None])
            precisions = np.linalg.inv(block)
        means[:, pair], covariances[:, pair, pair] = centres, block
    return _Gaussians(means, covariances)


def simulate(points: np.ndarray, samples: Samples, per_class: int) -> Samples:
    """Draws from the shared model, which has too few parameters to flatter a receiver fitted to the same samples."""
    means, covariances = _shared(points, samples)
    noise = np.random.default_rng(0).standard_normal((len(points), per_class, points.shape[1]))
    values = (means[:, None] + noise @ np.linalg.cholesky(covariances).mT).reshape(-1, points.shape[1])
    return Samples(values.astype(np.float32), np.repeat(np.arange(len(points)), per_class))


def _shrunk(values: np.ndarray, present: np.ndarray, prior: _Gaussians) -> _Gaussians:
    """The mean and covariance that a normal-inverse-Wishart prior predicts for each class."""
    counts = present.sum(1)[:, None]
    means = (values.sum(1) + _MEAN_PRIOR * prior.means) / (counts + _MEAN_PRIOR)
    errors = (values - means[:, None]) * present[..., None]
    scatter = errors.mT @ errors + _MEAN_PRIOR * _outer(means - prior.means) + _CLASS_PRIOR * prior.covariances
    return _Gaussians(means, scatter * ((1 + 1 / (counts + _MEAN_PRIOR)) / (counts + _CLASS_PRIOR))[..., None])


def _clusters(values: np.ndarray, present: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A few steps of EM from a Gaussian of covariance `spread` on each of a class's first samples."""
    seeds = np.arange(CLUSTERS) % np.maximum(present.sum(1, keepdims=True).astype(int), 1)
    means = np.take_along_axis(values, seeds[..., None], 1)
    found = _Gaussians(means, np.broadcast_to(spread[:, None], (*means.shape, means.shape[-1]))).table()
    features, products = terms(values).mT, _outer(values).reshape(*present.shape, -1)
    for _ in range(_EM_STEPS):
        shares = softmax(found @ features, 1) * present[:, None]
        counts = shares.sum(2, keepdims=True) + 1e-9
        means = shares @ values / counts
        scatter = (shares @ products).reshape(*means.shape, -1) - counts[..., None] * _outer(means)
        covariances = (scatter + _CLUSTER_PRIOR * spread[:, None]) / (counts[..., None] + _CLUSTER_PRIOR)
        found = _Gaussians(means, covariances).table(np.log(counts / counts.sum(1, keepdims=True))[..., 0])
    return found


def _models(points: np.ndarray, samples: Samples) -> list[np.ndarray]:
    """The tables of the shared model, of the classes' Gaussians, and of their mixtures at each share."""
    values, present = _by_class(samples, len(points))
    shared = _shared(points, samples)
    single = _shrunk(values, present, shared)
    mixtures = [_clusters(values, present, share * single.covariances) for share in _CLUSTER_SHARES]
    return [shared.table()[:, None], single.table()[:, None], *mixtures]


def _own_scores(models: list[np.ndarray], samples: Samples) -> np.ndarray:
    """log p(x | its own message), `[models, n]`."""
    features = terms(_by_class(samples, len(models[0]))[0]).mT
    scores = np.stack([np.logaddexp.reduce(model @ features, 1) for model in models])
    return scores[:, samples.messages, samples.ranks()]


def folds(samples: Samples) -> list[np.ndarray]:
    """Masks of the samples to hold out in turn. Each class is spread evenly over them."""
    places = np.argsort(np.argsort(samples.messages, kind="stable")) % FOLDS
    return [places == fold for fold in np.unique(places)]


def _blend(own: np.ndarray) -> tuple[float, np.ndarray]:
    """The best mean log likelihood of a blend of models, and its weights, from `[models, n]` log likelihoods."""
    top = own.max(0)
    likelihoods = np.exp(own - top)
    weights = np.full(len(own), 1 / len(own))
    for _ in range(50):
        weights = (weights * (likelihoods / (weights @ likelihoods)).sum(1) + 1) / (own.shape[1] + len(own))
    return float((np.log(weights @ likelihoods) + top).mean()), weights


def fit_gaussians(points: np.ndarray, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The blend's table, and the message that each sample gets from a fit that left it out."""
    fits = [(out, _models(points, samples[~out])) for out in folds(samples)]
    own = np.concatenate([_own_scores(models, samples[out]) for out, models in fits], 1)
    blends = {(0, 1, last): _blend(own[[0, 1, last]]) for last in range(2, len(own))}
    chosen = max(blends, key=lambda models: blends[models][0])

    def blended(models: list[np.ndarray]) -> np.ndarray:
        for index, weight in zip(chosen, blends[chosen][1], strict=True):
            models[index][..., -1] += np.log(weight)
        return np.concatenate([models[index] for index in chosen], 1)

    decided = np.empty_like(samples.messages)
    for out, models in fits:
        decided[out] = likeliest(blended(models), samples.values[out])
    return blended(_models(points, samples)), decided
