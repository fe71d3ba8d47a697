"""The columns of a DeepSC sweep."""

import math
from typing import Any

from bench.metrics.metric import Metric, Totals, ratio
from bench.metrics.text import ORDERS, corpus_bleu


def _mean(name: str, label: str, **options: Any) -> Metric:
    return Metric(name, label, ratio(name, "scored"), **options)


def _decibels(value: float) -> float:
    return 10 * math.log10(value) if value > 0 else math.nan


_energy = ratio("energy", "token_symbols")


def _papr_db(totals: Totals) -> float:
    return _decibels(totals["peak"]) - _decibels(_energy(totals))


def text_metrics(similarity: str | None, public: bool) -> list[Metric]:
    metrics = [
        *(_mean(f"bleu{n}", f"Mean sentence BLEU-{n}", scale="linear", printed=n in (1, 4)) for n in ORDERS),
        Metric("corpus_bleu", "Corpus BLEU", corpus_bleu, scale="linear"),
        Metric("wer", "Word error rate", ratio("errors", "words"), "positive", "linear", printed=True),
        _mean("exact", "Share of exact sentences", scale="linear", printed=True),
    ]
    if similarity:
        label = f"Similarity ({similarity.rstrip('/').rpartition('/')[2]})"
        metrics += [
            _mean("similarity", label, interval="real", scale="linear", beside="similarity_shuffled", printed=True),
            _mean("similarity_shuffled", "shuffled pairs", interval="real", printed=True),
        ]
    metrics += [
        *(_mean(f"bleu{n}_only", f"BLEU on {n}-grams alone") for n in ORDERS[1:]),
        Metric("sentences", "Sentences", lambda totals: totals["scored"], None),
        Metric("symbols_per_word", "Symbols a word", ratio("symbols", "words"), None, printed=True),
        Metric("energy", "Mean energy of a symbol", _energy, None),
        Metric("papr_db", "Peak-to-average power of all symbols", _papr_db, None, printed=True),
        Metric("frame_papr_db", "Mean peak-to-average power of a frame", ratio("frame_papr_db", "frames"), None),
    ]
    if public:
        label = "Es/N0 on the tokens"
        metrics.append(Metric("true_snr_db", label, lambda t: _decibels(_energy(t)) + t["snr_db"], None, printed=True))
    return metrics
