"""Golden outputs: a few inputs and what PyTorch made of them, and how far an engine may be from those."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from runtime.arrays import Array, to_numpy
from runtime.bundle.config import Precision
from runtime.text.tokens import PAD

GOLDEN_FRAMES = 3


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

    @property
    def lengths(self) -> np.ndarray:
        """int32 `[frames]`, in tokens."""
        return (self.tokens != PAD).sum(1, dtype=np.int32)


def tensor_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected value. NaN counts as infinite."""
    error = np.abs(found.astype(expected.dtype) - expected).max() / max(np.abs(expected).max(), 1e-30)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def pack_calls(calls: Mapping[str, tuple[Mapping[str, Array], Sequence[Array]]]) -> dict[str, np.ndarray]:
    """Each stage's inputs and outputs, as `stage.in.name` and `stage.out.number`."""
    return {
        f"{stage}.{side}.{name}": to_numpy(array).copy(order="C")
        for stage, (inputs, outputs) in calls.items()
        for side, named in (("in", inputs.items()), ("out", enumerate(outputs)))
        for name, array in named
    }
