"""The autoencoder's command."""

import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from runtime import console, options
from runtime.architecture import Precision
from runtime.arrays import to_pairs
from runtime.bundle import default_path

app = console.application()

_LINES_AT_ONCE = 1 << 16


@app.command()
def decode(
    data: Annotated[Path, typer.Option(help="A folder with rx_symbols.mat, or a .npz, .mat or .npy file.")],
    bundle: Path = default_path("autoencoder"),
    engine: options.Engine = "auto",
    precision: Precision | None = None,
    threads: options.Threads = None,
) -> None:
    """Print an autoencoder's message for each measured sample. With labels, also report the symbol error rate."""
    from runtime.models.autoencoder.measured import Measurement
    from runtime.models.autoencoder.model import Autoencoder

    model = Autoencoder.load(bundle, engine, precision=precision, threads=threads)
    measured = Measurement(data, model.config)
    sent = measured.samples(to_pairs(model.constellation), complete=False).messages if measured.labelled else None
    options.announced(model, f"{model.adaptation.receiver} receiver")
    messages = model.receive(measured.received.view(np.complex64))
    lines = np.array([f"{message}\n" for message in range(model.config.messages)], object)
    for start in range(0, len(messages), _LINES_AT_ONCE):
        sys.stdout.write("".join(lines.take(messages[start : start + _LINES_AT_ONCE]).tolist()))
    if sent is not None:
        errors = int((messages != sent).sum())
        console.note(f"Symbol error rate {errors / len(sent):.4g}: {errors:,} of {len(sent):,}.")
