"""The sorter's command."""

from runtime.bundle.manifest import default_path
from runtime.cli import options, program
from runtime.models.sorter.sorter import Sorter

app = program.application()


@app.command()
def sort(
    text: options.Texts = None,
    file: options.TextFile = None,
    bundle: options.BundlePath = default_path("sorter"),
    engine: options.EngineName = "auto",
    precision: options.EnginePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Sort lines of digits that are separated by spaces.

    A line, such as "2 1 0 0 2 1", holds as many digits as the model was trained on.
    """
    lines = options.given_texts(text, file)
    sorter = Sorter.load(bundle, engine, precision=precision, threads=threads).announce()
    for line in sorter.stream(lines):
        print(line)
