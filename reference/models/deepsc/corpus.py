"""A corpus as frames to train and validate on, with no sentence on both sides."""

import re
import shutil
import tarfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import compress, pairwise
from json import dumps
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reference.pieces import learn_pieces, vocabulary_size
from runtime import framing
from runtime.bundle import TokenizerKind
from runtime.corpus import (
    WORD_MARKS,
    encode_all,
    is_gzipped,
    is_pickle,
    limited,
    lines_of,
    read_lines,
    read_pickled_ids,
    read_vocabulary,
)
from runtime.errors import InputError, LossyTextWarning
from runtime.files import exists, parsing
from runtime.tokenizer import load_tokenizer, pieces

MAX_TRAINING_BYTES = 512 << 20
_MOST_VALIDATION_SENTENCES = 1000
_PUBLIC_PIECES = range(5, 30)
_TAG_LINE = re.compile(r"\s*<(P|CHAPTER|SPEAKER)\b[^>]*>\s*", re.IGNORECASE)
_TEXT_FILE = re.compile(r"[^.].*\.(txt|en)(\.gz)?", re.IGNORECASE)


class Vocabulary(NamedTuple):
    kind: TokenizerKind
    definition: str
    size: int

    @classmethod
    def of_words(cls, ids: dict[str, int]) -> "Vocabulary":
        return cls("words", dumps({"token_to_idx": ids}), len(ids))


class Corpus(NamedTuple):
    """Frames are int32 `[frames, positions]`, with both marks."""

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


def _english(names: Iterable[Path]) -> set[Path]:
    """Europarl's text files, and of several languages' folders only the English one."""
    texts = {name for name in names if _TEXT_FILE.fullmatch(name.name)}
    return {name for name in texts if name.parent.name.lower() in ("en", "english")} or texts


def _lines(path: Path) -> Iterator[str]:
    if path.is_dir():
        if not (files := _english(filter(Path.is_file, path.rglob("*")))):
            raise InputError(f"{path} holds no .txt or .en file.")
        for file in sorted(files):
            yield from read_lines(file)
    elif path.name.lower().endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")):
        yield from _archived_lines(path)
    else:
        yield from read_lines(path)


def _archived_lines(path: Path) -> Iterator[str]:
    """Nothing is unpacked to disk. Files are read in the archive's order, since a gzip stream cannot jump back."""
    with parsing(path, "a tar archive") as content, tarfile.open(fileobj=content) as archive:
        members = [member for member in archive if member.isfile()]
        if not (wanted := _english(Path(member.name) for member in members)):
            raise InputError("holds no .txt or .en file.")
        for member in members:
            if (name := Path(member.name)) in wanted and (file := archive.extractfile(member)):
                yield from lines_of(file, f"({name})", is_gzipped(name))


def _read_sentences(path: Path, left_out: Counter[str]) -> list[str]:
    sentences = []
    for line in limited(_lines(path), path, MAX_TRAINING_BYTES):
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
    words = ["", "!", *sorted(word.decode() for word, _ in counts.most_common(most - len(WORD_MARKS) - 2))]
    return kept, Vocabulary.of_words({word: i for i, word in enumerate([*WORD_MARKS, *words])})


def _pickled(path: Path, known: Vocabulary | None) -> tuple[np.ndarray, np.ndarray, Vocabulary]:
    if not exists(beside := path.with_name("vocab.json")):
        raise InputError(f"{path} needs the vocab.json of the same preprocessing run beside it.")
    vocabulary = Vocabulary.of_words(read_vocabulary(beside))
    if known not in (None, vocabulary):
        raise InputError(f"{beside} is not the vocabulary of the model to start from. Give the corpus as text.")
    return *read_pickled_ids(path, vocabulary.size, MAX_TRAINING_BYTES), vocabulary


def _encoded(
    path: Path, kind: str, most: int, known: Vocabulary | None, left_out: Counter[str]
) -> tuple[np.ndarray, np.ndarray, Vocabulary]:
    sentences = _read_sentences(path, left_out)
    if not known and kind == "words":
        sentences, known = _by_public_rules(sentences, most, left_out)
    elif not known:
        known = Vocabulary("bpe", definition := learn_pieces(sentences, most), vocabulary_size(definition))
    with warnings.catch_warnings(action="ignore", category=LossyTextWarning):
        return *encode_all(load_tokenizer(known.kind, known.definition), sentences), known


def read_corpus(
    path: Path, kind: str, most_words: int, max_tokens: int, seed: int,
    known: Vocabulary | None = None, note: Callable[[str], None] = lambda message: None,
) -> Corpus:  # fmt: skip
    """Read text, an archive, a folder or a `.pkl`, with the `known` vocabulary or else with one learned from it.

    Sentences count as the same where their tokens are. One that is too long for a frame takes several.
    """
    left_out: Counter[str] = Counter()
    if is_pickle(path):
        ids, counts, vocabulary = _pickled(path, known)
    else:
        ids, counts, vocabulary = _encoded(path, kind, most_words, known, left_out)
    spans = compress(enumerate(pairwise([0, *counts.cumsum().tolist()])), counts)
    distinct = np.fromiter({ids[start:end].tobytes(): i for i, (start, end) in spans}.values(), np.int64)
    left_out.update({"no known word": int((counts == 0).sum()), "repeated": np.count_nonzero(counts) - len(distinct)})
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    if len(distinct) < 2:
        found = "only one usable line" if len(distinct) else "no usable line" if reasons else "no text"
        raise InputError(f"{path} holds {found}{f' ({reasons})' if reasons else ''}. Training needs at least two.")
    order = np.random.default_rng(seed).permutation(distinct)
    held = min(_MOST_VALIDATION_SENTENCES, -(-len(order) // 10))
    note(f"Read {path}: {len(order) - held:,} sentences to train on and {held:,} to validate on.")
    note(f"Left out {left_out.total():,} lines{f': {reasons}' if reasons else ''}.")

    def frames(sentences: np.ndarray) -> np.ndarray:
        chosen = np.bincount(sentences, minlength=len(counts)) > 0
        return framing.split(ids[chosen.repeat(counts)], counts[chosen], max_tokens)[0]

    return Corpus(frames(order[held:]), frames(order[:held]), vocabulary)
