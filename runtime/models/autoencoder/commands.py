"""The autoencoder's command."""

import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from runtime import console, options
from runtime.arrays import to_pairs
from runtime.bundle import default_path

app = console.application()

_LINES_AT_ONCE = 1 << 16
_ENOUGH_FOR_A_MEAN = 100
_ANOTHER_SCALE_DB = 3


def _note_another_scale(values: np.ndarray, fitted_energy: float | None) -> None:
    """The receiver's scale is fixed, so samples in other units would be decided wrongly in silence."""
    if fitted_energy and len(values) >= _ENOUGH_FOR_A_MEAN:
        gain_db = 10 * np.log10(np.einsum("nd,nd->", values, values, dtype=np.float64) / len(values) / fitted_energy)
        if abs(gain_db) > _ANOTHER_SCALE_DB:
            console.note(
                f"Note: the samples' mean energy is {gain_db:+.1f} dB from what this receiver was fitted to. "
                "Scale them, or adapt it with: python -m reference adapt"
            )


@app.command()
def decode(
    data: Annotated[Path, typer.Option(help="A folder with rx_symbols.mat, or a .npz, .mat or .npy file.")],
    bundle: options.BundlePath = default_path("autoencoder"),
    engine: options.Engine = "auto",
    precision: options.EnginePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Print an autoencoder's message for each measured sample. With labels, also report the symbol error rate."""
    from runtime.models.autoencoder.measured import Measurement
    from runtime.models.autoencoder.model import Autoencoder

    model = Autoencoder.load(bundle, engine, precision=precision, threads=threads)
    measured = Measurement(data, model.config)
    sent = measured.samples(to_pairs(model.constellation), complete=False).messages if measured.labelled else None
    options.announced(model, f"{model.adaptation.receiver} receiver")
    _note_another_scale(measured.received, model.adaptation.energy)
    messages = model.receive(measured.received.view(np.complex64))
    lines = np.array([f"{message}\n" for message in range(model.config.messages)], object)
    for start in range(0, len(messages), _LINES_AT_ONCE):
        sys.stdout.write("".join(lines.take(messages[start : start + _LINES_AT_ONCE]).tolist()))
    if sent is not None:
        errors = int((messages != sent).sum())
        console.note(f"Symbol error rate {errors / len(sent):.4g}: {errors:,} of {len(sent):,}.")
