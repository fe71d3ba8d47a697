"""The path-loss model's command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runtime import console
from runtime.bundle.manifest import default_path
from runtime.cli import options, program
from runtime.models.pathloss.files import read_rays
from runtime.models.pathloss.model import PathLoss

app = program.application()


@app.command()
def predict(
    file: Annotated[Path | None, typer.Option(help="A .npz, .mat or CSV of rays; by default standard input.")] = None,
    risk: Annotated[
        bool, typer.Option(help="Flag users unlike those trained on, which takes most of the time.")
    ] = True,
    bundle: options.BundlePath = default_path("pathloss"),
    engine: options.EngineName = "auto",
    precision: options.EnginePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Predict path loss from rays.

    Prints a line for each user: the loss in dB, a tab, and the risk flag (1 or 0). A CSV has a row for each ray, and
    the columns user_id, delay_ns, aod_deg, aoa_deg, zod_deg and zoa_deg.
    """
    model = PathLoss.load(bundle, engine, precision=precision, threads=threads)
    rays = read_rays(None if file == Path("-") else file, targets=False)
    origin = ["trained on synthetic rays"] if model.config.synthetic else []
    model.announce(*origin, f"{len(rays):,} users", f"{rays.counts.sum():,} rays")
    if not len(rays):
        console.note("The file holds no users.")
    loss_db = model.predict(rays)
    columns = [loss_db, model.risk(rays, loss_db).flagged] if risk else [loss_db]
    line = "{:.2f}\t{:d}\n" if risk else "{:.2f}\n"
    sys.stdout.writelines(map(line.format, *(column.tolist() for column in columns)))
