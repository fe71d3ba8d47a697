"""Translating texts of any length."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from runtime.decoding.search import Search
from runtime.models.base import TextModel
from runtime.models.translator.config import Config
from runtime.text import framing
from runtime.text.chunking import at_once, chunks
from runtime.text.tokens import PAD

DEFAULT_SEARCH = Search(beam=4, length_penalty=1.0)
# White space behind a sentence's last mark, unless that follows a digit or a single letter, as in "3." or "z. B."
_SENTENCE_END = re.compile(r"(?<=[^\W\d]{2}[.!?])\s+|(?<=[.!?][\"'\u201c\u201d\u00bb)])\s+")


class Translator(TextModel[Config]):
    """A text that is too long for the model is translated a sentence at a time, and a long sentence in parts."""

    config_type = Config

    def translate(
        self,
        texts: Iterable[str],
        beam: int = DEFAULT_SEARCH.beam,
        length_penalty: float = DEFAULT_SEARCH.length_penalty,
    ) -> list[str]:
        """A translation for each text, in order. A beam of 1 is greedy, and a blank text stays blank."""
        return list(self.stream(at_once(texts), beam, length_penalty))

    def stream(
        self,
        texts: Iterable[str],
        beam: int = DEFAULT_SEARCH.beam,
        length_penalty: float = DEFAULT_SEARCH.length_penalty,
    ) -> Iterator[str]:
        """`translate` in constant memory."""
        search = Search(beam, length_penalty)
        for chunk in chunks(texts):
            tokens, text_index = self.tokenize(chunk)
            lengths = (tokens != PAD).sum(1, dtype=np.int32)
            found = np.zeros((len(tokens), self.config.max_tokens), np.int32)
            if (real := lengths > 0).any():
                self._check_bucket(int(real.sum()), beam)
                found[real] = self._pipeline.receive(tokens[real], lengths[real], search)
            yield from self._tokenizer.decode(*framing.join(found, text_index))

    def tokenize(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """int32 `[pieces, positions]` with BOS and EOS, and the text that each piece is part of."""
        most, owners = self.config.longest_source, np.arange(len(texts))
        texts = [" ".join(text.split()) for text in texts]
        ids, counts = self._tokenizer.encode(texts)
        for cut in _sentences, _runs_of_words:
            if counts.max(initial=0) > most - 2:
                needed = (-(-counts // (most - 2))).tolist()
                pieces = [cut(text, parts) if parts > 1 else [text] for text, parts in zip(texts, needed, strict=True)]
                texts = [piece for own in pieces for piece in own]
                owners = owners.repeat(list(map(len, pieces)))
                ids, counts = self._tokenizer.encode(texts)
        tokens, piece_index = framing.split(ids, counts, most)
        return tokens, owners[piece_index]


def _sentences(text: str, parts: int) -> list[str]:
    return _SENTENCE_END.split(text)


def _runs_of_words(text: str, parts: int) -> list[str]:
    """Words differ in their tokens, so there are a few more runs than the tokens need."""
    words = text.split(" ")
    size = max(1, -(-len(words) * 4 // (5 * parts)))
    size = -(-len(words) // -(-len(words) // size))
    return [" ".join(words[start : start + size]) for start in range(0, len(words), size)]
