"""Whether received samples are at the scale that a receiver was fitted to.

Their mean energy cannot tell where they are few, since it depends on which messages were sent. So this asks at which
gain the receiver's own model of the channel explains them best.
"""

import math

import numpy as np

from runtime.models.autoencoder.adaptation import Adaptation, Trained
from runtime.models.autoencoder.gaussians import term_indices, terms

_GAINS_DB = np.arange(-12, 12.1, 0.5)  # around the gain that the mean energy suggests
_WIDTHS = (1, 2, 4)  # of the noise, so that a lower SNR is not taken for a gain
_WIDTH_PENALTY = 4  # in log likelihood, for each doubling
_EVIDENCE = 4  # in log likelihood
_HARMLESS_DB = 1
_MOST_SAMPLES = 128
_MOST_SCORES = 1 << 16


def stray_gain_db(trained: Trained, adaptation: Adaptation, values: np.ndarray) -> float:
    """By how much `values`, `[n, dimension]`, are stronger than the receiver expects, or 0 if they may not be."""
    table = _expected(trained, adaptation)
    count = min(len(values), _MOST_SAMPLES, max(4, _MOST_SCORES // len(table)))
    values = values[np.random.default_rng(0).choice(len(values), count, replace=False)].astype(np.float64)
    if not values.any():
        return 0.0
    energy_db = 10 * math.log10(np.square(values).sum(1).mean() / (adaptation.energy or trained.mixture.energy()))
    gains_db = np.append(0, energy_db + _GAINS_DB)
    likelihoods = _log_likelihoods(table, values, gains_db)
    best = likelihoods.argmax()
    harmless = likelihoods[np.abs(gains_db) <= _HARMLESS_DB].max()
    return float(gains_db[best]) if likelihoods[best] > harmless + _EVIDENCE else 0.0


def _expected(trained: Trained, adaptation: Adaptation) -> np.ndarray:
    """The Gaussians that the receiver expects its samples from, as a table `[gaussians, terms]`."""
    if adaptation.receiver == "gaussian":
        table = np.asarray(adaptation.gaussians, np.float64)
    else:
        mixture = trained.mixture
        if adaptation.receiver == "affine":
            mixture = mixture.adapted(trained.affine(adaptation.parameters))
        gain = math.sqrt((adaptation.energy or mixture.energy()) / mixture.energy())
        table = mixture._replace(means=gain * mixture.means, deviations=gain * mixture.deviations).table()
    return table.reshape(-1, trained.config.terms)


def _log_likelihoods(table: np.ndarray, values: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """For each gain, that of all the values, at the best width of noise."""
    dimension = values.shape[1]
    peaks = _peaks(table, dimension)
    found = np.empty((len(gains_db), len(_WIDTHS)))
    for row, gain in enumerate(10 ** (gains_db / 20)):
        below_peaks = terms(values / gain) @ table.T - peaks
        for column, width in enumerate(_WIDTHS):
            scores = peaks + below_peaks / width**2
            highest = scores.max(1, keepdims=True)
            densities = highest[:, 0] + np.log(np.exp(np.maximum(scores - highest, -60)).sum(1))
            found[row, column] = densities.sum() - values.size * math.log(gain * width)
    return (found - _WIDTH_PENALTY * np.log2(_WIDTHS)).max(1)


def _peaks(table: np.ndarray, dimension: int) -> np.ndarray:
    """The log density of each Gaussian at its mean."""
    form = np.zeros((len(table), dimension + 1, dimension + 1))
    form[(..., *term_indices(dimension))] = table
    quadratic = form[:, :-1, :-1]
    linear = form[:, :-1, -1:]
    means = np.linalg.solve(-(quadratic + quadratic.mT), linear)
    return form[:, -1, -1] + (linear * means).sum((1, 2)) / 2
