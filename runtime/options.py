"""The options that the models' commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from runtime import console
from runtime.corpus import read_lines
from runtime.errors import InputError
from runtime.model import Model

Texts = Annotated[list[str] | None, typer.Argument(help="With no text and no file, standard input.")]
TextFile = Annotated[Path | None, typer.Option(help="A UTF-8 file with one text a line.")]
Engine = Annotated[str, typer.Option(help="auto, fused, trt, onnx-cuda or onnx.")]
Threads = Annotated[int | None, typer.Option(help="CPU cores to use; by default all.")]
Beam = Annotated[int, typer.Option(help="Beam width; 1 is greedy.")]
LengthPenalty = Annotated[float, typer.Option(help="Above 0, beams favour longer texts.")]

Loaded = TypeVar("Loaded", bound=Model[Any])


def text_batches(texts: list[str] | None, file: Path | None) -> Iterable[Iterable[str]]:
    """All lines as one batch, or where they are being typed, each as a batch of its own."""
    if texts and file:
        raise InputError("Give either texts or --file, not both.")
    lines = texts or read_lines(None if file == Path("-") else file)
    return ([line] for line in lines) if not texts and not file and sys.stdin.isatty() else [lines]


def announced(model: Loaded, *details: object) -> Loaded:
    """Say which engine `model` runs on, and why no faster one."""
    console.note(", ".join(map(str, [f"Engine {model.engine} ({model.precision})", *details])) + ".")
    for reason in model.passed_over:
        console.note(reason)
    return model
