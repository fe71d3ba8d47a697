"""`reproduce translator` and `speed translator`."""

from pathlib import Path
from typing import Annotated

import typer

from bench.race import Seconds
from runtime import options
from runtime.architecture import Precision
from runtime.bundle import default_path


def reproduce(
    data: Annotated[Path, typer.Option(help="A folder with train, val and test files, as Multi30k has.")],
    out: Annotated[Path, typer.Option(help="A folder for the bundle, the translations and the table.")],
    source: str = "de",
    target: str = "en",
    preset: str | None = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of training settings.")] = None,
    steps: int | None = None,
    seed: int = 0,
    engine: options.Engine = "auto",
) -> None:
    """Train the translator, choose its search on the validation set, and score each test set."""
    from bench.models.translator.quality import reproduce_table

    settings = {"preset": preset, "config": config, "steps": steps, "seed": seed}
    print(reproduce_table(data, out, source, target, engine, settings))


def speed(
    data: Annotated[Path, typer.Option(help="A text file in the source language.")],
    bundle: Path = default_path("translator"),
    engine: options.Engine = "auto",
    precision: Precision | None = None,
    seconds: Seconds = 2.0,
) -> None:
    """Time the translator beside CTranslate2 on a CPU, or compiled PyTorch on a GPU, and compare their output."""
    from bench.models.translator.speed import speed_table

    print(speed_table(bundle, data, engine, precision, seconds))
