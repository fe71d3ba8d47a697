"""What an engine must reproduce before it may run: a few frames that PyTorch has decoded."""

from typing import NamedTuple

import numpy as np

from runtime.architecture import PAD, Precision
from runtime.chain import Chain
from runtime.errors import ParityError
from runtime.search import Search


class Tolerance(NamedTuple):
    """How far an engine may be from fp32 PyTorch.

    `logit` is the parity rule: where an engine first picks another token, that token's fp32 logit
    is at most this far below the best. `tensor` bounds an error relative to the tensor's peak.
    """

    logit: float
    tensor: float


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(logit=0.001, tensor=1e-4),
    "fp16": Tolerance(logit=0.05, tensor=0.02),
    "int8": Tolerance(logit=2.0, tensor=0.2),
}


class Golden(NamedTuple):
    """`tokens` give `sent`, and `received` gives `decoded`. `margin` is each token's lead in logits.

    A `certain` frame's decoding has over half of all probability, so a beam of any width must find it too.
    """

    tokens: np.ndarray
    sent: np.ndarray
    received: np.ndarray
    decoded: np.ndarray
    margin: np.ndarray
    certain: np.ndarray


def tensor_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected value. NaN counts as infinite."""
    error = np.abs(found.astype(expected.dtype) - expected).max() / max(np.abs(expected).max(), 1e-30)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def check(chain: Chain, golden: Golden, batch: int = 1, beam: int = 1) -> None:
    """Raise `ParityError` unless `chain` reproduces `golden` in batches of this size."""
    tolerance = TOLERANCES[chain.precision]
    usable = np.flatnonzero(golden.certain | (beam == 1))
    for start in range(0, len(usable), batch):
        rows = usable[np.arange(start, start + batch) % len(usable)]
        tokens, sent, received, decoded, margin, _ = (x[rows] for x in golden)
        error = tensor_error(chain.transmit(tokens), sent)
        differs = chain.receive(received, (tokens != PAD).sum(1, dtype=np.int32), Search(beam)) != decoded
        wrong = differs & (differs.cumsum(1) == 1) & (margin > tolerance.logit)
        if error > tolerance.tensor or wrong.any():
            raise ParityError(
                f"The {chain.name} engine in {chain.precision} does not reproduce the bundle's golden outputs "
                f"(symbols off by {error:.2g}, {wrong.sum()} of {batch} frames decoded wrongly), so it "
                "will not run. Export the model again, or choose another engine or precision."
            )
