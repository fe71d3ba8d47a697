"""The options that the models' commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from runtime import console
from runtime.architecture import MAX_BEAM, Precision
from runtime.corpus import read_lines
from runtime.errors import InputError
from runtime.model import Model

Texts = Annotated[
    list[str] | None, typer.Argument(help="Each text in quotes. With none and no --file, standard input.")
]
TextFile = Annotated[Path | None, typer.Option(help="A UTF-8 file, plain or .gz, with one text a line.")]
BundlePath = Annotated[Path, typer.Option(help="The model's folder, as python -m export wrote it.")]
Engine = Annotated[str, typer.Option(help="fused, trt or onnx-cuda on a GPU, onnx on a CPU; auto takes the fastest.")]
EnginePrecision = Annotated[Precision | None, typer.Option(help="By default the engine's own. Export adds others.")]
Threads = Annotated[int | None, typer.Option(help="CPU cores to use; by default all.")]
Beam = Annotated[int, typer.Option(help=f"Beam width, up to {MAX_BEAM}; 1 is greedy.")]
LengthPenalty = Annotated[float, typer.Option(help="From 0 to 10. Above 0, beams favour longer texts.")]


def text_batches(texts: list[str] | None, file: Path | None) -> Iterable[Iterable[str]]:
    """All lines as one batch, or where they are being typed, each as a batch of its own."""
    if texts and file:
        raise InputError("Give either texts or --file, not both.")
    lines = texts or read_lines(None if file == Path("-") else file)
    return ([line] for line in lines) if not texts and not file and sys.stdin.isatty() else [lines]


def announced[Loaded: Model[Any]](model: Loaded, *details: object) -> Loaded:
    """Say which engine `model` runs on, and why no faster one."""
    console.note(", ".join(map(str, [f"Engine {model.engine} ({model.precision})", *details])) + ".")
    for reason in model.passed_over:
        console.note(reason)
    return model
