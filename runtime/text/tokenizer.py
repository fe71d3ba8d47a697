"""Texts to token ids and back, a whole batch at a time.

A batch of ids is one flat array, with a count for each text. Neither holds BOS or EOS.
"""

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence, Sized
from functools import partial
from itertools import chain, pairwise, repeat
from json import loads
from typing import Any, Protocol

import numpy as np
import tokenizers

from runtime.errors import InputError, LossyTextWarning
from runtime.text.tokens import EOS

UNKNOWN = 3

_FEW_TEXTS = 64  # up to this many are not worth starting the library's threads for
_MOST_REMEMBERED = 100
_warned: dict[Any, Any] = {}


class Tokenizer(Protocol):
    """`parallel` tells whether a large batch may take all cores."""

    parallel: bool

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all texts, one text after another, and how many each has."""

    def decode(self, ids: np.ndarray, counts: np.ndarray) -> list[str]:
        """The inverse of `encode`. BOS, EOS and padding are left out."""


def _spans(counts: np.ndarray) -> "pairwise[tuple[int, int]]":
    return pairwise([0, *np.cumsum(counts).tolist()])


class BytePairTokenizer:
    """Byte-level BPE. It carries any text, in Unicode's composed form (NFC)."""

    parallel = True

    def __init__(self, definition: str) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        self._tokenizer.encode_special_tokens = True  # a text that spells <END> is only text

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        # The library adds its leading space only where there is none, which would lose the user's.
        spaced = [" " + text if text else "" for text in texts]
        encode_all = self._tokenizer.encode_batch_fast if self._spreads(texts) else partial(map, self._tokenizer.encode)
        try:
            ids = [encoding.ids for encoding in encode_all(spaced)]
        except (TypeError, UnicodeError):
            raise InputError("A text is not valid Unicode. Check the encoding it was read with.") from None
        return np.fromiter(chain.from_iterable(ids), np.int32), np.fromiter(map(len, ids), np.int64)

    def decode(self, ids: np.ndarray, counts: np.ndarray) -> list[str]:
        flat = ids.tolist()
        rows = [flat[start:stop] for start, stop in _spans(counts)]
        texts = self._tokenizer.decode_batch(rows) if self._spreads(rows) else map(self._tokenizer.decode, rows)
        return [text.removeprefix(" ") for text in texts]

    def _spreads(self, batch: Sized) -> bool:
        return self.parallel and len(batch) > _FEW_TEXTS


_TAG = re.compile(r"<(?!(?:PAD|START|END|UNK)>)[a-zA-Z/!?][^<>\n]*>")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_CARRIED = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.!?\n"
_TO_SPACE = bytes(byte if byte in _CARRIED else 32 for byte in range(256)).lower()


def _without_accents(match: re.Match[str]) -> str:
    """Each character is decomposed alone, since sorting a long run of accents would take quadratic time."""
    parts = "".join([unicodedata.normalize("NFD", character) for character in match[0]])
    return "".join([part for part in parts if unicodedata.category(part) != "Mn"])


def pieces(texts: Sequence[str]) -> tuple[list[bytes], list[str]]:
    """The words of all texts, with `|` after each text, and what the rules dropped."""
    # One long string costs far less than a pass of each rule over each text.
    joined = "".join([text.replace("\n", " ") + "\n" for text in texts])
    if not joined.isascii():
        joined = _NOT_ASCII.sub(_without_accents, joined)
    dropped = _TAG.findall(joined) if "<" in joined else []
    raw = (_TAG.sub("", joined) if dropped else joined).encode(errors="replace")
    dropped += sorted(set(raw.translate(None, _CARRIED + b" \t\r").decode()))
    clean = raw.translate(_TO_SPACE).replace(b"?", b".").replace(b".", b" .").replace(b"!", b" !")
    return re.sub(rb"\.(?=[a-z])", b"", clean).replace(b"\n", b" | ").split(), dropped


class WordTokenizer:
    """The public DeepSC code's rules: lower-case words without accents, digits or most punctuation.

    A full stop or question mark becomes the empty word. What cannot be carried raises a
    `LossyTextWarning` that lists it.
    """

    parallel = False
    _BREAK = -1

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = {word.encode(errors="replace"): index for word, index in ids.items()}
        self._ids[b"|"] = self._BREAK  # no text holds it once the rules have been applied
        self._ids[b"."] = ids.get("", UNKNOWN)
        self._words = np.full(max(ids.values()) + 1, "", object)
        self._words[list(ids.values())] = list(ids)
        self._words[: EOS + 1] = ""
        self._shown = self._words != ""

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        words, dropped = pieces(texts)
        ids = np.fromiter(map(self._ids.get, words, repeat(UNKNOWN)), np.int32, len(words))
        _warn(dropped, [words[i].decode() for i in np.flatnonzero(ids == UNKNOWN).tolist()])
        return ids[ids != self._BREAK], np.diff(np.flatnonzero(ids == self._BREAK), prepend=-1) - 1

    def unknown_words(self, texts: Sequence[str]) -> list[str]:
        """The distinct words of `texts` that would be sent as <UNK>, in order of appearance."""
        return [word.decode() for word in dict.fromkeys(pieces(texts)[0]) if word not in self._ids]

    def decode(self, ids: np.ndarray, counts: np.ndarray) -> list[str]:
        shown = self._shown[ids]
        owners = np.repeat(np.arange(len(counts)), counts)[shown]
        words = self._words[ids[shown]].tolist()
        return [" ".join(words[a:b]) for a, b in _spans(np.bincount(owners, minlength=len(counts)))]


def _warn(dropped: list[str], unknown: list[str]) -> None:
    def listed(items: list[str]) -> str:
        distinct = list(dict.fromkeys(items))
        more = f" and {len(distinct) - 20} more" if len(distinct) > 20 else ""
        return " ".join(repr(item[:40]) for item in distinct[:20]) + more

    losses = [
        f"{label}: {listed(items)}" for label, items in (("Dropped", dropped), ("Sent as <UNK>", unknown)) if items
    ]
    if losses:
        message = "This model's vocabulary cannot carry all of the text. " + ". ".join(losses) + "."
        # `warnings.warn` would remember every distinct message for as long as the process lives.
        if len(_warned) > _MOST_REMEMBERED:
            _warned.clear()
        warnings.warn_explicit(message, LossyTextWarning, "semlink", 0, __name__, _warned)


def load_tokenizer(kind: str | None, definition: str) -> Tokenizer:
    """The tokenizer that a bundle's `tokenizer.json` defines."""
    return WordTokenizer(loads(definition)["token_to_idx"]) if kind == "words" else BytePairTokenizer(definition)
