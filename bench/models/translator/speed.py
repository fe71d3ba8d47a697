"""The translator beside its peers, from strings to strings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

from bench.engines import open_model
from bench.parity import enough_identical
from bench.speed.race import markdown, race
from bench.speed.systems import Case, Spec, open_system
from runtime import console
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.errors import InputError, ParityError
from runtime.models.translator.translator import DEFAULT_SEARCH, Translator
from runtime.text.corpus import MAX_CORPUS_BYTES, limited
from runtime.text.lines import read_lines
from runtime.text.tokens import PAD

Translate = Callable[[list[str]], object]

_BATCHES = (1, 32, 1000)


class CTranslate2Translator:
    """The same weights and tokenizer. It tries each way of dividing the cores, and stops at EOS."""

    def __init__(self, bundle: Path, ours: Translator) -> None:
        self._peer = open_system(bundle, Spec("ctranslate2", ours.precision))
        self._ours, self._tokenizer = ours, Bundle(bundle).tokenizer()

    def variants(self, beam: int, batch: int) -> Sequence[Translate]:
        search = {"min_decoding_length": 0, "length_penalty": DEFAULT_SEARCH.length_penalty}
        variants = self._peer.variants(Case(beam=beam), batch, self._ours.config.steps)
        return [partial(self._translate, partial(variant, **search)) for variant in variants]

    def agreement(self, texts: list[str]) -> str:
        """How many greedy translations are equal. Too few are refused, since a ratio to other work means nothing."""
        theirs = np.array(self.variants(1, len(texts))[0](texts), object)
        same = np.array(self._ours.translate(texts, beam=1), object) == theirs
        count = f"Greedy translations that equal CTranslate2's: {same.sum():,} of {len(same):,}."
        if not enough_identical(self._ours.precision, same):
            raise ParityError(f"{count} That is too few to compare their speeds.")
        return count

    def _translate(self, variant: Callable, texts: list[str]) -> list[str]:
        tokens, index = self._ours.tokenize(texts)
        found = [result.hypotheses[0] for result in variant(self._peer.prepare(tokens))]  # type: ignore[attr-defined]
        ids = np.array([int(token) for own in found for token in own], np.int32)
        return self._tokenizer.decode(ids, np.bincount(index, list(map(len, found))).astype(int))


class CompiledTranslator:
    """It is charged for no tokenizing, no host copy, and only the mean sentence's steps."""

    def __init__(self, bundle: Path, ours: Translator, lines: list[str]) -> None:
        self._peer = open_system(bundle, Spec("compiled"))
        self._tokens = ours.tokenize(lines[:1000])[0]
        self._steps = round(float((ours.tokenize(ours.translate(lines[:1000]))[0] != PAD).sum(1).mean())) - 1

    def variants(self, beam: int, batch: int) -> Sequence[Translate]:
        tokens = self._tokens[np.arange(batch) % len(self._tokens)]
        variants = self._peer.variants(Case("none", beam=beam), batch, self._steps)
        return [partial(lambda variant, _: variant(tokens), variant) for variant in variants]


def _on_batches(translate: Translate, lines: list[str], batch: int) -> Callable[[], object]:
    texts: Iterator[str] = cycle(lines)
    return lambda: translate(list(islice(texts, batch)))


def speed_table(bundle: Path, data: Path, engine: str, precision: Precision | None, seconds: float) -> str:
    if not (lines := [line for line in limited(read_lines(data), data, MAX_CORPUS_BYTES) if line.strip()]):
        raise InputError(f"{data} holds no text.")
    ours = open_model(Translator, bundle, engine, precision).announce()
    on_cpu = ours.device == "cpu"
    peer = CTranslate2Translator(bundle, ours) if on_cpu else CompiledTranslator(bundle, ours, lines)
    agreement = peer.agreement(lines[:1000]) if isinstance(peer, CTranslate2Translator) else ""
    names = f"{ours.engine} {ours.precision}", "CTranslate2" if on_cpu else "compiled PyTorch"
    rows: list[tuple[object, ...]] = [("Beam", "Batch", *(f"{name}, texts/s" for name in names), "Times faster")]
    for beam, batch in product((1, DEFAULT_SEARCH.beam), _BATCHES):
        console.note(f"Timing beam {beam}, batch {batch:,}.")
        variants: list[Translate] = [partial(ours.translate, beam=beam), *peer.variants(beam, batch)]
        times = race({variant: _on_batches(variant, lines, batch) for variant in variants}, seconds)
        own, *others = (batch / np.mean(each) for each in times.values())
        rows.append((beam, f"{batch:,}", f"{own:,.0f}", f"{max(others):,.0f}", f"{own / max(others):.2f}"))
    return f"{markdown(rows)}\n\n{agreement}".rstrip()
