"""Decision regions on a grid, which spare the CPU most of the network where a message is one symbol.

A cell is settled only if bounds prove that the network decides alike all over it. Every other symbol goes through
the network, so no result depends on the grid.
"""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from runtime.models.autoencoder.adaptation import Call
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.gaussians import terms

SIDE = 384
DRAW_AFTER = 1 << 19  # symbols off the grid, which by then have cost about as much as drawing it does
MAX_MESSAGES = 256
_UNSETTLED = -1
_OUTSIDE = -2
_ROUNDING = 2e-6  # of a float32 sum, relative to the size of its terms
_MARGIN = 0.01
_CELLS_AT_ONCE = 2 * SIDE

Network = Callable[[np.ndarray], Sequence[np.ndarray]]


def can_draw(config: Config, call: Call) -> bool:
    weighs_outputs = call.stage == "estimate" and config.type == "adapt_generative"
    return config.dimension == 2 and config.messages <= MAX_MESSAGES and not weighs_outputs


def _weights(table: np.ndarray, centres: np.ndarray, radius: float) -> list[np.ndarray]:
    """Each Gaussian's density `[gaussians, cells]`: at its least in a cell, at the centre, and at its most."""
    features = terms(centres).T
    scores = table @ features
    linear = features[[2, 4, 5]]
    along_i = table[:, [0, 1, 2]] * np.array([2, 1, 1], np.float32)
    along_q = table[:, [1, 3, 4]] * np.array([1, 2, 1], np.float32)
    slack = _ROUNDING * np.abs(table)
    slack[:, -1] += radius**2 * np.abs(table[:, [0, 1, 3]]).sum(1) + _MARGIN / 10
    change = np.abs(radius * along_i @ linear) + np.abs(radius * along_q @ linear) + slack @ np.abs(features)
    scores -= (scores + change).max(0)
    return [np.exp(np.maximum(bound, -60)) for bound in (scores - change, scores, scores + change)]


def _shifts(call: Call, centres: np.ndarray, radius: float) -> np.ndarray:
    """How far each of the decoder's two inputs can be from its value at a cell's centre, `[cells, 2]`."""
    if call.stage == "decode":
        return np.broadcast_to(radius * call.inputs["scale"], centres.shape)
    least, central, most = _weights(call.inputs["table"], centres, radius)
    slopes, offsets = np.split(call.inputs["moves"].T, 2)
    shifts = []
    for values, slope, offset in zip(centres.T, slopes, offsets, strict=True):
        moved = slope[:, None] * values + offset[:, None]
        apart = np.abs(moved - (central * moved).sum(0) / central.sum(0))
        shifts.append((((most - central) * apart).sum(0) + radius * np.abs(slope) @ most) / least.sum(0))
    return np.stack(shifts, 1)


class Regions:
    """The regions of one receiver. They are drawn around the symbols that come, once enough have come."""

    def __init__(self, config: Config, weights: Mapping[str, np.ndarray], call: Call) -> None:
        self._config = config
        self._weights = weights
        self._call = call
        self._grid: tuple[float, np.ndarray] | None = None
        self._missed, self._drawing = 0, threading.Lock()

    def decide(self, values: np.ndarray, network: Network) -> np.ndarray:
        """The messages that `network` would give for float32 `[n, 2]`."""
        if self._missed >= DRAW_AFTER and self._drawing.acquire(blocking=False):
            try:
                self.draw(1.25 * float(np.quantile(np.abs(values), 0.999)) + 1e-9, network)
            finally:
                self._drawing.release()
        if self._grid is None:
            self._missed += len(values)
            return network(values)[0]
        step, cells = self._grid
        if len(values) == 1:  # Python's own arithmetic beats a dozen calls of NumPy
            i, q = (int(min(max(value / step + SIDE / 2, 0), SIDE - 1)) for value in values[0].tolist())
            if (message := cells[i * SIDE + q]) >= 0:
                return np.array([message], np.int32)
        places = np.minimum(np.maximum(values * (1 / step) + SIDE / 2, 0), SIDE - 1).astype(np.int32)
        messages = cells.take(places[:, 0] * SIDE + places[:, 1]).astype(np.int32)
        if len(rest := (messages < 0).nonzero()[0]):
            self._missed += int(np.count_nonzero(messages[rest] == _OUTSIDE))
            messages[rest] = network(values.take(rest, axis=0))[0]
        return messages

    def draw(self, extent: float, network: Network) -> None:
        """Cover I and Q up to `extent`. The cells at the rim stand for all that lies beyond."""
        step = 2 * extent / SIDE
        centres = ((np.indices((SIDE, SIDE)).reshape(2, -1).T + 0.5 - SIDE / 2) * step).astype(np.float32, order="C")
        slopes = self._margin_slopes()
        pieces = []
        with np.errstate(all="ignore"):  # a bound that is infinite or NaN settles nothing
            for part in np.split(centres, len(centres) // _CELLS_AT_ONCE):
                messages, scores = network(part)
                pieces.append(np.where(self._settled(part, 0.505 * step, scores, slopes), messages, _UNSETTLED))
        cells = np.concatenate(pieces).astype(np.int16).reshape(SIDE, SIDE)
        cells[[0, -1]] = cells[:, [0, -1]] = _OUTSIDE
        self._grid, self._missed = (step, cells.ravel()), 0

    def _margin_slopes(self) -> np.ndarray:
        """The most that one logit can gain on another for a unit of each input, `[messages, 2, messages]`."""
        first, second = (self._weights[f"decoder.{name}.weight"].astype(np.float32) for name in ("hidden", "output"))
        paths = (first[..., None] * (second - own[:, None]) for own in second.T)
        return np.stack([np.maximum(path.clip(0).sum(1), (-path).clip(0).sum(1)) for path in paths])

    def _settled(self, centres: np.ndarray, radius: float, scores: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        call = self._call
        if call.stage == "decode" or "moves" in call.inputs:
            rivals = scores + np.einsum("ca,cam->cm", _shifts(call, centres, radius), slopes[scores.argmax(1)])
            return (rivals < scores.max(1, keepdims=True) - _MARGIN).sum(1) == self._config.messages - 1
        bounds = _weights(call.inputs["table"], centres, radius)
        least, _, most = (bound.reshape(self._config.messages, -1, len(centres)).sum(1) for bound in bounds)
        return (most < least.max(0)).sum(0) == self._config.messages - 1
