"""The checks at load: an engine must reproduce a bundle's golden outputs before it may run."""

import warnings
from collections.abc import Mapping

import numpy as np

from runtime.arrays import to_numpy
from runtime.bundle.golden import TOLERANCES, Golden, tensor_error
from runtime.decoding.search import Search
from runtime.engines.base import Engine, Pipeline
from runtime.errors import ParityError

_RANKED_TOKENS = 16


def check_pipeline(pipeline: Pipeline, golden: Golden, batch: int = 1, beam: int = 1) -> None:
    """Raise `ParityError` unless `pipeline` reproduces `golden` in batches of this size."""
    tolerance = TOLERANCES[pipeline.engine.precision]
    usable = np.flatnonzero(golden.certain | (beam == 1))
    if not len(usable):
        _check_ranking(pipeline, golden)
    for start in range(0, len(usable), batch):
        rows = usable[np.arange(start, start + batch) % len(usable)]
        part = Golden(*(field[rows] for field in golden))
        error = tensor_error(pipeline.transmit(part.tokens), part.sent) if part.sent.size else 0.0
        differs = pipeline.receive(part.received, part.lengths, Search(beam)) != part.decoded
        first_differences = differs & (differs.cumsum(1) == 1)
        wrong = np.count_nonzero(first_differences & (part.margin > tolerance.logit))
        if error > tolerance.tensor or wrong:
            raise _refusal(pipeline.engine, f"symbols off by {error:.2g}, {wrong} of {batch} frames decoded wrongly")


def _check_ranking(pipeline: Pipeline, golden: Golden) -> None:
    """With no certain frame, a beam's result is not known. What it ranks by is: each token's lead over the next."""
    if not pipeline.shows_ranking:
        warnings.warn(
            f"The {pipeline.engine.name} engine's beam search cannot be checked on this bundle, since none of its "
            "golden frames decodes with certainty. python -m bench --beam N compares it with PyTorch's.",
            stacklevel=1,
        )
        return
    leads = pipeline.leads(golden.received, golden.lengths, golden.decoded[:, :_RANKED_TOKENS])
    margin = golden.margin[:, 1 : leads.shape[1] + 1]
    known = np.isfinite(margin)
    # Either token's logit may be off by the tolerance, and a large one is rounded more.
    tolerance = TOLERANCES[pipeline.engine.precision]
    close = np.abs(leads[known] - margin[known]) <= 2 * tolerance.logit + tolerance.tensor * margin[known]
    if not (close | (np.isneginf(leads[known]) & (margin[known] <= tolerance.logit))).all():
        raise _refusal(pipeline.engine, f"its beam ranks {(~close).sum()} of {len(close)} tokens wrongly")


def check_stages(engine: Engine, packed: Mapping[str, np.ndarray]) -> None:
    """Raise `ParityError` unless `engine` gives the outputs in `packed`. Whole numbers must be equal."""
    for stage in sorted({key.partition(".")[0] for key in packed}):
        prefix = f"{stage}.in."
        inputs = {key.removeprefix(prefix): engine.asarray(x) for key, x in packed.items() if key.startswith(prefix)}
        for number, output in enumerate(engine.run(stage, **inputs)):
            found = to_numpy(output)
            expected = packed[f"{stage}.out.{number}"]
            if expected.dtype.kind != "f" and (found != expected).any():
                raise _refusal(engine, f"stage {stage} decides {(found != expected).sum()} values wrongly")
            if (error := tensor_error(found, expected.astype(np.float32))) > TOLERANCES[engine.precision].tensor:
                raise _refusal(engine, f"stage {stage} is off by {error:.2g}")


def _refusal(engine: Engine, fault: str) -> ParityError:
    return ParityError(
        f"The {engine.name} engine in {engine.precision} does not reproduce the bundle's golden outputs ({fault}), "
        "so it will not run. Export the model again, or choose another engine or precision."
    )
