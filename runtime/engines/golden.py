"""What an engine must reproduce before it may run: a few frames that PyTorch has decoded, or calls that it has run."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from runtime.arrays import Array, to_numpy
from runtime.bundle.config import PAD, Precision
from runtime.decoding.search import Search
from runtime.engines.base import Runner
from runtime.engines.pipeline import Pipeline
from runtime.errors import ParityError

GOLDEN_FRAMES = 3
_RANKED_TOKENS = 16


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


def check(chain: Pipeline, golden: Golden, batch: int = 1, beam: int = 1) -> None:
    """Raise `ParityError` unless `chain` reproduces `golden` in batches of this size."""
    tolerance = TOLERANCES[chain.precision]
    usable = np.flatnonzero(golden.certain | (beam == 1))
    if not len(usable):
        _check_ranking(chain, golden)
    for start in range(0, len(usable), batch):
        rows = usable[np.arange(start, start + batch) % len(usable)]
        tokens, sent, received, decoded, margin, _ = (x[rows] for x in golden)
        error = tensor_error(chain.transmit(tokens), sent) if sent.size else 0.0
        differs = chain.receive(received, (tokens != PAD).sum(1, dtype=np.int32), Search(beam)) != decoded
        wrong = differs & (differs.cumsum(1) == 1) & (margin > tolerance.logit)
        if error > tolerance.tensor or wrong.any():
            raise _refusal(chain, f"symbols off by {error:.2g}, {wrong.sum()} of {batch} frames decoded wrongly")


def _check_ranking(chain: Pipeline, golden: Golden) -> None:
    """With no certain frame, a beam's result is not known. What it ranks by is: each token's lead over the next."""
    decoded = golden.decoded[:, :_RANKED_TOKENS]
    leads = chain.leads(golden.received, (golden.tokens != PAD).sum(1, dtype=np.int32), decoded)
    if leads is None:
        warnings.warn(
            f"The {chain.name} engine's beam search cannot be checked on this bundle, since none of its golden frames "
            "decodes with certainty. python -m bench --beam N compares it with PyTorch's.",
            stacklevel=1,
        )
        return
    margin = golden.margin[:, 1 : leads.shape[1] + 1]
    known = np.isfinite(margin)
    # Either token's logit may be off by the tolerance, and a large one is rounded more.
    tolerance = TOLERANCES[chain.precision]
    close = np.abs(leads[known] - margin[known]) <= 2 * tolerance.logit + tolerance.tensor * margin[known]
    if not (close | (np.isneginf(leads[known]) & (margin[known] <= tolerance.logit))).all():
        raise _refusal(chain, f"its beam ranks {(~close).sum()} of {len(close)} tokens wrongly")


def pack_calls(calls: Mapping[str, tuple[Mapping[str, Array], Sequence[Array]]]) -> dict[str, np.ndarray]:
    """Each stage's inputs and outputs, as `stage.in.name` and `stage.out.number`."""
    return {
        f"{stage}.{side}.{name}": to_numpy(array).copy(order="C")
        for stage, (inputs, outputs) in calls.items()
        for side, named in (("in", inputs.items()), ("out", enumerate(outputs)))
        for name, array in named
    }


def check_calls(engine: Runner, packed: Mapping[str, np.ndarray]) -> None:
    """Raise `ParityError` unless `engine` gives the outputs in `packed`. Whole numbers must be equal."""
    for stage in sorted({key.partition(".")[0] for key in packed}):
        prefix = f"{stage}.in."
        inputs = {key.removeprefix(prefix): engine.asarray(x) for key, x in packed.items() if key.startswith(prefix)}
        for number, output in enumerate(engine.run(stage, **inputs)):
            found, expected = to_numpy(output), packed[f"{stage}.out.{number}"]
            if expected.dtype.kind != "f" and (found != expected).any():
                raise _refusal(engine, f"stage {stage} decides {(found != expected).sum()} values wrongly")
            if (error := tensor_error(found, expected.astype(np.float32))) > TOLERANCES[engine.precision].tensor:
                raise _refusal(engine, f"stage {stage} is off by {error:.2g}")


def _refusal(engine: Pipeline | Runner, fault: str) -> ParityError:
    return ParityError(
        f"The {engine.name} engine in {engine.precision} does not reproduce the bundle's golden outputs ({fault}), "
        "so it will not run. Export the model again, or choose another engine or precision."
    )
