"""The options that the models' commands share."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from runtime.bundle.config import MAX_BEAM, Precision
from runtime.decoding.search import Search
from runtime.engines.registry import engine_choices
from runtime.errors import InputError
from runtime.text.chunking import Feed
from runtime.text.lines import read_bursts

Texts = Annotated[
    list[str] | None, typer.Argument(help="Each text in quotes. With none and no --file, standard input.")
]
TextFile = Annotated[Path | None, typer.Option(help="A UTF-8 file, plain or .gz, with one text a line.")]
BundlePath = Annotated[Path, typer.Option(help="The model's folder, as python -m export wrote it.")]
EngineName = Annotated[str, typer.Option(help=f"{engine_choices()}; auto takes the fastest.")]
EnginePrecision = Annotated[Precision | None, typer.Option(help="By default the engine's own. Export adds others.")]
Threads = Annotated[int | None, typer.Option(help="CPU cores to use; by default all that the process may.")]
Beam = Annotated[int, typer.Option(help=f"Beam width, up to {MAX_BEAM}; 1 is greedy.")]
LengthPenalty = Annotated[float, typer.Option(help="From 0 to 10. Above 0, beams favour longer texts.")]


def given_texts(texts: list[str] | None, file: Path | None) -> Iterable[str]:
    """The texts on the command line, or else the lines of `file` or standard input as they come."""
    if texts and file:
        raise InputError("Give either texts or --file, not both.")
    return texts or Feed(_flushing(read_bursts(None if file == Path("-") else file)))


def _flushing(bursts: Iterable[Iterable[str]]) -> Iterator[Iterable[str]]:
    """The writer may wait for the answers to one burst before it sends the next."""
    for burst in bursts:
        yield burst
        sys.stdout.flush()


def given_search(beam: int, length_penalty: float, default: Search) -> Search:
    if beam == 1 and length_penalty not in (0, default.length_penalty):
        raise InputError("--length-penalty has no effect on greedy search. Add --beam, or leave it out.")
    return Search(beam, length_penalty)
