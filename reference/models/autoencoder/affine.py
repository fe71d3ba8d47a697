"""Fitting the affine adaptation of a mixture to a few labelled samples, by BFGS.

A component's log density is linear in (x^2, x, 1). So the data's share of the gradient is one matrix product, and the
KL term is the same sum with the source's own moments for data.
"""

import math

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize

from runtime.models.autoencoder.gaussians import Affine, Mixture, log_softmax
from runtime.models.autoencoder.samples import Samples

KL_WEIGHTS = tuple(10.0**power for power in range(-5, 3))
MAX_ITERATIONS = 200
TOLERANCE = 1e-8
_MOST_FOR_FULL_BFGS = 500  # parameters; SciPy's update takes their number cubed
_SCORES_AT_ONCE = 1 << 16


class Objective:
    """The data term plus `kl_weight` times the KL term, with its gradient, as a function of flat parameters.

    The data term is -log p(message | x), or with `generative`, -log p(x | message).
    """

    def __init__(self, source: Mixture, samples: Samples, kl_weight: float, generative: bool = False) -> None:
        self._source = source
        self._generative = generative
        self._count = len(samples)
        messages, components, _ = source.means.shape
        values = samples.values.astype(np.float64)
        powers = np.concatenate([values**2, values, np.ones((len(values), 1))], 1)
        self._chunks = []
        size = max(64, _SCORES_AT_ONCE // (messages * components))
        for start in range(0, len(values), size):
            part = powers[start : start + size]
            labels = samples.messages[start : start + size]
            own = (labels * components + np.arange(components)[:, None]) * len(part) + np.arange(len(part))
            self._chunks.append((part, np.ascontiguousarray(part.T), own))
        weights = kl_weight * np.exp(log_softmax(source.logits))[..., None] / messages
        moments = [source.means**2 + source.deviations**2, source.means, np.ones_like(weights)]
        self._source_moments = weights * np.concatenate(moments, -1)
        self._at_source = float(np.vdot(self._source_moments, _coefficients(source)[0]))

    def _data_term(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its gradient by the coefficients."""
        rows = coefficients.reshape(-1, coefficients.shape[-1])
        loss, gradient = 0.0, np.zeros_like(rows)
        for powers, transposed, own in self._chunks:
            scores = rows @ transposed
            flat = scores.reshape(-1)
            shares = flat.take(own)
            loss -= _normalise(shares)
            if self._generative:
                scores.fill(0)
            else:
                loss += _normalise(scores)
            flat[own] -= shares
            gradient += scores @ powers
        return loss / self._count, gradient.reshape(coefficients.shape) / self._count

    def __call__(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        source = self._source
        _, components, d = source.means.shape
        affine = Affine.from_flat(flat, components, d)
        adapted = source.adapted(affine)
        coefficients, precisions, log_weights = _coefficients(adapted)
        loss, moments = self._data_term(coefficients)
        loss += self._at_source - float(np.vdot(self._source_moments, coefficients))
        if not math.isfinite(loss):
            return math.inf, np.zeros_like(flat)
        moments -= self._source_moments
        squares = moments[..., :d]
        sums = moments[..., d:-1]
        counts = moments[..., -1]
        centred = sums - moments[..., -1:] * adapted.means
        by_mean = centred * precisions
        by_log_deviation = (squares - (sums + centred) * adapted.means) * precisions - moments[..., -1:]
        by_logit = counts - np.exp(log_weights) * counts.sum(1, keepdims=True)
        gradient = Affine(
            by_mean.transpose(1, 2, 0) @ source.means.swapaxes(0, 1),
            by_mean.sum(0),
            by_log_deviation.sum(0) / affine.widths,
            (by_logit * source.logits).sum(0),
            by_logit.sum(0),
        )
        return loss, gradient.flat()


def _coefficients(mixture: Mixture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of (x^2, x, 1) in each weighted component's log density. Also its precisions and log weight."""
    precisions = 1 / mixture.deviations**2
    log_weights = log_softmax(mixture.logits)
    linear = mixture.means * precisions
    constant = log_weights + (np.log(precisions / (2 * math.pi)) - linear * mixture.means).sum(-1) / 2
    return np.concatenate([precisions / -2, linear, constant[..., None]], -1), precisions, log_weights


def _normalise(scores: np.ndarray) -> float:
    """Turn each column into its softmax, in place. Returns the sum of the columns' log-sum-exp."""
    top = scores.max(0)
    scores -= top
    torch.from_numpy(scores).clamp_(min=-60).exp_()  # several times faster than NumPy's in float64
    total = scores.sum(0)
    scores *= 1 / total
    return float((top + np.log(total)).sum())


def fit_affine(source: Mixture, samples: Samples, kl_weight: float, generative: bool = False) -> np.ndarray:
    """The flat parameters that one run from the identity finds."""
    start, last = Affine.identity(*source.means.shape[1:]).flat(), math.inf

    def stop_when_flat(intermediate_result: OptimizeResult) -> None:
        nonlocal last
        if abs(last - intermediate_result.fun) <= TOLERANCE * abs(intermediate_result.fun):
            raise StopIteration
        last = intermediate_result.fun

    with np.errstate(all="ignore"):  # the line search may try a width of 0
        return minimize(
            Objective(source, samples, kl_weight, generative),
            start,
            jac=True,
            method="BFGS" if len(start) <= _MOST_FOR_FULL_BFGS else "L-BFGS-B",
            callback=stop_when_flat,
            options={"maxiter": MAX_ITERATIONS, "gtol": TOLERANCE},
        ).x
