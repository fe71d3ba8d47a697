"""The DeepSC link: texts or tokens to frames, and back."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import cast

import numpy as np

from runtime.arrays import Array, as_array, from_pairs, like, namespace, to_numpy, to_pairs
from runtime.channels import AnyChannel, Channel
from runtime.channels.base import carry, require_channel
from runtime.channels.table import is_built_in
from runtime.decoding.search import Search
from runtime.frames import Frames
from runtime.models.base import TextModel
from runtime.models.deepsc.config import Config
from runtime.models.deepsc.inputs import in_vocabulary, sendable, token_lengths
from runtime.text import framing
from runtime.text.chunking import at_once, bursts, encoded
from runtime.text.tokens import PAD

_CHUNK_FRAMES = 8192  # longer input goes through in pieces, which bounds the working memory
_FEW_FRAMES = 32  # NumPy runs the channel on this many sooner than a GPU launches its kernels


class Link(TextModel[Config]):
    """A trained transmitter and receiver on one engine. The receiver is told each frame's length."""

    config_type = Config

    def tokenize(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Cut texts into frames of tokens.

        Returns:
            int32 `[frames, positions]` with BOS and EOS and 0 as padding, and `text_index`, int32 `[frames]`: the text
            that each frame is part of.
        """
        return framing.split(*encoded(self._tokenizer, texts), self.config.max_tokens)

    def detokenize(self, tokens: Array, text_index: Array | None = None) -> list[str]:
        """Join frames of tokens into texts.

        Args:
            tokens: Integers `[frames, positions]`.
            text_index: Integers `[frames]`, as `tokenize` gave them. With none, each frame is one text.
        """
        index = None if text_index is None else to_numpy(as_array(text_index))
        return self._tokenizer.decode(*framing.join(to_numpy(in_vocabulary(tokens, self.config)), index))

    def transmit(self, texts: Iterable[str]) -> Frames:
        """Turn texts into frames of complex symbols. Each frame has a mean energy of 1 a symbol."""
        return self._transmit(*self.tokenize(texts))

    def transmit_tokens(self, ids: Array) -> Frames:
        """Turn tokens into frames of complex symbols.

        Args:
            ids: Integers `[frames, positions]`, with BOS and EOS, and 0 as padding at the end.
        """
        return self._transmit(sendable(ids, self.config), None)

    def receive(self, frames: Frames, beam: int = 1, length_penalty: float = 0.0) -> list[str]:
        """Decode frames into texts.

        Args:
            frames: Equalised symbols `[frames, symbols]` at the scale that they were sent at, and their lengths.
            beam: The beam's width, from 1 to 32. A width of 1 is greedy search.
            length_penalty: From 0 to 10. Hypotheses are ranked by log-probability over `tokens ** length_penalty`.
        """
        return self.detokenize(self.receive_tokens(frames, beam, length_penalty), frames.text_index)

    def receive_tokens(self, frames: Frames, beam: int = 1, length_penalty: float = 0.0) -> Array:
        """Decode frames as `receive` does, into int32 `[frames, max_tokens]` with BOS, EOS and 0 as padding."""
        return self._receive(frames, Search(beam, length_penalty))

    def send(
        self, texts: Iterable[str], channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> list[str]:
        """Transmit texts, carry them over a channel, and return what is received for each.

        Args:
            channel: A channel such as `AWGN(snr_db=6)`, any callable from `Frames` to `Frames`, or `None`.
            beam, length_penalty: As for `receive`.
        """
        return list(self.stream(at_once(texts), channel, beam, length_penalty))

    def stream(
        self, texts: Iterable[str], channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> Iterator[str]:
        """`send` in constant memory. An iterator's first text is answered alone, and later ones in growing chunks."""
        search = Search(beam, length_penalty)
        for burst in bursts(texts):
            yield from self._pipelined(burst, channel, search)

    def _pipelined(self, chunks: Iterator[list[str]], channel: AnyChannel | None, search: Search) -> Iterator[str]:
        """While the engine works on one chunk, any spare threads detokenize the last and tokenize the next."""
        first = list(islice(chunks, 2 if self._spare_threads else 0))
        if len(first) < 2:
            for tokens, text_index in map(self.tokenize, chain(first, chunks)):
                yield from self.detokenize(self._send(tokens, channel, search, text_index), text_index)
            return
        with ThreadPoolExecutor(2) as pool:
            framed = (pool.submit(self.tokenize, chunk) for chunk in chain(first, chunks))
            decoded: Future[list[str]] | None = None
            for current, _ in pairwise(chain(framed, [None])):
                assert current
                tokens, text_index = current.result()
                received = self._send(tokens, channel, search, text_index)
                yield from decoded.result() if decoded else ()
                decoded = pool.submit(self.detokenize, received, text_index)
            yield from decoded.result() if decoded else ()

    def send_tokens(
        self, ids: Array, channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> Array:
        """Send as `send` does, from integers `[frames, positions]` to int32 `[frames, max_tokens]`."""
        return self._send(sendable(ids, self.config), channel, Search(beam, length_penalty), None)

    def _send(self, tokens: Array, channel: AnyChannel | None, search: Search, text_index: Array | None) -> Array:
        if channel is not None:
            require_channel(channel)
        if len(tokens):
            self._check_bucket(len(tokens), search.beam)
            if self._pipeline.can_send(tokens, channel):
                return self._pipeline.send(tokens, cast(Channel | None, channel), search)
        pieces, given = [], tokens
        if len(tokens) > _FEW_FRAMES and (channel is None or is_built_in(channel, Channel)):
            tokens = self._pipeline.resident(tokens)  # so that the symbols need not leave a GPU
        for start in range(0, max(len(tokens), 1), _CHUNK_FRAMES):
            rows = slice(start, start + _CHUNK_FRAMES)
            frames = self._transmit(tokens[rows], None if text_index is None else text_index[rows])
            received = self._receive(frames if channel is None else carry(channel, frames), search)
            pieces.append(like(received, tokens))
        return like(namespace(pieces[0]).concat(pieces), given)

    def _transmit(self, tokens: Array, text_index: Array | None) -> Frames:
        xp, per_token = namespace(tokens), self.config.symbols_per_token
        lengths = (tokens != PAD).sum(1)
        values = xp.zeros((*tokens.shape, 2 * per_token), dtype=xp.float32, device=tokens.device)
        if xp.any(sent := lengths > 0):
            self._check_bucket(len(tokens), 1)
            values[sent] = self._pipeline.transmit(tokens[sent])
        symbols = from_pairs(xp.reshape(values, (len(tokens), 2 * per_token * tokens.shape[1])))
        return Frames(symbols, lengths * per_token, text_index)

    def _receive(self, frames: Frames, search: Search) -> Array:
        lengths = token_lengths(frames, self.config)
        xp = namespace(frames.symbols)
        per_token = self.config.symbols_per_token
        most = self.config.max_tokens
        symbols = frames.finite_symbols()
        tokens = xp.zeros((len(frames), most), dtype=xp.int32, device=symbols.device)
        if xp.any(sent := lengths > 0):
            pairs = to_pairs(symbols[sent, : int(lengths.max()) * per_token])
            values = xp.reshape(pairs, (len(pairs), -1, 2 * per_token))
            self._check_bucket(len(values), search.beam)
            tokens[sent] = self._pipeline.receive(values, lengths[sent], search)
        return tokens
