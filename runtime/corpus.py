"""Reading texts from a file, or token ids from the public DeepSC code's pickles."""

import gzip
import io
import pickle
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np

from runtime import framing
from runtime.architecture import END, PAD, START, DeepSCConfig
from runtime.errors import InputError
from runtime.texts import MAX_TEXT_CHARACTERS
from runtime.tokenizer import Tokenizer

MAX_CORPUS_BYTES = 256 << 20


def read_lines(path: Path | None) -> Iterator[str]:
    """The lines of a UTF-8 file, gzipped if its name says so, or of standard input, without line ends."""
    name = path or "Standard input"
    opener = gzip.open if path and path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") if path else open(sys.stdin.fileno(), encoding="utf-8-sig") as file:
        try:
            # An endless line is cut just past the limit.
            for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT_CHARACTERS + 2), ""), 1):
                if "\0" in line:
                    raise InputError(f"{name} is not UTF-8 text: line {number} holds a NUL byte. Save it as UTF-8.")
                if len(text := line.removesuffix("\n")) > MAX_TEXT_CHARACTERS:
                    raise InputError(f"{name}, line {number}, is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
                yield text
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{name} is truncated or not a gzip file.") from None


class _PlainUnpickler(pickle.Unpickler):
    """Builds lists and numbers, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"holds code or objects ({module}.{name}) and was not loaded")


def read_pickled_ids(path: Path, vocabulary: int) -> tuple[np.ndarray, np.ndarray]:
    """The sentences of a `train_data.pkl` or `test_data.pkl` as a tokenizer would give them, without marks."""
    try:
        sentences = _PlainUnpickler(io.BytesIO(path.read_bytes())).load()
    except InputError as error:
        raise InputError(f"{path} {error}.") from None
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        MemoryError,
    ):
        raise InputError(f"{path} is truncated or not a pickle.") from None
    if not isinstance(sentences, list) or not all(isinstance(sentence, list) for sentence in sentences):
        raise InputError(f"{path} must hold a list of lists of token ids.")
    if sum(map(len, sentences)) > MAX_CORPUS_BYTES // 2:  # a pickle can name one list many times
        raise InputError(f"{path} is over the limit of {MAX_CORPUS_BYTES // 2:,} tokens.")
    for number, sentence in enumerate(sentences, 1):
        if not all(type(token) is int and 0 <= token < vocabulary for token in sentence):
            raise InputError(f"{path}, sentence {number}, has an id outside this model's {vocabulary:,} words.")
    bare = [[token for token in sentence if token not in (PAD, START, END)] for sentence in sentences]
    return np.array([t for sentence in bare for t in sentence], np.int32), np.array(list(map(len, bare)), np.int64)


def read_frames(path: Path, config: DeepSCConfig, tokenizer: Tokenizer) -> np.ndarray:
    """int32 `[frames, positions]` for a text file or a `.pkl` file. Blank lines are left out."""
    too_large = InputError(f"{path} is over the limit of {MAX_CORPUS_BYTES >> 20} MiB. Use a part of it.")
    if path.stat().st_size > MAX_CORPUS_BYTES:
        raise too_large
    if path.suffix.lower() in (".pkl", ".pickle"):
        ids, counts = read_pickled_ids(path, config.vocabulary)
    else:
        texts, size = [], 0
        for line in read_lines(path):
            texts += [line] if line.strip() else []
            if (size := size + len(line) + 1) > MAX_CORPUS_BYTES:
                raise too_large
        pieces = [tokenizer.encode(texts[i : i + 8192]) for i in range(0, max(len(texts), 1), 8192)]
        ids, counts = (np.concatenate(part) for part in zip(*pieces, strict=True))
    if not counts.any():
        raise InputError(f"{path} holds no text.")
    return framing.split(ids, counts[counts > 0], config.max_tokens)[0]
