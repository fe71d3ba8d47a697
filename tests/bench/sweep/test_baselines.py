import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.models.deepsc.huffman import Huffman
from bench.sweep import Settings, run_sweep
from runtime import AWGN, Rayleigh
from tests.conftest import random_frames

CODES = ["ldpc", "turbo"]
frames = st.lists(st.lists(st.integers(0, 11), min_size=6, max_size=6), min_size=1, max_size=5).map(np.array)


def bare(tokens):
    return [[token for token in row if token > 2] for row in tokens.tolist()]


@pytest.fixture
def transmission():
    pytest.importorskip("sionna")
    from bench.models.deepsc.baseline import Transmission

    return Transmission


@given(frames, frames)
def test_huffman_carries_any_tokens(counted, tokens):
    huffman = Huffman(counted, 12)
    assert bare(huffman.decode(*huffman.encode(tokens), 6)) == bare(tokens)


def test_huffman_is_within_a_bit_of_the_entropy():
    tokens = np.minimum(np.random.default_rng(0).zipf(1.5, (500, 20)), 60) + 2
    shares = np.unique(tokens, return_counts=True)[1] / tokens.size
    entropy = -(shares * np.log2(shares)).sum()
    assert entropy <= Huffman(tokens, 63).encode(tokens)[1].sum() / tokens.size < entropy + 0.1


@given(frames, st.lists(st.integers(0, 1), max_size=60), st.integers(4, 12))
def test_huffman_decodes_any_bits(counted, bits, vocabulary):
    huffman = Huffman(counted % vocabulary, vocabulary)
    tokens = huffman.decode(np.array([bits], np.uint8), np.array([len(bits)]), 5)
    again, (count,) = huffman.encode(tokens)
    assert tokens.shape == (1, 5)
    assert vocabulary == 4 or again[0].tolist() == bits[:count]


@pytest.mark.parametrize("name", CODES)
@pytest.mark.parametrize(("per_token", "bits"), [(1, None), (2, 4), (3, None), (40, 2)])
def test_a_clean_channel_is_lossless_at_equal_symbols_and_energy(transmission, name, per_token, bits):
    tokens = np.vstack([random_frames([3, 4, 5, 6, 6], positions=6), np.zeros(6, np.int32)])
    lengths = (tokens > 0).sum(1) * per_token
    sending = transmission(name, Huffman(tokens, 300), tokens, lengths, bits)
    assert sending.frames.lengths.tolist() == lengths.tolist()
    assert (abs(sending.frames.symbols) ** 2).sum(1) == pytest.approx(lengths, rel=1e-5)
    assert bare(sending.receive(Rayleigh(math.inf, 0, fading="symbol")(sending.frames), 0)) == bare(tokens)


@pytest.mark.parametrize("name", CODES)
def test_the_codes_are_strong_and_obey_shannon(transmission, name):
    """At one bit a symbol, capacity is reached at 0 dB, and uncoded QPSK loses nearly every frame at 3.5 dB."""
    tokens = random_frames([10] * 100, words=1027, positions=10)
    sending = transmission(name, Huffman(tokens[:0], 1027), tokens, np.full(100, 80), None)

    def exact(snr_db):
        received = bare(sending.receive(AWGN(snr_db, 0)(sending.frames), 0))
        return np.mean([a == b for a, b in zip(received, bare(tokens), strict=True)])

    assert exact(3.5) >= 0.95
    assert exact(-3) <= 0.02


def test_baselines_in_a_sweep(odd, tmp_path):
    pytest.importorskip("sionna")
    (data := tmp_path / "texts.txt").write_text("The vote, the end!\nZebras vote in the cafe.\nthe the the\n")
    settings = Settings(
        bundles=[odd], engine="onnx", data=data, baselines=CODES, snr_db=[-20, math.inf], equalizer="mmse"
    )
    with pytest.warns(UserWarning, match="count as errors: 2 here"):
        rows = run_sweep(settings).rows
    assert [row["system"] for row in rows[::2]] == ["deepsc", *CODES]
    assert len({row["symbols_per_word"] for row in rows}) == 1
    assert [row["energy"] for row in rows] == pytest.approx([1] * 6)
    assert [(row["bleu1"], row["exact"], row["wer"]) for row in rows[3::2]] == [(1, 1, 0)] * 2
    assert max(row["bleu1"] for row in rows[2::2]) < 0.5


def test_the_huffman_code_can_come_from_other_texts(shipped, tmp_path):
    pytest.importorskip("sionna")
    (other := tmp_path / "train.txt").write_text("Quite another text.\n" * 3000)
    fields = {"bundles": [shipped], "engine": "onnx", "samples": 6, "baselines": ["ldpc"], "snr_db": [3, math.inf]}
    fitted, apart = (run_sweep(Settings(**fields, huffman_data=source)) for source in (None, other))
    assert "fitted on them" in fitted.caption
    assert "fitted" not in apart.caption
    assert apart.rows[2]["bleu1"] < fitted.rows[2]["bleu1"]
    assert apart.rows[3]["exact"] == 1
