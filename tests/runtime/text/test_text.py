"""Tokenizers, framing, and the readers of text files and pickles."""

import gzip
import os
import pickle
import re
import unicodedata
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.models.deepsc.sources import SHIPPED_FOLDER
from runtime import InputError, LossyTextWarning
from runtime.console import printable
from runtime.models.deepsc.config import Config
from runtime.text import framing
from runtime.text.corpus import read_frames, read_pickled_ids
from runtime.text.lines import read_lines
from runtime.text.tokenizer import BytePairTokenizer, WordTokenizer

BYTES = BytePairTokenizer((SHIPPED_FOLDER / "tokenizer.json").read_text("utf-8"))
IDS = {word: i for i, word in enumerate(["<PAD>", "<START>", "<END>", "<UNK>", "", "!", "a", "b", "ab", "e", "end"])}
WORDS = WordTokenizer(IDS)


@given(st.lists(st.text() | st.sampled_from(["<END>", " <PAD> ", "  two spaces", "a\nb", "👩‍👩‍👧" * 20])))
def test_byte_pairs_carry_any_text_through_frames(texts):
    tokens, index = framing.split(*BYTES.encode(texts), 9)
    assert BYTES.decode(*framing.join(tokens, index)) == [unicodedata.normalize("NFC", text) for text in texts]


def test_a_lone_surrogate_is_refused():
    with pytest.raises(InputError, match="Unicode"):
        BYTES.encode(["caf\udce9"])


@given(st.lists(st.integers(0, 100), min_size=1), st.integers(3, 31))
def test_frames_are_few_even_and_marked(counts, most):
    tokens, index = framing.split(np.full(sum(counts), 7, np.int32), np.array(counts), most)
    assert tokens.shape[1] <= most
    for text, count in enumerate(counts):
        frames = [[token for token in frame if token] for frame in tokens[index == text].tolist()]
        assert len(frames) == max(1, -(-count // (most - 2)))
        assert max(map(len, frames)) - min(map(len, frames)) <= 1
        assert all(frame == [1, *[7] * (len(frame) - 2), 2] for frame in frames) if count else frames == [[]]


@given(st.lists(st.text("abAeÉé .?!,1\n|ß\u0301", max_size=20)))
def test_words_follow_the_public_rules(texts):
    def one_by_one(text):
        text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
        pieces = re.sub(r"[^a-zA-Z.!?]+", " ", re.sub(r"([.!?])", r" \1", text)).lower().split()
        return [IDS.get(piece.strip(".?"), 3) for piece in pieces]

    with warnings.catch_warnings(action="ignore"):
        ids, counts = WORDS.encode(texts)
    assert counts.tolist() == [len(one_by_one(text)) for text in texts]
    assert ids.tolist() == [token for text in texts for token in one_by_one(text)]


def test_words_say_what_they_cannot_carry():
    with pytest.warns(LossyTextWarning, match="Dropped: '<P>' '5' '<' '>' '€'. Sent as <UNK>: 'zoe'"):
        encoded = WORDS.encode(["<P>A 5€ Zoë!", "", "<END> b."])
    assert WORDS.decode(*encoded) == ["a <UNK> !", "", "end b"]


@given(st.text())
def test_printed_text_is_one_line_without_controls(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1
    assert all(c == "\t" or unicodedata.category(c) != "Cc" for c in shown)


@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")) | st.just(" \t")),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    zipped=st.booleans(),
)
def test_a_file_gives_its_lines_however_it_was_saved(tmp_path_factory, lines, end, encoding, zipped):
    path = tmp_path_factory.getbasetemp() / ("lines.GZ" if zipped else "lines.txt")
    content = "".join(line + end for line in lines).encode(encoding)
    path.write_bytes(gzip.compress(content) if zipped else content)
    assert list(read_lines(path)) == [line if line.strip() else "" for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "Zoë".encode("utf-16"), "not UTF-8"),
        ("a.txt", "Zoe".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", "Zoë!".encode("cp1252"), "not UTF-8"),
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", b"a\n" + b"a" * 1_000_001, "line 2"),
        ("a.gz", gzip.compress(b"a b\n" * 100)[:-9], "truncated"),
        ("a.pkl", pickle.dumps([[1, 6, 2]])[:-3], "truncated"),
        ("a.pkl", pickle.dumps({"a": 1}), "list of lists"),
        ("a.pkl", pickle.dumps([[1, 6, 2], [1, 11, 2]]), "sentence 2"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_frames(tmp_path / name, Config(vocabulary=len(IDS)), WORDS)


@given(st.lists(st.lists(st.integers(3, 99))), st.integers(0, 5))
def test_pickled_sentences_are_read_without_marks(tmp_path_factory, sentences, protocol):
    path = tmp_path_factory.getbasetemp() / "sentences.pkl"
    path.write_bytes(pickle.dumps([[1, *sentence, 2] for sentence in sentences], protocol))
    ids, counts = read_pickled_ids(path, 100)
    assert (ids.tolist(), counts.tolist()) == ([t for s in sentences for t in s], list(map(len, sentences)))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_runs_no_code(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([MakesFolder(tmp_path / "ran")]))
    with pytest.raises(InputError, match="holds code"):
        read_pickled_ids(tmp_path / "a.pkl", 100)
    assert not (tmp_path / "ran").exists()
