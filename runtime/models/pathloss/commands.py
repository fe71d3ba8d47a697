"""The path-loss model's command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runtime import console, options
from runtime.architecture import Precision
from runtime.bundle import default_path
from runtime.models.pathloss.files import read_rays
from runtime.models.pathloss.model import PathLoss

app = console.application()


@app.command()
def predict(
    file: Annotated[Path | None, typer.Option(help="A .npz, .mat or CSV of rays; by default standard input.")] = None,
    risk: Annotated[bool, typer.Option(help="The flag takes most of the time.")] = True,
    bundle: Path = default_path("pathloss"),
    engine: options.Engine = "auto",
    precision: Precision | None = None,
    threads: options.Threads = None,
) -> None:
    """Print a line for each user: the path loss in dB, a tab, and the risk flag (1 or 0)."""
    model = PathLoss.load(bundle, engine, precision=precision, threads=threads)
    options.announced(model, *(["trained on synthetic rays"] if model.config.synthetic else []))
    rays = read_rays(None if file == Path("-") else file, targets=False)
    if not len(rays):
        console.note("The file holds no users.")
    columns = [model.predict(rays), *([model.risk(rays).flagged] if risk else [])]
    line = "{:.2f}\t{:d}\n" if risk else "{:.2f}\n"
    sys.stdout.writelines(map(line.format, *(column.tolist() for column in columns)))
