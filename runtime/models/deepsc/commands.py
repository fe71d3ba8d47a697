"""DeepSC's commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runtime import console
from runtime.architecture import Precision
from runtime.bundle import default_path
from runtime.channels import Equalizer, named_channel
from runtime.corpus import read_lines
from runtime.errors import InputError
from runtime.link import Link
from runtime.search import Search

app = console.application()


@app.command()
def send(
    text: Annotated[list[str] | None, typer.Argument(help="With no text and no file, standard input.")] = None,
    file: Annotated[Path | None, typer.Option(help="A UTF-8 file with one text a line.")] = None,
    channel: Annotated[str, typer.Option(help="awgn, rayleigh, rician or none.")] = "awgn",
    snr: Annotated[float, typer.Option(help="Es/N0 in dB.")] = 12.0,
    equalizer: Annotated[Equalizer, typer.Option(help="Zero-forcing or MMSE.")] = "zf",
    seed: Annotated[int | None, typer.Option(help="By default one is drawn and reported.")] = None,
    beam: Annotated[int, typer.Option(help="Beam width; 1 is greedy.")] = 1,
    length_penalty: Annotated[float, typer.Option(help="Above 0, beams favour longer texts.")] = 0.0,
    bundle: Path = default_path("deepsc"),
    engine: Annotated[str, typer.Option(help="auto, fused, trt, onnx-cuda or onnx.")] = "auto",
    precision: Precision | None = None,
    threads: Annotated[int | None, typer.Option(help="CPU cores to use; by default all.")] = None,
) -> None:
    """Send texts over a noisy channel, and print one received line for each."""
    if text and file:
        raise InputError("Give either texts or --file, not both.")
    medium, search = named_channel(channel, snr, seed, equalizer), Search(beam, length_penalty)
    link = Link.load(bundle, engine, precision=precision, threads=threads)
    console.note(f"Engine {link.engine} ({link.precision}), {medium or 'no channel'}, frame lengths known.")
    for reason in link.passed_over:
        console.note(reason)
    lines = text or read_lines(None if file == Path("-") else file)
    typed = not text and not file and sys.stdin.isatty()
    for texts in ([line] for line in lines) if typed else [lines]:
        for received in link.stream(texts, medium, search.beam, search.length_penalty):
            print(console.printable(received))
