"""Scores of texts against their references, on words split at white space, for a whole batch at a time."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise, repeat
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist
from sacrebleu.metrics import BLEU

from runtime.errors import InputError

ORDERS = (1, 2, 3, 4)


class Vocabulary(NamedTuple):
    """Sentences as numbered words: all `ids`, one sentence after another, and how many each has."""

    ids: np.ndarray
    counts: np.ndarray

    def lists(self) -> list[list[int]]:
        flat = self.ids.tolist()
        return [flat[start:stop] for start, stop in pairwise([0, *np.cumsum(self.counts).tolist()])]

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """For each word, its sentence, and how many words are left in it, itself included."""
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        return owners, np.cumsum(self.counts)[owners] - np.arange(len(owners))


class Lexicon:
    """Numbers the words of some references. All other words share one number, which matches none of them."""

    def __init__(self, references: Sequence[str]) -> None:
        self._ids = {word: i for i, word in enumerate(dict.fromkeys(" ".join(references).split()))}

    def words(self, texts: Sequence[str]) -> Vocabulary:
        split = list(map(str.split, texts))
        ids = np.fromiter(map(self._ids.get, chain.from_iterable(split), repeat(len(self._ids))), np.int64)
        return Vocabulary(ids, np.fromiter(map(len, split), np.int64))


class References:
    """References with their n-grams indexed, to score many sets of hypotheses against.

    An n-gram's key holds its last word and the place of its first n - 1 words in the index of that order.
    The place of no words at all is the sentence's number, so n-grams match within a sentence only.
    """

    def __init__(self, words: Vocabulary) -> None:
        self.counts, self._lists = words.counts, words.lists()
        self._index: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        owners, left = words.positions()
        starts, places = np.arange(len(owners)), owners
        for n in ORDERS:
            room = left[starts] >= n
            starts, keys = starts[room], places[room] << 32 | words.ids[starts[room] + n - 1]
            distinct, first, places, counts = np.unique(keys, True, True, True)
            # One key above all others gives every search a place to land.
            self._index.append((np.append(distinct, np.iinfo(np.int64).max), counts, owners[starts[first]]))

    def _matches(self, words: Vocabulary) -> np.ndarray:
        """`[orders, sentences]`: each hypothesis's n-grams, counted at most as often as its reference has them."""
        places, left = words.positions()
        starts = np.arange(len(places))
        matches = []
        for n, (distinct, counts, owners) in zip(ORDERS, self._index, strict=True):
            room = left[starts] >= n
            starts, keys = starts[room], places[room] << 32 | words.ids[starts[room] + n - 1]
            places = np.searchsorted(distinct, keys)
            found = distinct[places] == keys
            starts = starts[found]
            places = places[found]
            clipped = np.minimum(np.bincount(places, minlength=len(counts)), counts)
            matches.append(np.bincount(owners, clipped, len(self.counts)))
        return np.array(matches, np.float64)

    def score(self, hypotheses: Vocabulary, swapped: bool = False) -> dict[str, np.ndarray]:
        """Each sentence's scores and counts. `swapped` exchanges the two sides in sentence BLEU.

        Returns:
            `bleu1` to `bleu4`: nltk's `sentence_bleu` with equal weights up to that order, and no smoothing.
            `bleu2_only` to `bleu4_only`: the same with all weight on that order.
            `exact`: 1 where all words are right. `errors`: the words to insert, delete or replace.
            `words`: the reference's. `matches1` to `matches4` and `grams1` to `grams4`: for `corpus_bleu`.
        """
        if len(hypotheses.counts) != len(self.counts):
            raise InputError(f"There are {len(hypotheses.counts):,} hypotheses for {len(self.counts):,} references.")
        matches = self._matches(hypotheses)
        orders = np.array(ORDERS)[:, None]
        length, wanted = (self.counts, hypotheses.counts) if swapped else (hypotheses.counts, self.counts)
        precisions = matches / np.maximum(length - orders + 1, 1)
        brevity = np.exp(np.minimum(1 - wanted / np.maximum(length, 1), 0))
        bleu = brevity * np.cumprod(precisions, axis=0) ** (1 / orders)
        errors = cpdist(self._lists, hypotheses.lists(), scorer=Levenshtein.distance).astype(np.int64)
        return {
            **{f"bleu{n}": bleu[n - 1] for n in ORDERS},
            **{f"bleu{n}_only": brevity * precisions[n - 1] for n in ORDERS[1:]},
            "exact": errors == 0,
            "errors": errors,
            "words": self.counts,
            **{f"matches{n}": matches[n - 1] for n in ORDERS},
            **{f"grams{n}": np.maximum(hypotheses.counts - n + 1, 0) for n in ORDERS},
        }


def score_texts(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, np.ndarray]:
    """`References.score` for strings."""
    lexicon = Lexicon(references)
    return References(lexicon.words(references)).score(lexicon.words(hypotheses))


def corpus_bleu(scores: Mapping[str, np.ndarray] | Mapping[str, float]) -> float:
    """sacrebleu's score with `tokenize="none"`, from 0 to 1, for sentences' scores or for their sums."""
    matches, grams = ([np.sum(scores[f"{kind}{n}"]).item() for n in ORDERS] for kind in ("matches", "grams"))
    # Sums may be means over repeats. sacrebleu wants whole lengths, and uses only their ratio.
    found, wanted = (round(length * 2**40) for length in (grams[0], np.sum(scores["words"]).item()))
    return min(BLEU.compute_bleu(matches, grams, found, wanted, smooth_method="exp").score / 100, 1.0)
