"""The texts that a caller hands over: checked, and in pieces that bound the working memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from runtime.errors import InputError
from runtime.tokenizer import Tokenizer

MAX_TEXT_CHARACTERS = 1_000_000
_CHUNK_TEXTS = 8192
_CHUNK_CHARACTERS = 1_000_000


def chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Checked texts, in lists of bounded size."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list of strings, not one {type(texts).__name__}.")
    chunk: list[str] = []
    characters = 0
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise InputError(f"texts must be strings, but text {number} is a {type(text).__name__}.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(f"Text {number} is over the limit of {MAX_TEXT_CHARACTERS:,} characters. Split it.")
        chunk.append(text)
        characters += len(text)
        if len(chunk) == _CHUNK_TEXTS or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def encoded(tokenizer: Tokenizer, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """What `tokenizer.encode` gives for checked texts."""
    ids, counts = zip(*(list(map(tokenizer.encode, chunks(texts))) or [tokenizer.encode([])]), strict=True)
    return np.concatenate(ids), np.concatenate(counts)
