"""The translator's BLEU, beside the published figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sacrebleu import BLEU

from bench.engines import open_model
from bench.speed.race import markdown
from bench.trained import model_outputs, trained_bundle
from reference.models.translator import corpus
from runtime import console
from runtime.decoding.search import Search
from runtime.errors import InputError
from runtime.models.translator.translator import Translator

_GREEDY = Search()
_SEARCHES = (_GREEDY, Search(4, 0.6), Search(4, 1.0), Search(8, 1.0))
# Self-reported for 3 + 3 layers of width 256 with greedy search, on lower-cased tokens.
_PUBLISHED = {"test_2016_flickr.de": 36.5}


def _named(search: Search) -> str:
    return "greedy" if search.beam == 1 else f"beam {search.beam}, length penalty {search.length_penalty:g}"


def _translated(file: Path) -> str:
    return f"{file.name.removesuffix('.gz')}.translated"


def reproduce_table(data: Path, out: Path, source: str, target: str, engine: str, settings: Mapping[str, Any]) -> str:
    """The test sets are translated only after every choice is made."""
    held, tests = (corpus.find_pairs(data, source, target, kind) for kind in (corpus.VALIDATION, corpus.TEST))
    if not (data.is_dir() and held and tests):
        raise InputError(f"{data} must be a folder with train, val and test files that end in .{source} and .{target}.")
    validation = corpus.read_pairs(held)
    tested = {pair[0]: corpus.read_pairs([pair]) for pair in tests}
    if not validation or not all(tested.values()):
        raise InputError(f"A validation or test file in {data} is empty.")
    outputs = model_outputs("translator", out, ["results.md", *map(_translated, tested)])
    bundle = trained_bundle("translator", out, data=data, source=source, target=target, **settings)
    translator = open_model(Translator, bundle, engine).announce()
    metric = BLEU(lowercase=True)

    def scored(pairs: list[tuple[str, str]], search: Search) -> tuple[float, list[str]]:
        sources, references = zip(*pairs, strict=True)
        found = translator.translate(sources, search.beam, search.length_penalty)
        return metric.corpus_score(found, [references]).score, found

    scores = {search: scored(validation, search)[0] for search in _SEARCHES}
    chosen = max(scores, key=scores.__getitem__)
    rows: list[tuple[object, ...]] = [("Set", "Search", "BLEU", "Published")]
    rows += [("validation", _named(search), f"{score:.1f}", "") for search, score in scores.items()]
    for file, pairs in tested.items():
        name = file.name.removesuffix(".gz")
        for search in dict.fromkeys((_GREEDY, chosen)):
            score, found = scored(pairs, search)
            published = _PUBLISHED.get(name, "") if search == _GREEDY and target == "en" else ""
            rows.append((console.printable(name), _named(search), f"{score:.1f}", published))
        outputs.write(_translated(file), "".join(f"{console.printable(line)}\n" for line in found).encode())
    table = f"{markdown(rows)}\n\nsacreBLEU signature: {metric.get_signature()}"
    outputs.write("results.md", f"{table}\n".encode())
    return table
