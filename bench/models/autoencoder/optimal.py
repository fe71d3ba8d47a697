"""The maximum-likelihood detector of a simulated channel, which no receiver of the same constellation can beat."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import i0e, logsumexp

from runtime.arrays import from_pairs, to_pairs
from runtime.channels.constellations import nearest
from runtime.channels.unequalized import RandomMixture, SymbolChannel
from runtime.models.autoencoder.gaussians import MIN_DEVIATION, likeliest, table

Detector = Callable[[np.ndarray], np.ndarray]

_GAINS, _PLACES, _TURNS = 512, 1024, 15
_SCORES_AT_ONCE = 1 << 20


def _gains(channel: SymbolChannel) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced gains, and the logarithm of each one's probability."""
    shares = (np.arange(_GAINS) + 0.5) / _GAINS
    if channel.spread:
        return channel.spread * shares, np.full(_GAINS, -math.log(_GAINS))
    direct, scattered = channel.direct, channel.scattered
    low = max(0.0, direct - 5 * scattered)
    gains = low + (direct + 5 * scattered - low) * shares
    rice = np.log(gains * i0e(2 * gains * direct / scattered**2)) - ((gains - direct) / scattered) ** 2
    return gains, rice - logsumexp(rice)


class _Fading:
    """A real gain moves a symbol along its own direction, so the likelihood needs a table over that one axis."""

    def __init__(self, channel: SymbolChannel) -> None:
        self._symbols, self._deviation = from_pairs(channel.sent), channel.deviation
        gains, log_weights = _gains(channel)
        self._tables = {}
        for amplitude in np.unique(np.abs(self._symbols)):
            centres = gains * amplitude
            deviation = max(channel.deviation, centres[1] - centres[0])
            places = np.linspace(centres[0] - 6 * deviation, centres[-1] + 6 * deviation, _PLACES)
            density = logsumexp(log_weights - ((places[:, None] - centres) / deviation) ** 2 / 2, 1)
            # Less its Gaussian tails, the density is nearly flat beyond the table.
            tails = ((places - places.clip(centres[0], centres[-1])) / deviation) ** 2 / 2
            self._tables[amplitude] = places, density + tails - math.log(deviation), centres[0], centres[-1]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(self._symbols), len(values)))
        for (message, place), symbol in np.ndenumerate(self._symbols):
            places, density, low, high = self._tables[np.abs(self._symbols[message])[place]]
            along = values[:, 2 * place : 2 * place + 2] @ [math.cos(np.angle(symbol)), math.sin(np.angle(symbol))]
            within = along.clip(low, high)
            scores[message] += np.interp(along, places, density) + within * (along - within / 2) / self._deviation**2
        return scores.argmax(0)


def _mixture_table(channel: RandomMixture) -> np.ndarray:
    count = _TURNS if channel.turn_deg else 1
    turns = np.exp(1j * np.radians(channel.turn_deg) * ((2 * np.arange(count) + 1) / count - 1))
    d = channel.sent.shape[1]
    rotations = to_pairs(from_pairs(np.eye(d)) * turns[:, None, None])[:, None, None]
    means = (channel.sent[:, None] + channel.offsets)[..., None, :] @ rotations
    precisions = rotations.mT @ (rotations / np.maximum(channel.deviations, MIN_DEVIATION / 10)[..., None] ** 2)
    return np.concatenate(table(np.log(channel.weights), means[..., 0, :], precisions), 1)


def optimal_detector(channel: SymbolChannel) -> Detector:
    """From received values `[n, dimension]` to messages."""
    if isinstance(channel, RandomMixture):
        return partial(likeliest, _mixture_table(channel))
    decide = _Fading(channel) if channel.spread or channel.scattered else partial(nearest, channel.sent)
    rows = max(1024, _SCORES_AT_ONCE // len(channel.sent))
    return lambda values: np.concatenate([decide(values[i : i + rows]) for i in range(0, len(values), rows)])
