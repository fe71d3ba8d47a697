import warnings

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from nltk import edit_distance
from nltk.translate.bleu_score import sentence_bleu

from bench.metrics.text import Lexicon, References, corpus_bleu, score_texts
from runtime import InputError

# Few words, so that n-grams match and repeat, and every kind of white space.
texts = st.lists(st.sampled_from(["a ", "b ", "a\t", "A ", "c\u00a0", "é.\n", " "]), max_size=14).map("".join)
pairs = st.lists(st.tuples(texts, texts), min_size=1, max_size=8)
WEIGHTS = {f"bleu{n}": (1 / n,) * n for n in (1, 2, 3, 4)} | {f"bleu{n}_only": (0,) * (n - 1) + (1,) for n in (2, 3, 4)}


@given(pairs, st.booleans())
def test_sentence_bleu_equals_nltk(pairs, swapped):
    references, hypotheses = zip(*pairs, strict=True)
    lexicon = Lexicon(references)
    scores = References(lexicon.words(references)).score(lexicon.words(hypotheses), swapped)
    sides = [(b.split(), a.split()) if swapped else (a.split(), b.split()) for a, b in pairs]
    with warnings.catch_warnings(action="ignore"):
        for name, weights in WEIGHTS.items():
            assert scores[name] == pytest.approx([sentence_bleu([a], b, weights) for a, b in sides], abs=1e-12)


@given(pairs)
def test_corpus_bleu_equals_sacrebleu(pairs):
    references, hypotheses = zip(*pairs, strict=True)
    expected = sacrebleu.corpus_bleu(hypotheses, [references], tokenize="none").score / 100
    assert corpus_bleu(score_texts(references, hypotheses)) == pytest.approx(expected, abs=1e-12)


@given(pairs)
def test_word_errors_are_the_edit_distance(pairs):
    scores = score_texts(*zip(*pairs, strict=True))
    assert scores["errors"].tolist() == [edit_distance(a.split(), b.split()) for a, b in pairs]
    assert scores["exact"].tolist() == [a.split() == b.split() for a, b in pairs]


def test_a_long_text_is_scored():
    words = list(map(str, np.random.default_rng(0).integers(0, 5000, 20_000)))
    scores = score_texts([" ".join(words)], [" ".join(words[:7000] + words[7100:])])
    assert scores["errors"].tolist() == [100]
    assert scores["bleu1"] == pytest.approx(np.exp(1 - 20_000 / 19_900))


def test_unequal_counts_are_refused():
    with pytest.raises(InputError, match="1 hypotheses for 2 references"):
        score_texts(["a", "b"], ["a"])
