"""A corpus as frames to train and validate on, with no sentence on both sides."""

import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import StringIO
from itertools import compress, pairwise
from json import dumps
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reference.models.deepsc.texts import find_texts
from reference.training.splits import listed
from reference.training.tokenizer import train_tokenizer, vocabulary_size
from runtime.bundle.manifest import TokenizerKind
from runtime.errors import InputError, LossyTextWarning
from runtime.io.files import exists
from runtime.text import framing
from runtime.text.corpus import (
    SPECIAL_WORDS,
    cut_sentences,
    encode_all,
    is_pickle,
    limited,
    read_pickled_ids,
    read_vocabulary,
)
from runtime.text.tokenizer import load_tokenizer, pieces

MAX_TRAINING_BYTES = 512 << 20
_MOST_VALIDATION_SENTENCES = 1000
_PUBLIC_PIECES = range(5, 30)
_TAG_LINE = re.compile(r"\s*<(P|CHAPTER|SPEAKER)\b[^>]*>\s*", re.IGNORECASE)


class Vocabulary(NamedTuple):
    kind: TokenizerKind
    definition: str
    size: int

    @classmethod
    def of_words(cls, ids: dict[str, int]) -> "Vocabulary":
        return cls("words", dumps({"token_to_idx": ids}), len(ids))


class Corpus(NamedTuple):
    """Frames are int32 `[frames, positions]`, with BOS and EOS."""

    training: np.ndarray
    validation: np.ndarray
    vocabulary: Vocabulary


def sample_folder() -> Path:
    """NLTK's sample of the English Europarl proceedings, downloaded on first use."""
    import nltk

    def locate() -> Path:
        found = nltk.data.find("corpora/europarl_raw/english/")  # only the last slash finds a folder in a zip file
        if not isinstance(found, nltk.data.ZipFilePathPointer):
            return Path(found)
        archive = Path(found.zipfile.filename)
        shutil.unpack_archive(archive, archive.parent)
        return archive.parent / found.entry

    with suppress(LookupError):
        return locate()
    if nltk.download("europarl_raw", quiet=True, print_error_to=StringIO()):
        with suppress(LookupError):  # NLTK does not look in a folder that others may write to
            return locate()
    raise InputError(
        "NLTK's Europarl sample could not be downloaded and opened. Connect to the internet, or give --data."
    )


def _read_sentences(lines: Iterable[str], left_out: Counter[str]) -> list[str]:
    sentences = []
    for line in lines:
        if not line:
            left_out["blank"] += 1
        elif _TAG_LINE.fullmatch(line):
            left_out["only a tag"] += 1
        else:
            sentences.append(line.strip())
    return sentences


def _by_public_rules(sentences: list[str], most: int, left_out: Counter[str]) -> tuple[list[str], Vocabulary]:
    """The sentences of 5 to 29 pieces, and their commonest words in alphabetical order."""
    counts: Counter[bytes] = Counter()
    kept = []
    for start in range(0, len(sentences), 8192):
        part = sentences[start : start + 8192]
        for sentence, line in zip(part, b" ".join(pieces(part)[0]).split(b"|"), strict=False):
            if len(own := line.split()) in _PUBLIC_PIECES:
                kept.append(sentence)
                counts.update(own)
    left_out["not 5 to 29 words long"] += len(sentences) - len(kept)
    del counts[b"."], counts[b"!"]
    words = ["", "!", *sorted(word.decode() for word, _ in counts.most_common(most - len(SPECIAL_WORDS) - 2))]
    return kept, Vocabulary.of_words({word: i for i, word in enumerate([*SPECIAL_WORDS, *words])})


def _pickled(path: Path, known: Vocabulary | None) -> tuple[np.ndarray, np.ndarray, Vocabulary]:
    if not exists(beside := path.with_name("vocab.json")):
        raise InputError(f"{path} needs the vocab.json of the same preprocessing run beside it.")
    vocabulary = Vocabulary.of_words(read_vocabulary(beside))
    if known not in (None, vocabulary):
        raise InputError(f"{beside} is not the vocabulary of the model to start from. Give the corpus as text.")
    return *read_pickled_ids(path, vocabulary.size, MAX_TRAINING_BYTES), vocabulary


def _encoded(
    sentences: list[str], kind: str, most: int, known: Vocabulary | None, left_out: Counter[str]
) -> tuple[np.ndarray, np.ndarray, Vocabulary]:
    if not known and kind == "words":
        sentences, known = _by_public_rules(sentences, most, left_out)
    elif not known:
        known = Vocabulary("bpe", definition := train_tokenizer(sentences, most), vocabulary_size(definition))
    with warnings.catch_warnings(action="ignore", category=LossyTextWarning):
        return *encode_all(load_tokenizer(known.kind, known.definition), sentences), known


def read_corpus(
    path: Path, kind: str, most_tokens: int, max_tokens: int, seed: int,
    known: Vocabulary | None = None, note: Callable[[str], None] = lambda message: None,
) -> Corpus:  # fmt: skip
    """Read text, an archive, a folder or a `.pkl`, with the `known` vocabulary or else with one learned from it.

    Sentences count as the same where their tokens are. One that is too long for a frame takes several.
    """
    left_out: Counter[str] = Counter()
    texts = find_texts(path)
    if is_pickle(path):
        ids, counts, vocabulary = _pickled(path, known)
    else:
        lines = limited(texts.lines(), path, MAX_TRAINING_BYTES)
        ids, counts, vocabulary = _encoded(_read_sentences(lines, left_out), kind, most_tokens, known, left_out)
    spans = compress(enumerate(pairwise([0, *counts.cumsum().tolist()])), counts)
    distinct = np.fromiter({ids[start:end].tobytes(): i for i, (start, end) in spans}.values(), np.int64)
    left_out.update({"no known word": int((counts == 0).sum()), "repeated": np.count_nonzero(counts) - len(distinct)})
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    if len(distinct) < 2:
        found = "only one usable line" if len(distinct) else "no usable line" if reasons else "no text"
        raise InputError(f"{path} holds {found}{f' ({reasons})' if reasons else ''}. Training needs at least two.")
    order = np.random.default_rng(seed).permutation(distinct)
    held = min(_MOST_VALIDATION_SENTENCES, -(-len(order) // 10))
    read = f"{listed(texts.used)} in {path}" if texts.used else path
    note(f"Read {read}: {len(order) - held:,} sentences to train on and {held:,} to validate on.")
    note(f"Left out {left_out.total():,} lines{f': {reasons}' if reasons else ''}.")
    if texts.held_out:
        note(f"Not read, as they are named as test or validation data: {listed(texts.held_out)}.")
    if cut := cut_sentences(counts[distinct], max_tokens):
        note(cut)

    def frames(sentences: np.ndarray) -> np.ndarray:
        chosen = np.bincount(sentences, minlength=len(counts)) > 0
        return framing.split(ids[chosen.repeat(counts)], counts[chosen], max_tokens)[0]

    return Corpus(frames(order[held:]), frames(order[:held]), vocabulary)
