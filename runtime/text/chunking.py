"""The texts that a caller hands over: checked, and in pieces that bound the working memory."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np

from runtime.errors import InputError
from runtime.text.tokenizer import Tokenizer

MAX_TEXT_CHARACTERS = 1_000_000
_CHUNK_TEXTS = 8192
_CHUNK_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Feed:
    """Texts whose reader knows where it would have to wait. Each burst is answered before the next is read."""

    bursts: Iterable[Iterable[str]]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.bursts)


def at_once(texts: Iterable[str]) -> Feed:
    """`texts` for a caller who waits for all of the results, and so gains nothing from an early one."""
    return Feed([_checked(texts)])


def bursts(texts: Iterable[str]) -> Iterator[Iterator[list[str]]]:
    """Checked texts in lists of bounded size, grouped so that only a group's own lists may be read ahead."""
    numbers = count(1)
    for burst in texts.bursts if isinstance(texts, Feed) else _growing(_checked(texts)):
        yield _chunks(burst, numbers)


def chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Checked texts in lists of bounded size, for a caller who answers each before it takes the next."""
    return chain.from_iterable(bursts(texts))


def _checked(texts: Iterable[str]) -> Iterable[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list of strings, not one {type(texts).__name__}.")
    return texts


def _growing(texts: Iterable[str]) -> Iterator[Iterable[str]]:
    """An iterator may be slow, so its first text is a burst by itself, and later ones grow to a full chunk."""
    if isinstance(texts, Sized):
        yield texts
        return
    rest = iter(texts)
    for doubling in range(_CHUNK_TEXTS.bit_length() - 1):
        yield islice(rest, 1 << doubling)
    yield rest


def _chunks(texts: Iterable[str], numbers: Iterator[int]) -> Iterator[list[str]]:
    chunk: list[str] = []
    characters = 0
    for text, number in zip(texts, numbers, strict=False):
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
    ids, counts = zip(*(list(map(tokenizer.encode, chunks(at_once(texts)))) or [tokenizer.encode([])]), strict=True)
    return np.concatenate(ids), np.concatenate(counts)
