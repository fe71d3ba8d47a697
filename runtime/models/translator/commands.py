"""The translator's command."""

from runtime import console
from runtime.bundle.manifest import default_path
from runtime.cli import options, program
from runtime.models.translator.translator import DEFAULT_SEARCH, Translator

app = program.application()


@app.command()
def translate(
    text: options.Texts = None,
    file: options.TextFile = None,
    beam: options.Beam = DEFAULT_SEARCH.beam,
    length_penalty: options.LengthPenalty = DEFAULT_SEARCH.length_penalty,
    bundle: options.BundlePath = default_path("translator"),
    engine: options.EngineName = "auto",
    precision: options.EnginePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Translate texts, and print one line for each."""
    texts = options.given_texts(text, file)
    search = options.given_search(beam, length_penalty, DEFAULT_SEARCH)
    translator = Translator.load(bundle, engine, precision=precision, threads=threads).announce()
    for translation in translator.stream(texts, search.beam, search.length_penalty):
        print(console.printable(translation))
