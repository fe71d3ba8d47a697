"""A sweep's sentences, as one bundle's tokenizer carries them."""

import json
import warnings
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.arrays import resized
from runtime.bundle import Bundle
from runtime.bundle.manifest import TOKENIZER
from runtime.errors import InputError, LossyTextWarning
from runtime.models.deepsc.config import Config
from runtime.text import framing
from runtime.text.corpus import MAX_CORPUS_BYTES, cut_sentences, is_pickle, limited, read_pickled_ids
from runtime.text.lines import read_lines
from runtime.text.tokenizer import WordTokenizer
from runtime.text.tokens import BOS, EOS, PAD

MAX_POSITIONS = 1 << 28  # frames times `max_tokens`, since short texts take far more memory than their file
_CHUNK_TEXTS = 4096


class Corpus(NamedTuple):
    """
    Attributes:
        tokens: int32 `[frames, max_tokens]`. A word that the model lacks has an id past its vocabulary here,
            so that it is scored as itself and not as <UNK>.
        starts: `[texts + 1]`, the first frame of each text.
        words: For a vocabulary of words, the ids of those and of the words that it lacks.
        scored: How many of the texts have a word.
    """

    tokens: np.ndarray
    starts: np.ndarray
    words: dict[str, int] | None
    scored: int


def _chunks(path: Path, most: int | None) -> Iterator[tuple[str, ...]]:
    lines = limited(islice(filter(None, read_lines(path)), most), path, MAX_CORPUS_BYTES)
    return batched(lines, _CHUNK_TEXTS)


def require_text(path: Path) -> None:
    """Refuse a missing or blank file. A pipe is not looked into, since it can be read only once."""
    path.stat()
    if path.is_file() and not is_pickle(path) and not any(read_lines(path)):
        raise InputError(f"{path} holds no text.")


class _Reader:
    """Gathers the corpus for one bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self.config = bundle.config(Config)
        self._tokenizer = bundle.tokenizer()
        self.words: dict[str, int] | None = None
        if bundle.manifest.tokenizer == "words":
            self.words = json.loads(bundle.file(TOKENIZER).read_bytes())["token_to_idx"]
        self._next_id = self.config.vocabulary
        self._name = bundle.path.name
        self._count = 0
        self._scored = 0
        self._tokens: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []
        self._counts: list[np.ndarray] = []

    def add_texts(self, texts: Sequence[str]) -> None:
        if isinstance(self._tokenizer, WordTokenizer) and (unknown := self._tokenizer.unknown_words(texts)):
            assert self.words is not None
            self.words |= {word: self._next_id + i for i, word in enumerate(unknown)}
            self._tokenizer = WordTokenizer(self.words)
            self._next_id = self._next_id + len(unknown)
        with warnings.catch_warnings(action="ignore", category=LossyTextWarning):  # `finish` says it once
            self.add_ids(*self._tokenizer.encode(texts))

    def add_ids(self, ids: np.ndarray, counts: np.ndarray) -> None:
        most = MAX_POSITIONS // self.config.max_tokens
        self._count += int(np.maximum(-(-counts // (self.config.max_tokens - 2)), 1).sum())
        if self._count > most:
            raise InputError(f"The data is over the limit of {most:,} frames. Use a part of it, or --samples.")
        tokens, text_index = framing.split(ids, counts, self.config.max_tokens)
        self._tokens.append(resized(tokens, self.config.max_tokens))
        self._frames.append(np.bincount(text_index))
        self._counts.append(counts)
        blank = [PAD, BOS, EOS, (self.words or {}).get("", PAD)]
        self._scored += len(np.unique(text_index[~np.isin(tokens, blank).all(1)]))

    def finish(self, path: Path, from_text: bool) -> Corpus:
        if not self._scored:
            raise InputError(f"{path} holds no text" + (f" that {self._name} can carry." if self._tokens else "."))
        tokens = np.concatenate(self._tokens)
        if self.words is not None and (cut := cut_sentences(np.concatenate(self._counts), self.config.max_tokens)):
            warnings.warn(f"For {self._name}, {cut}", stacklevel=2)
        if from_text and self.words is not None:
            lacking = np.count_nonzero(tokens >= self.config.vocabulary)
            warnings.warn(
                f"{self._name} is scored in lower case, without accents, digits or most punctuation. "
                f"Words that it lacks are sent as <UNK> and count as errors: {lacking:,} here.",
                LossyTextWarning,
                stacklevel=2,
            )
        return Corpus(tokens, np.concatenate([[0], *self._frames]).cumsum(), self.words, self._scored)


def read_corpora(path: Path, bundles: Sequence[Bundle], most: int | None = None) -> list[Corpus]:
    """The first `most` texts of a text file or a `.pkl` file, for each bundle. Blank lines are left out."""
    readers = [_Reader(bundle) for bundle in bundles]
    if from_text := not is_pickle(path):
        for chunk in _chunks(path, most):
            for reader in readers:
                reader.add_texts(chunk)
    else:
        if any(reader.words is None or reader.words != readers[0].words for reader in readers):
            raise InputError(
                f"{path} holds the ids of one vocab.json, so every bundle must have been exported with that file. "
                "Give other bundles a text file."
            )
        ids, counts = read_pickled_ids(path, readers[0].config.vocabulary)
        counts = counts[counts > 0][:most]
        for reader in readers if len(counts) else []:
            reader.add_ids(ids[: counts.sum()], counts)
    return [reader.finish(path, from_text) for reader in readers]
