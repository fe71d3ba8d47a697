"""How closely an engine follows fp32 PyTorch."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from bench.engines import best_device
from bench.speed.systems import Case
from reference import TorchEngine, load_model
from runtime import Frames, Link
from runtime.arrays import to_pairs
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.bundle.golden import TOLERANCES, tensor_error
from runtime.text.tokens import EOS

_LEAST_IDENTICAL = {"fp32": 0.97, "fp16": 0.97, "int8": 0.0}
# In log-probability. Rounding also decides what a beam drops, so one pair of bounds serves every precision.
_MOST_BEAM_GAP = 2.0
_MOST_MEAN_LOSS = 0.5


class Parity(NamedTuple):
    """
    Attributes:
        tensor_error: The largest error in a sent symbol, as a share of the largest symbol.
        identical: The share of frames decoded to the same tokens, from the same received symbols.
        logit_gap: Where greedy decoding first differs, how far at most its token is below the best in fp32.
            For a beam, the largest of `Standard.beam_gaps`.
    """

    tensor_error: float
    identical: float
    logit_gap: float
    frames: int
    passed: bool


class Standard:
    """fp32 PyTorch's answers for a bundle."""

    def __init__(self, bundle: Path) -> None:
        self._device = best_device()
        self._link = Link.load(bundle, TorchEngine.load(bundle, device=self._device))
        self._model = load_model(Bundle(bundle, graphs=False)).to(self._device)

    def answers(self, tokens: np.ndarray, case: Case) -> tuple[Frames, Frames, np.ndarray]:
        """The sent frames, the received ones, and their tokens."""
        sent = self._link.transmit_tokens(tokens)
        channel = case.make_channel()
        received = channel(sent) if channel else sent
        return sent, received, self._link.receive_tokens(received, case.beam)

    def logit_gap(self, received: Frames, expected: np.ndarray, found: np.ndarray) -> float:
        """The parity rule's measure, over the frames where `found` is not `expected`."""
        gap = 0.0
        for row, step in _first_differences(expected, found):
            if step is None:
                return np.inf
            scores = self._log_probabilities(received, row, found[row, :step])[-1]
            gap = max(gap, float(scores.max() - scores[found[row, step]]))
        return gap

    def beam_gaps(self, received: Frames, expected: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each frame's `found` is behind `expected` in log-probability: where it is closest, and at the end.

        A beam drops a sequence only for one that is ahead of it at some step after they part. So the first figure
        is no more than rounding, though the second may be large for single frames.
        """
        gaps, losses = np.zeros((2, len(found)))
        for row, step in _first_differences(expected, found):
            if step is None:
                gaps[row] = np.inf
                continue
            behind = self._running_score(received, row, expected[row]) - self._running_score(received, row, found[row])
            gaps[row] = behind[step - 1 :].min()
            losses[row] = behind[-1]
        return gaps, losses

    def _running_score(self, received: Frames, row: int, tokens: np.ndarray) -> np.ndarray:
        """The log-probability of the tokens so far, at each step. It stays the same behind EOS."""
        steps = self._log_probabilities(received, row, tokens[:-1])[np.arange(len(tokens) - 1), tokens[1:]]
        return np.where(np.cumsum(tokens[:-1] == EOS) == 0, steps, 0).cumsum()

    @torch.no_grad()
    def _log_probabilities(self, received: Frames, row: int, tokens: np.ndarray) -> np.ndarray:
        """`[tokens, vocabulary]`, for what follows each of one frame's `tokens`."""
        per_token = self._model.config.symbols_per_token
        symbols = to_pairs(received.symbols[row]).reshape(1, -1, 2 * per_token)
        inputs = symbols, received.lengths[[row]] // per_token, tokens[None]
        return self._model(*(torch.tensor(x, device=self._device) for x in inputs))[0].log_softmax(1).cpu().numpy()


def _first_differences(expected: np.ndarray, found: np.ndarray) -> Iterator[tuple[int, int | None]]:
    """Each frame that differs, and at which step: `None` for BOS or the padding, which no search picks."""
    for row in np.flatnonzero((found != expected).any(1)).tolist():
        step = int(np.argmax(found[row] != expected[row]))
        yield row, None if step == 0 or EOS in found[row, :step] else step


def enough_identical(precision: Precision, same: np.ndarray) -> bool:
    """A small sample may fall short of the least share by what chance allows."""
    least = _LEAST_IDENTICAL[precision]
    chance = 3 * (least * (1 - least) / len(same)) ** 0.5
    return bool(same.mean() >= least - chance)


def judge(precision: Precision, error: float, same: np.ndarray, gap: float, losses: np.ndarray | None = None) -> Parity:
    """Apply the parity rule. `losses` are a beam's, whose mean may pass its bound by what chance allows."""
    tolerance = TOLERANCES[precision]
    if losses is None:
        near = gap <= tolerance.logit
    else:
        chance = 3 * losses.std() / len(losses) ** 0.5
        near = gap <= _MOST_BEAM_GAP and losses.mean() <= _MOST_MEAN_LOSS + chance
    passed = error <= tolerance.tensor and near and enough_identical(precision, same)
    return Parity(error, float(same.mean()), gap, len(same), bool(passed))


def compare(
    standard: Standard, answers: tuple[Frames, Frames, np.ndarray], precision: Precision,
    symbols: np.ndarray, tokens: np.ndarray, beam: int,
) -> Parity:  # fmt: skip
    """The parity of an engine that sent `symbols`, and decoded the standard's received frames to `tokens`."""
    sent, received, expected = answers
    error = tensor_error(symbols, sent.symbols)
    same = (tokens == expected).all(1)
    if beam == 1:
        return judge(precision, error, same, standard.logit_gap(received, expected, tokens))
    gaps, losses = standard.beam_gaps(received, expected, tokens)
    return judge(precision, error, same, float(gaps.max()), losses)
