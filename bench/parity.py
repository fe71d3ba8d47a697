"""How closely an engine follows fp32 PyTorch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from bench.systems import Case
from bench.trained import best_device
from reference import TorchEngine, load_model
from runtime import Frames, Link
from runtime.architecture import END, Precision
from runtime.arrays import to_pairs
from runtime.bundle import Bundle
from runtime.golden import TOLERANCES, tensor_error

_LEAST_IDENTICAL = {"fp32": 0.97, "fp16": 0.97, "int8": 0.0}


class Parity(NamedTuple):
    """
    Attributes:
        tensor_error: The largest error in a sent symbol, as a share of the largest symbol.
        identical: The share of frames decoded to the same tokens, from the same received symbols.
        logit_gap: Where greedy decoding first differs, how far at most its token is below the best in fp32.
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
        sent, channel = self._link.transmit_tokens(tokens), case.medium()
        received = channel(sent) if channel else sent
        return sent, received, self._link.receive_tokens(received, case.beam)

    @torch.no_grad()
    def logit_gap(self, received: Frames, expected: np.ndarray, found: np.ndarray) -> float:
        """The parity rule's measure, over the frames where `found` is not `expected`."""
        per_token, gap = self._model.config.symbols_per_token, 0.0
        for row in np.flatnonzero((found != expected).any(1)):
            step = int(np.argmax(found[row] != expected[row]))
            if step == 0 or END in found[row, :step]:
                return np.inf
            symbols = to_pairs(received.symbols[row]).reshape(1, -1, 2 * per_token)
            inputs = symbols, received.lengths[[row]] // per_token, found[[row], :step]
            logits = self._model(*(torch.tensor(x, device=self._device) for x in inputs))[0, -1]
            gap = max(gap, float(logits.max() - logits[found[row, step]]))
        return gap


def judge(precision: Precision, error: float, same: np.ndarray, gap: float) -> Parity:
    """Apply the parity rule. A small sample may fall short of the least share by what chance allows."""
    tolerance, least = TOLERANCES[precision], _LEAST_IDENTICAL[precision]
    chance = 3 * (least * (1 - least) / len(same)) ** 0.5
    passed = error <= tolerance.tensor and gap <= tolerance.logit and same.mean() >= least - chance
    return Parity(error, float(same.mean()), gap, len(same), bool(passed))


def compare(
    standard: Standard, answers: tuple[Frames, Frames, np.ndarray], precision: Precision,
    symbols: np.ndarray, tokens: np.ndarray, beam: int,
) -> Parity:  # fmt: skip
    """The parity of an engine that sent `symbols`, and decoded the standard's received frames to `tokens`."""
    sent, received, expected = answers
    gap = standard.logit_gap(received, expected, tokens) if beam == 1 else 0.0
    return judge(precision, tensor_error(symbols, sent.symbols), (tokens == expected).all(1), gap)
