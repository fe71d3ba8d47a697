"""`reproduce sorter` and `speed sorter`."""

from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bench.engines import AnyEngine, open_model
from bench.speed.race import Seconds, markdown, race
from bench.trained import model_outputs, trained_bundle
from runtime.bundle import Bundle
from runtime.bundle.manifest import default_path
from runtime.cli import options
from runtime.models.sorter.config import FIRST_DIGIT, Config
from runtime.models.sorter.sorter import Sorter

_MOST_INPUTS = 20_000


def inputs(config: Config) -> np.ndarray:
    """Every input, or where there are too many, a seeded sample."""
    if config.digits**config.length <= _MOST_INPUTS:
        return np.array(list(product(range(config.digits), repeat=config.length)))
    return np.random.default_rng(0).integers(config.digits, size=(_MOST_INPUTS, config.length))


def reproduce(
    out: Annotated[Path, typer.Option(help="A folder for the bundle and the table.")],
    seed: Annotated[int, typer.Option(help="For the training.")] = 0,
    preset: Annotated[str | None, typer.Option(help="The training's: default or mingpt.")] = None,
    length: Annotated[int | None, typer.Option(help="Digits in a sequence; by default 6.")] = None,
    digits: Annotated[int | None, typer.Option(help="How many different digits there are; by default 3.")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps; by default the preset's.")] = None,
    engine: AnyEngine = "auto",
) -> None:
    """Train the sorter, and score seen and held-out inputs apart."""
    import torch

    from reference.models.sorter.training import held_out

    outputs = model_outputs("sorter", out, ["results.md"])
    bundle = trained_bundle("sorter", out, seed=seed, preset=preset, length=length, digits=digits, steps=steps)
    sorter = open_model(Sorter, bundle, engine).announce()
    given = inputs(sorter.config)
    right = (sorter.sort_digits(given) == np.sort(given)).all(1)
    held = held_out(torch.tensor(given)).numpy()
    rows = [(name, part.sum(), right[part].sum()) for name, part in (("seen", ~held), ("held out", held))]
    print(table := markdown([("Inputs", "Count", "Sorted correctly"), *rows]))
    outputs.write("results.md", f"{table}\n".encode())


def speed(
    bundle: options.BundlePath = default_path("sorter"),
    engine: AnyEngine = "auto",
    seconds: Seconds = 2.0,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, max=1 << 16, help="Sequences in a call; by default 1, 64, 729 and 7290.")
    ] = None,
) -> None:
    """Time the sorter beside an eager loop. That has no cache, as minGPT generates."""
    import torch

    from reference import load_model

    sorter = open_model(Sorter, bundle, engine).announce()
    model = load_model(Bundle(bundle)).to(sorter.device)
    given = inputs(sorter.config)

    @torch.inference_mode()
    def eager(digits: np.ndarray) -> np.ndarray:
        tokens = torch.tensor(digits, device=sorter.device) + FIRST_DIGIT
        for _ in range(digits.shape[1]):
            tokens = torch.cat([tokens, model(tokens, None, tokens)[:, -1:].argmax(2)], 1)
        return tokens[:, digits.shape[1] :].cpu().numpy() - FIRST_DIGIT

    rows: list[tuple[object, ...]] = [("Batch", f"{sorter.engine}, ms", "Eager, ms", "Times faster")]
    for size in batch or (1, 64, 729, 7290):
        drawn = given[np.random.default_rng(0).integers(len(given), size=(max(1, 729 // size), size))]
        calls = {sort: partial(lambda f, x: f(next(x)), sort, cycle(drawn)) for sort in (sorter.sort_digits, eager)}
        ours, theirs = (1e3 * np.mean(times) for times in race(calls, seconds).values())
        rows.append((f"{size:,}", f"{ours:,.2f}", f"{theirs:,.2f}", f"{theirs / ours:.1f}"))
    print(markdown(rows))
