"""One part of a corpus: its frames, and the scores of what was received."""

import numpy as np

from bench.metrics.text import Lexicon, References, Vocabulary
from bench.models.deepsc.corpus import Corpus
from runtime.text import framing
from runtime.text.tokenizer import UNKNOWN, Tokenizer
from runtime.text.tokens import EOS


class Sentences:
    """The texts of `corpus` from `start` to `stop`.

    `public` scores as the public code does: with the two sides swapped, and with <UNK> struck from both.

    Attributes:
        tokens: The frames with every word's own id. `sent` has <UNK> for those that the model lacks.
        first_frame: The number of the first frame in the corpus.
    """

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, vocabulary: int, start: int, stop: int, public: bool
    ) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._public = public
        self.first_text = start
        self.first_frame = int(corpus.starts[start])
        self.count = stop - start
        self.tokens = corpus.tokens[self.first_frame : corpus.starts[stop]]
        self.sent = np.where(self.tokens < vocabulary, self.tokens, UNKNOWN)
        self.text_index = np.repeat(np.arange(self.count, dtype=np.int32), np.diff(corpus.starts[start : stop + 1]))
        self._empty_word = (corpus.words or {}).get("", EOS)
        self._lexicon = None if corpus.words else Lexicon(self.texts(self.tokens))
        self._references = References(self._words(self.tokens))

    def texts(self, tokens: np.ndarray, most: int | None = None) -> list[str]:
        """The first `most` texts in frames of `tokens`."""
        rows = slice(np.searchsorted(self.text_index, most or self.count))
        return self._tokenizer.decode(*framing.join(tokens[rows], self.text_index[rows]))

    def by_text(self, values: np.ndarray) -> np.ndarray:
        """The sums of one value a frame, over each text."""
        return np.bincount(self.text_index, values, self.count)

    def score(self, received: np.ndarray) -> dict[str, np.ndarray]:
        return self._references.score(self._words(received), swapped=self._public)

    def _words(self, tokens: np.ndarray) -> Vocabulary:
        if self._lexicon is not None:
            return self._lexicon.words(self.texts(tokens))
        # Where tokens are words, no string need be made.
        shown = (tokens > EOS) & (tokens != self._empty_word)
        if self._public:
            shown &= (tokens != UNKNOWN) & (tokens < self._vocabulary)
        return Vocabulary(tokens[shown], self.by_text(shown.sum(1)).astype(np.int64))
