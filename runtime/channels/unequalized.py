"""Channels for a constellation's symbols, whose gain the receiver does not know.

`snr_db` is Es/N0: a complex symbol's mean received energy over the complex noise variance. A channel is built for a
constellation, whose energy it must know. Message `n` is frame `n` of `noise.py`: its symbol `i` takes noise from
counter `2 * i` and its gain from `2 * i + 1`. A mixture takes its component from counter 1 and its turn from 3.
"""

import copy
import math
from numbers import Real
from typing import Any, Self

import numpy as np

from runtime.arrays import Array, from_pairs, like, namespace, to_pairs
from runtime.channels.base import MIN_SNR_DB, BaseChannel
from runtime.channels.constellations import as_points, energy, nearest, neighbour_distances
from runtime.channels.messages import checked_messages, checked_symbols
from runtime.channels.noise import complex_normal
from runtime.errors import InputError, whole_number

NOISE_DEVIATION = 0.09
MAX_GAIN_SNR_DB = 100.0
SOURCE_SNR_DB, TARGET_SNR_DB = 17.01, 23.01  # the paper's 14 and 20 dB


def _within(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, float | Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def _uniform(normal: Array) -> Array:
    """Uniform draws in (0, 1] from complex Gaussian ones, whose energy is exponential."""
    xp = namespace(normal)
    return xp.exp(-(xp.real(normal) ** 2 + xp.imag(normal) ** 2))


class SymbolChannel(BaseChannel):
    """IQ imbalance, a real gain for each symbol, and Gaussian noise of `deviation` in each real dimension.

    The gain is `|direct + scattered * g| + spread * u`, for a unit complex Gaussian g and u uniform in (0, 1).
    With `iq_imbalance` e the transmitter scales I by 1 + e and Q by 1 - e, and `iq_phase_deg` turns the two axes
    towards each other by that angle. Each message counts as a frame.

    Args:
        constellation: Complex `[messages, symbols]`, or real `[messages, 2 * symbols]`.
        snr_db, seed, first_frame: As for `BaseChannel`.
    """

    direct = 1.0
    scattered = 0.0
    spread = 0.0
    deviation = 0.0

    def __init__(
        self,
        constellation: Array,
        snr_db: float,
        seed: int | None = None,
        *,
        iq_imbalance: float = 0.0,
        iq_phase_deg: float = 0.0,
        first_frame: int = 0,
    ) -> None:
        super().__init__(snr_db, seed, first_frame)
        self.iq_imbalance = _within("iq_imbalance", iq_imbalance, -0.99, 0.99)
        self.iq_phase_deg = _within("iq_phase_deg", iq_phase_deg, -89, 89)
        self._aim(as_points(constellation))

    def __repr__(self) -> str:
        skew = "".join(f", {key}={vars(self)[key]:g}" for key in ("iq_imbalance", "iq_phase_deg") if vars(self)[key])
        return f"{type(self).__name__}(snr_db={self.snr_db:g}, seed={self.seed}{skew})"

    def _aim(self, points: np.ndarray) -> None:
        self.points, self.sent = points, to_pairs(self._imbalanced(from_pairs(points)))
        self._calibrate(energy(self.sent) / points.shape[1])

    def _calibrate(self, power: float) -> None:
        """Set the gain and the noise, for sent values of this mean square."""
        self.deviation = math.sqrt(power * self.noise_variance)

    def moved(self, constellation: Array, first_frame: int = 0) -> Self:
        """The same channel under another constellation, with a count of its own."""
        other = copy.copy(self)
        other.next_frame = whole_number("first_frame", first_frame, 62)
        other._aim(as_points(constellation))
        return other

    def __call__(self, symbols: Array) -> Array:
        """What becomes of complex64 `[n, symbols]`."""
        symbols = checked_symbols(symbols, self.points.shape[1] // 2)
        return self._received(self._imbalanced(symbols), self._messages_of(symbols), self.reserve(len(symbols)))

    def carry(self, messages: Array, first: int | None = None) -> Array:
        """What becomes of these messages' symbols. With `first`, they are numbered from there and not counted."""
        messages = checked_messages(messages, len(self.points))
        sent = namespace(messages).take(like(from_pairs(self.sent), messages), messages, axis=0)
        return self._received(sent, messages, self.reserve(len(messages)) if first is None else first)

    def _messages_of(self, symbols: Array) -> Array | None:
        return None

    def _imbalanced(self, symbols: Array) -> Array:
        if not (self.iq_imbalance or self.iq_phase_deg):
            return symbols
        xp = namespace(symbols)
        half = math.radians(self.iq_phase_deg) / 2
        i = xp.real(symbols) * (1 + self.iq_imbalance)
        q = xp.imag(symbols) * (1 - self.iq_imbalance)
        return i * complex(math.cos(half), math.sin(half)) + q * complex(math.sin(half), math.cos(half))

    def _normal(self, sent: Array, first: int, counters: range) -> Array:
        xp = namespace(sent)
        numbers = first + xp.arange(len(sent), dtype=xp.int64, device=sent.device)
        return complex_normal(self.seed, numbers, xp.asarray(list(counters), dtype=xp.int64, device=sent.device))

    def _received(self, sent: Array, messages: Array | None, first: int) -> Array:
        xp = namespace(sent)
        values = self.points.shape[1]
        if self.scattered or self.spread:
            g = self._normal(sent, first, range(1, values, 2))
            sent = sent * (self.spread * _uniform(g) if self.spread else xp.abs(self.direct + self.scattered * g))
        return sent + self._normal(sent, first, range(0, values, 2)) * (self.deviation * math.sqrt(2))


class ScaledAWGN(SymbolChannel):
    """White Gaussian noise alone, in proportion to the constellation's energy."""


class GainChannel(SymbolChannel):
    """The noise has a fixed deviation, and the gain grows with `snr_db`."""

    def __init__(
        self,
        constellation: Array,
        snr_db: float,
        seed: int | None = None,
        *,
        noise_deviation: float = NOISE_DEVIATION,
        **options: Any,
    ) -> None:
        self.deviation = _within("noise_deviation", noise_deviation, 1e-6, 1e6)
        super().__init__(constellation, _within("snr_db", snr_db, MIN_SNR_DB, MAX_GAIN_SNR_DB), seed, **options)

    def _mean_square_gain(self, power: float) -> float:
        return self.deviation**2 / (power * self.noise_variance)


class UniformGain(GainChannel):
    """A gain that is uniform from 0 up."""

    direct = 0.0

    def _calibrate(self, power: float) -> None:
        self.spread = math.sqrt(3 * self._mean_square_gain(power))


class RayleighGain(GainChannel):
    """The magnitude of fading with no direct path."""

    direct = 0.0

    def _calibrate(self, power: float) -> None:
        self.scattered = math.sqrt(self._mean_square_gain(power))


class RiceanGain(GainChannel):
    """The scattered paths alone give an Es/N0 of 2 * bits / dimension**2, and the direct path gives the rest."""

    def _calibrate(self, power: float) -> None:
        messages, dimension = self.points.shape
        share = min(1.0, 2 * math.log2(messages) / dimension**2 * self.noise_variance)
        total = self._mean_square_gain(power)
        self.direct, self.scattered = math.sqrt(total * (1 - share)), math.sqrt(total * share)


class RandomMixture(SymbolChannel):
    """Each message lands in a random mixture of Gaussians about its symbols, scaled to its closest neighbour.

    `draw` picks the mixtures and `seed` the noise. `components` is their number, or a range to draw it from. Each
    received message is turned by up to `turn_deg` either way. With `snr_db`, all mixtures are scaled to reach it.

    Attributes:
        weights: float32 `[messages, components]`.
        offsets, deviations: float32 `[messages, components, dimension]`.
    """

    def __init__(
        self,
        constellation: Array,
        snr_db: float | None = None,
        seed: int | None = None,
        *,
        draw: int = 0,
        components: int | tuple[int, int] = 3,
        turn_deg: float = 0.0,
        **options: Any,
    ) -> None:
        points = as_points(constellation)
        self.turn_deg = _within("turn_deg", turn_deg, 0, 180)
        self._scaled = snr_db is not None
        fewest, most = components if isinstance(components, tuple) else (components, components)
        fewest = int(_within("components", fewest, 1, 64))
        random = np.random.default_rng(int(_within("draw", draw, 0, 2**64)))
        shape = len(points), random.integers(fewest, int(_within("components", most, fewest, 64)) + 1), points.shape[1]
        radius = neighbour_distances(points)[:, None, None] / 4
        weights = random.uniform(0.05, 0.95, shape[:2])
        if not radius.any():
            raise InputError("A random mixture needs a constellation of distinct points.")
        self.weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        self.offsets = (radius * random.standard_normal(shape)).astype(np.float32)
        self.deviations = (radius * random.uniform(0.2, 1, shape)).astype(np.float32)
        self._drawn = self.offsets, self.deviations
        super().__init__(points, 0.0 if snr_db is None else snr_db, seed, **options)

    @property
    def thresholds(self) -> np.ndarray:
        """A uniform draw picks the component whose index is the number of these that it passes."""
        return self.weights.cumsum(1)[:, :-1]

    def _calibrate(self, power: float) -> None:
        offsets, deviations = self._drawn
        noise = float(((offsets**2 + deviations**2).mean(2) * self.weights).sum(1).mean())
        if self._scaled:
            scale = math.sqrt(power * self.noise_variance / noise)
            self.offsets = offsets * scale
            self.deviations = deviations * scale
        else:
            self.snr_db = 10 * math.log10(power / noise)

    def _messages_of(self, symbols: Array) -> Array:
        return nearest(like(self.points, symbols), to_pairs(symbols))

    def _received(self, sent: Array, messages: Array, first: int) -> Array:
        xp, (_, components, values) = namespace(sent), self.offsets.shape

        def rows(table: np.ndarray, index: Array) -> Array:
            return xp.take(like(table, sent), index, axis=0)

        passed = _uniform(self._normal(sent, first, range(1, 2))) > rows(self.thresholds, messages)
        picked = messages * components + xp.sum(passed, axis=1)
        offsets, deviations = (rows(table.reshape(-1, values), picked) for table in (self.offsets, self.deviations))
        noise = to_pairs(self._normal(sent, first, range(0, values, 2))) * math.sqrt(2)
        received = sent + from_pairs(offsets + deviations * noise)
        if not self.turn_deg:
            return received
        angle = (2 * _uniform(self._normal(sent, first, range(3, 4))) - 1) * math.radians(self.turn_deg)
        return received * (xp.cos(angle) + 1j * xp.sin(angle))


def levelled_deviation(received_energy: float, dimension: int, snr_db: float) -> float:
    """The `noise_deviation` at which a fading channel delivers this mean energy, as a gain control would."""
    return max(math.sqrt(received_energy / dimension / (1 + 10 ** (min(snr_db, MAX_GAIN_SNR_DB) / 10))), 1e-6)
