"""The autoencoder's command."""

import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from runtime import console
from runtime.arrays import to_pairs
from runtime.bundle.manifest import default_path
from runtime.cli import options, program

app = program.application()

_LINES_AT_ONCE = 1 << 16
_ENOUGH_FOR_A_SCALE = 8


def _note_another_scale(gain_db: float) -> None:
    """The receiver's scale is fixed, so samples in other units would be decided wrongly in silence."""
    if gain_db:
        console.note(
            f"Note: the samples' energy is {gain_db:+.1f} dB from what this receiver was fitted to, so the messages "
            f"are doubtful. Multiply the samples by {10 ** (-gain_db / 20):.3g}, or adapt the receiver with: "
            "python -m reference adapt"
        )


def _note_errors(messages: np.ndarray, sent: np.ndarray) -> None:
    errors = int((messages != sent).sum())
    console.note(f"Symbol error rate {errors / len(sent):.4g}: {errors:,} of {len(sent):,}.")
    if sent.min() > 0 and (messages + 1 == sent).mean() > 0.5:
        console.note("Note: most labels are one above the message. If they count from 1, subtract 1.")


@app.command()
def decode(
    data: Annotated[Path, typer.Option(help="A folder with rx_symbols.mat, or a .npz, .mat or .npy file.")],
    bundle: options.BundlePath = default_path("autoencoder"),
    engine: options.EngineName = "auto",
    precision: options.EnginePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Print an autoencoder's message for each measured sample. With labels, also report the symbol error rate."""
    from runtime.models.autoencoder.measured import Measurement
    from runtime.models.autoencoder.model import Autoencoder

    model = Autoencoder.load(bundle, engine, precision=precision, threads=threads)
    measured = Measurement(data, model.config)
    sent = measured.samples(to_pairs(model.constellation), complete=False).messages if measured.labelled else None
    symbols = measured.received.view(np.complex64)
    caveat = ["too few samples to be sure of their scale"] if len(symbols) < _ENOUGH_FOR_A_SCALE else []
    model.announce(f"{model.adaptation.receiver} receiver", *caveat)
    _note_another_scale(model.stray_gain_db(symbols))
    messages = model.receive(symbols)
    lines = np.array([f"{message}\n" for message in range(model.config.messages)], object)
    for start in range(0, len(messages), _LINES_AT_ONCE):
        sys.stdout.write("".join(lines.take(messages[start : start + _LINES_AT_ONCE]).tolist()))
    if sent is not None:
        _note_errors(messages, sent)
