"""Mixtures of Gaussians, their affine adaptation, and the tables of them that the graphs take.

A Gaussian's log density is a quadratic in the received values x. A table has a row for each Gaussian, with the
coefficients of the products that `term_indices` lists, so one matrix product scores them all.
"""

from typing import NamedTuple, Self

import numpy as np

# Relative to the values' size. Below it, rounding to float32 would swamp the quadratic.
MIN_DEVIATION = 1e-3
_LOG_NEVER = -1e4
_SCORES_AT_ONCE = 1 << 17


def term_indices(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Term t is `v[i[t]] * v[j[t]]`, where v is x with a 1 after it."""
    i, j = np.triu_indices(dimension + 1)
    return i, j


def terms(values: np.ndarray) -> np.ndarray:
    """`[..., terms]` for `[..., dimension]`."""
    i, j = term_indices(values.shape[-1])
    padded = np.concatenate([values, np.ones_like(values[..., :1])], -1)
    return padded[..., i] * padded[..., j]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def table(log_weights: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """`[..., terms]` for weights `[...]`, means `[..., d]` and inverse covariances `[..., d, d]`."""
    d = means.shape[-1]
    linear = (precisions @ means[..., None])[..., 0]
    form = np.zeros((*means.shape[:-1], d + 1, d + 1))
    form[..., :d, :d], form[..., :d, d] = -precisions * (1 - np.eye(d) / 2), linear
    height = np.linalg.slogdet(precisions)[1] - d * np.log(2 * np.pi) - (linear * means).sum(-1)
    form[..., d, d] = np.maximum(log_weights, _LOG_NEVER) + height / 2
    return form[(..., *term_indices(d))]


def likeliest(gaussians: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The message that a table `[messages, components, terms]` gives for each row, in float64."""
    rows = gaussians.reshape(-1, gaussians.shape[-1])
    decided = []
    for part in np.array_split(values, 1 + len(values) * len(rows) // _SCORES_AT_ONCE):
        scores = terms(part.astype(np.float64)) @ rows.T
        if len(rows) > len(gaussians):
            shares = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -60))
            scores = shares.reshape(len(part), *gaussians.shape[:2]) @ np.ones(gaussians.shape[1])
        decided.append(scores.argmax(1))
    return np.concatenate(decided)


class Affine(NamedTuple):
    """For each component, shared by all messages: means become `matrices @ mean + shifts`, deviations are
    multiplied by `|widths|`, and logits become `slopes * logit + biases`."""

    matrices: np.ndarray
    shifts: np.ndarray
    widths: np.ndarray
    slopes: np.ndarray
    biases: np.ndarray

    @classmethod
    def identity(cls, components: int, dimension: int) -> Self:
        ones = np.ones((components, dimension))
        return cls(ones[..., None] * np.eye(dimension), 0 * ones, ones, np.ones(components), np.zeros(components))

    @classmethod
    def from_flat(cls, flat: np.ndarray, components: int, dimension: int) -> Self:
        k, d = components, dimension
        shifts, widths = flat[k * d * d : -2 * k].reshape(2, k, d)
        return cls(flat[: k * d * d].reshape(k, d, d).mT, shifts, widths, flat[-2 * k : -k], flat[-k:])

    def flat(self) -> np.ndarray:
        """The order of `adaptation_params.npy`: each matrix transposed, then the other fields in turn."""
        return np.concatenate([self.matrices.mT, *self[1:]], axis=None)


class Mixture(NamedTuple):
    """What each message becomes in a channel, in float64.

    Attributes:
        means, deviations: `[messages, components, dimension]`.
        logits: `[messages, components]`.
    """

    means: np.ndarray
    deviations: np.ndarray
    logits: np.ndarray

    def adapted(self, affine: Affine) -> "Mixture":
        means = (self.means.swapaxes(0, 1) @ affine.matrices.mT).swapaxes(0, 1) + affine.shifts
        return Mixture(means, self.deviations * np.abs(affine.widths), self.logits * affine.slopes + affine.biases)

    def energy(self) -> float:
        """The mean energy of a received message."""
        energies = (self.means**2 + self.deviations**2).sum(-1)
        return float((np.exp(log_softmax(self.logits)) * energies).sum(1).mean())

    def table(self) -> np.ndarray:
        """`[messages, components, terms]`."""
        size = np.linalg.norm(self.means, axis=-1, keepdims=True)
        deviations = np.maximum(self.deviations, MIN_DEVIATION * size + 1e-7)
        precisions = np.eye(self.means.shape[-1]) / deviations[..., None] ** 2
        return table(log_softmax(self.logits), self.means, precisions)
