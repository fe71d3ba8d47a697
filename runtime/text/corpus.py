"""Reading texts from a file, or the public DeepSC code's pickles and vocabularies."""

import json
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, Protocol

import numpy as np

from runtime.errors import InputError
from runtime.io.files import parsing, refuse_lfs_pointer, require_size
from runtime.text import framing
from runtime.text.lines import read_lines
from runtime.text.tokenizer import Tokenizer, WordTokenizer
from runtime.text.tokens import BOS, EOS, PAD

MAX_CORPUS_BYTES = 256 << 20
MAX_LINES = 10_000_000  # short ones take twenty times their size in memory
SPECIAL_WORDS = ("<PAD>", "<START>", "<END>", "<UNK>")


def is_pickle(path: Path) -> bool:
    return path.suffix.lower() in (".pkl", ".pickle")


class _Sizes(Protocol):
    @property
    def vocabulary(self) -> int: ...

    @property
    def max_tokens(self) -> int: ...


def limited(lines: Iterable[str], name: object, most: int) -> Iterator[str]:
    """`lines`, refused once they pass `most` characters or `MAX_LINES`."""
    size = 0
    for number, line in enumerate(lines, 1):
        require_size(name, size := size + len(line) + 1, most)
        if number > MAX_LINES:
            raise InputError(f"{name} is over the limit of {MAX_LINES:,} lines. Use a part of it.")
        yield line


def encode_all(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """`tokenizer.encode`, with little working memory."""
    pieces = [tokenizer.encode(texts[i : i + 8192]) for i in range(0, max(len(texts), 1), 8192)]
    ids, counts = (np.concatenate(part) for part in zip(*pieces, strict=True))
    return ids, counts


class _PlainUnpickler(pickle.Unpickler):
    """Builds lists and numbers, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"holds code or objects ({module}.{name}) and was not loaded. Save plain lists of ids.")


def read_pickled_ids(path: Path, vocabulary: int, most_bytes: int = MAX_CORPUS_BYTES) -> tuple[np.ndarray, np.ndarray]:
    """The sentences of a `train_data.pkl` or `test_data.pkl` as a tokenizer would give them, without BOS and EOS."""
    require_size(path, path.stat().st_size, most_bytes)
    refuse_lfs_pointer(path)
    with parsing(path, "a pickle") as file:
        sentences = _PlainUnpickler(file).load()
    if not isinstance(sentences, list) or not all(isinstance(sentence, list) for sentence in sentences):
        raise InputError(f"{path} must hold a list of lists of token ids.")
    if sum(map(len, sentences)) > MAX_CORPUS_BYTES // 2:  # a pickle can name one list many times
        raise InputError(f"{path} is over the limit of {MAX_CORPUS_BYTES // 2:,} tokens.")
    for number, sentence in enumerate(sentences, 1):
        if not all(type(token) is int and 0 <= token < vocabulary for token in sentence):
            raise InputError(f"{path}, sentence {number}, has an id outside this model's {vocabulary:,} words.")
    bare = [[token for token in sentence if token not in (PAD, BOS, EOS)] for sentence in sentences]
    return np.array([t for sentence in bare for t in sentence], np.int32), np.array(list(map(len, bare)), np.int64)


def read_vocabulary(path: Path) -> dict[str, int]:
    """The words and ids of a `vocab.json`, in the order of the ids."""
    require_size(path, path.stat().st_size, MAX_CORPUS_BYTES)
    refuse_lfs_pointer(path)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    ids = content.get("token_to_idx", content) if isinstance(content, dict) else None
    if not isinstance(ids, dict):
        raise InputError(f'{path} is not a vocabulary. It must hold {{"token_to_idx": {{"word": id, ...}}}}.')
    for word, index in ids.items():
        if type(index) is not int:
            raise InputError(f"{path} is not a vocabulary: the id of {word!r:.40} is {index!r:.40}, not an integer.")
    if any(ids.get(mark) != index for index, mark in enumerate(SPECIAL_WORDS)):
        raise InputError(f"{path} must give ids 0 to 3 to {', '.join(SPECIAL_WORDS)}.")
    if sorted(ids.values()) != list(range(len(ids))):
        raise InputError(f"{path} must use each id from 0 to {len(ids) - 1} once.")
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def cut_sentences(counts: np.ndarray, max_tokens: int) -> str:
    """What to tell the user of sentences of `counts` tokens that do not fit a frame, or nothing if all do."""
    lengths = counts + 2
    if not (cut := np.count_nonzero(lengths > max_tokens)):
        return ""
    return (
        f"{cut:,} of {len(counts):,} sentences are cut into several frames. With BOS and EOS, a frame holds "
        f"{max_tokens} tokens and the longest sentence has {lengths.max():,}. "
        "--max-tokens sets that when a model is trained or a checkpoint is exported."
    )


def read_frames(path: Path, config: _Sizes, tokenizer: Tokenizer) -> np.ndarray:
    """int32 `[frames, positions]` for a text file or a `.pkl` file. Blank lines are left out."""
    require_size(path, path.stat().st_size, MAX_CORPUS_BYTES)
    if is_pickle(path):
        ids, counts = read_pickled_ids(path, config.vocabulary)
    else:
        refuse_lfs_pointer(path)
        lines = limited(read_lines(path), path, MAX_CORPUS_BYTES)
        ids, counts = encode_all(tokenizer, [line for line in lines if line])
    if not counts.any():
        raise InputError(f"{path} holds no text.")
    counts = counts[counts > 0]
    # A vocabulary of words comes of the public code, which never cuts a sentence.
    if isinstance(tokenizer, WordTokenizer) and (cut := cut_sentences(counts, config.max_tokens)):
        warnings.warn(f"In {path}, {cut}", stacklevel=2)
    return framing.split(ids, counts, config.max_tokens)[0]
