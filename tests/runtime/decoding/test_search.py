import math
import zlib
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runtime import InputError
from runtime.arrays import like, to_numpy
from runtime.decoding import search
from runtime.decoding.beam import beam_search, unbeatable
from runtime.decoding.greedy import greedy_search
from runtime.decoding.speculative import speculative_search
from runtime.text.tokens import BOS, EOS


def next_word(seed, prefix, words):
    """Log-probabilities that depend on the whole prefix."""
    logits = np.random.default_rng([seed, zlib.crc32(bytes(map(int, prefix)))]).normal(0, 2, words)
    return (logits - np.logaddexp.reduce(logits)).astype(np.float32)


class TableDecoder(search.Decoder):
    """Sees a prefix only through its cache, as a real decoder does."""

    def __init__(self, seeds, words):
        self.shrinks = seeds[0] % 2 == 0
        self.seeds, self.words, self.passes = np.array(seeds), words, 0
        self.cache = np.full((len(seeds), 4096), 99)

    def keep(self, rows):
        assert all(row == place or row >= len(rows) for place, row in enumerate(rows.tolist()))
        self.seeds, self.cache = self.seeds[to_numpy(rows)], self.cache[to_numpy(rows)]

    def best(self, tokens, positions):
        self.passes += 1
        np.put_along_axis(self.cache, to_numpy(positions), to_numpy(tokens), 1)
        rows = zip(self.seeds, self.cache, positions.tolist(), strict=True)
        best = [[next_word(seed, row[: p + 1], self.words).argmax() for p in at] for seed, row, at in rows]
        return like(np.array(best, np.int32), tokens)

    def top(self, tokens, positions, ancestry):
        beam, position = tokens.shape[1], int(positions[0, 0])
        self.cache[:, position * beam : (position + 1) * beam] = to_numpy(tokens)
        rows = zip(self.seeds, self.cache, to_numpy(ancestry), strict=True)
        table = np.array([[next_word(seed, row[: len(m)][m], self.words) for m in masks] for seed, row, masks in rows])
        words = np.argsort(-table, axis=2)[:, :, :beam].astype(np.int32)
        return like(np.take_along_axis(table, words, 2), tokens), like(words, tokens)


def padded(sequence, steps):
    return [*sequence, *[0] * (steps + 1 - len(sequence))]


def plain_beam(seed, words, steps, width, penalty):
    """No cache, no dropping of hypotheses and no early stop. With a width of 1 it is greedy."""
    live, finished = [(0.0, [BOS])], []
    for step in range(1, steps + 1):
        grown = [(s + float(p), [*h, w]) for s, h in live for w, p in enumerate(next_word(seed, h, words))]
        grown = sorted(grown, reverse=True)[:width]
        finished += [(s / step**penalty, h) for s, h in grown if h[-1] == EOS or step == steps]
        live = [(s, h) for s, h in grown if h[-1] != EOS]
    return padded(max(finished)[1], steps)


seeds = st.lists(st.integers(0, 999), min_size=1, max_size=6)
libraries = st.sampled_from([np.asarray, torch.tensor])


@given(seeds, st.integers(1, 9), st.sampled_from([0, 4, 1000]), st.floats(0, 1), libraries)
def test_any_draft_gives_plain_greedy_decoding(seeds, steps, overhead, wrong, library):
    expected = np.array([plain_beam(seed, 6, steps, 1, 0) for seed in seeds], np.int32)
    generator = np.random.default_rng(0)
    draft = np.where(generator.random(expected.shape) < wrong, generator.integers(0, 6, expected.shape), expected)
    found = speculative_search(TableDecoder(seeds, 6), library(draft.astype(np.int32)), overhead)
    assert found.tolist() == expected.tolist()


@given(seeds, st.integers(1, 9), libraries)
def test_incremental_decoding_gives_plain_greedy_decoding(seeds, steps, library):
    found = greedy_search(TableDecoder(seeds, 6), library(np.zeros((len(seeds), steps + 1), np.int32)))
    assert found.tolist() == [plain_beam(seed, 6, steps, 1, 0) for seed in seeds]


def test_a_right_guess_takes_one_pass():
    expected, decoder = np.array([plain_beam(1, 40, 12, 1, 0)], np.int32), TableDecoder([1], 40)
    assert speculative_search(decoder, expected, 16).tolist() == expected.tolist()
    assert decoder.passes == 1


@given(seeds, st.integers(1, 7), st.integers(1, 5), st.sampled_from([0, 0.6, 1, 2]), libraries)
def test_beam_equals_a_plain_beam(seeds, steps, width, penalty, library):
    blank = library(np.zeros((len(seeds), steps + 1), np.int32))
    found = beam_search(TableDecoder(seeds, 6), blank, width, penalty)
    assert found.tolist() == [plain_beam(seed, 6, steps, width, penalty) for seed in seeds]


@pytest.mark.parametrize("penalty", [0, 0.6, 1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_a_wide_beam_equals_exhaustive_search(seed, penalty):
    words, steps = 4, 4

    def score(sequence):
        total = sum(next_word(seed, sequence[:i], words)[sequence[i]] for i in range(1, len(sequence)))
        return total / (len(sequence) - 1) ** penalty

    every = [[BOS, *tail] for n in range(1, steps + 1) for tail in product(range(words), repeat=n)]
    whole = [s for s in every if EOS not in s[:-1] and (s[-1] == EOS or len(s) == steps + 1)]
    found = beam_search(TableDecoder([seed], words), np.zeros((1, steps + 1), np.int32), 128, penalty)
    assert found.tolist() == [padded(max(whole, key=score), steps)]


@given(st.integers(2, 7), st.integers(2, 5), st.sampled_from([0, 0.6, 1]), libraries)
def test_no_beam_beats_an_unbeatable_sequence(steps, width, penalty, library):
    found = np.array([plain_beam(seed, 3, steps, 1, 0) for seed in range(40)], np.int32)
    table = np.array([[next_word(seed, row[: i + 1], 3) for i in range(steps)] for seed, row in enumerate(found)])
    ranked = -np.sort(-table), np.argsort(-table)
    proven = to_numpy(unbeatable(library(found), *map(library, ranked), penalty))
    assert 0 < proven.sum() < len(found)
    assert found[proven].tolist() == [plain_beam(seed, 3, steps, width, penalty) for seed in np.flatnonzero(proven)]


@given(seeds, st.integers(1, 5), st.sampled_from([0, 4, 1000]), libraries)
def test_a_prompt_is_kept_and_continued(seeds, prompt, overhead, library):
    draft = np.random.default_rng(0).integers(3, 6, (len(seeds), 8), dtype=np.int32)
    expected = draft[:, :prompt].tolist()
    for seed, row in zip(seeds, expected, strict=True):
        while len(row) < 8:
            row.append(0 if EOS in row else int(next_word(seed, row, 6).argmax()))
    assert speculative_search(TableDecoder(seeds, 6), library(draft), overhead, prompt).tolist() == expected


@pytest.mark.parametrize("options", [{"beam": 0}, {"beam": 33}, {"beam": 2.5}, {"length_penalty": math.nan}])
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        search.Search(**options)
