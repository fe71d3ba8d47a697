"""`reproduce translator` and `speed translator`."""

from pathlib import Path
from typing import Annotated

import typer

from bench.engines import AnyEngine
from bench.speed.race import Seconds
from runtime.bundle.manifest import default_path
from runtime.cli import options


def reproduce(
    data: Annotated[Path, typer.Option(help="A folder with train, val and test files, as Multi30k has.")],
    out: Annotated[Path, typer.Option(help="A folder for the bundle, the translations and the table.")],
    source: Annotated[str | None, typer.Option(help="The source language's file ending; by default de.")] = None,
    target: Annotated[str | None, typer.Option(help="The target language's file ending; by default en.")] = None,
    preset: Annotated[str | None, typer.Option(help="The training's: default or classic.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of training settings.")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps; by default the preset's.")] = None,
    seed: Annotated[int | None, typer.Option(help="For the training; by default 0.")] = None,
    engine: AnyEngine = "auto",
) -> None:
    """Train the translator, and score each test set. Its search is chosen on the validation set."""
    from bench.models.translator.quality import reproduce_table
    from reference.training.settings import choose_settings

    flags = {"data": data, "source": source, "target": target}
    given = {name: value for name, value in flags.items() if value is not None}
    chosen = choose_settings("translator", preset, config, given)
    settings = {"preset": preset, "config": config, "steps": steps, "seed": seed}
    print(reproduce_table(data, out, chosen.source, chosen.target, engine, settings))


def speed(
    data: Annotated[Path, typer.Option(help="A text file in the source language.")],
    bundle: options.BundlePath = default_path("translator"),
    engine: AnyEngine = "auto",
    precision: options.EnginePrecision = None,
    seconds: Seconds = 2.0,
) -> None:
    """Time the translator beside its peer.

    On a CPU that is CTranslate2 (the peers extra), whose output is compared too. On a GPU it is compiled PyTorch.
    """
    from bench.models.translator.speed import speed_table

    print(speed_table(bundle, data, engine, precision, seconds))
