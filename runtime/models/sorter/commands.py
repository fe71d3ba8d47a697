"""The sorter's command."""

from pathlib import Path

from runtime import console, options
from runtime.architecture import Precision
from runtime.bundle import default_path
from runtime.models.sorter.sorter import Sorter

app = console.application()


@app.command()
def sort(
    text: options.Texts = None,
    file: options.TextFile = None,
    bundle: Path = default_path("sorter"),
    engine: options.Engine = "auto",
    precision: Precision | None = None,
    threads: options.Threads = None,
) -> None:
    """Sort lines of digits that are separated by spaces."""
    batches = options.text_batches(text, file)
    sorter = options.announced(Sorter.load(bundle, engine, precision=precision, threads=threads))
    for lines in batches:
        for line in sorter.stream(lines):
            print(line)
