"""The DeepSC link: texts or tokens to frames, and back."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from runtime import framing
from runtime.architecture import PAD, DeepSCConfig
from runtime.arrays import Array, as_array, from_pairs, like, namespace, to_numpy, to_pairs
from runtime.bundle import Bundle
from runtime.chain import Chain
from runtime.channels import CHANNELS, AnyChannel
from runtime.errors import InputError
from runtime.frames import Frames
from runtime.model import SequenceModel
from runtime.search import Search
from runtime.texts import chunks

_CHUNK_FRAMES = 8192  # longer input goes through in pieces, which bounds the working memory
_FEW_FRAMES = 32  # NumPy runs the channel on this many sooner than a GPU launches its kernels


class Link(SequenceModel[DeepSCConfig]):
    """A trained transmitter and receiver on one engine. The receiver is told each frame's length."""

    config_type = DeepSCConfig

    def __init__(self, bundle: Bundle, chain: Chain, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, chain, passed_over)
        self._tokenizer = bundle.tokenizer()

    def tokenize(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """int32 `[frames, positions]` with both marks, and the text that each frame is part of."""
        checked = [text for chunk in chunks(texts) for text in chunk]
        return framing.split(*self._tokenizer.encode(checked), self.config.max_tokens)

    def detokenize(self, tokens: Array, text_index: Array | None = None) -> list[str]:
        """The inverse of `tokenize`. With no `text_index`, each frame is one text."""
        index = None if text_index is None else to_numpy(as_array(text_index))
        return self._tokenizer.decode(*framing.join(to_numpy(self._in_vocabulary(tokens)), index))

    def transmit(self, texts: Iterable[str]) -> Frames:
        """The frames for `texts`. Each has a mean energy of 1 a symbol."""
        return self._transmit(*self.tokenize(texts))

    def transmit_tokens(self, ids: Array) -> Frames:
        """The frames for integer `ids[frames, positions]`, with both marks and 0 as padding."""
        return self._transmit(self._checked(ids), None)

    def receive(self, frames: Frames, beam: int = 1, length_penalty: float = 0.0) -> list[str]:
        """The texts in `frames`, by greedy search or, for `beam` above 1, beam search."""
        return self.detokenize(self.receive_tokens(frames, beam, length_penalty), frames.text_index)

    def receive_tokens(self, frames: Frames, beam: int = 1, length_penalty: float = 0.0) -> Array:
        """int32 `[frames, max_tokens]`, with both marks and 0 as padding."""
        return self._receive(frames, Search(beam, length_penalty))

    def send(
        self, texts: Iterable[str], channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> list[str]:
        """The texts received when `texts` are sent over `channel`, or over none."""
        return list(self.stream(texts, channel, beam, length_penalty))

    def stream(
        self, texts: Iterable[str], channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> Iterator[str]:
        """`send` in constant memory: it reads `texts` and yields results a chunk at a time."""
        search = Search(beam, length_penalty)
        pieces = chunks(texts)
        # While the engine works on one chunk, other threads decode the last and encode the next.
        with ThreadPoolExecutor(2) as pool:
            chunk, following = next(pieces, None), next(pieces, None)
            framed = self.tokenize(chunk) if chunk else None
            decoded: Future[list[str]] | None = None
            while framed is not None:
                upcoming = pool.submit(self.tokenize, following) if following else None
                received = self._send(framed[0], channel, search, framed[1])
                if decoded is not None:
                    yield from decoded.result()
                if upcoming is None:
                    yield from self.detokenize(received, framed[1])
                    return
                decoded = pool.submit(self.detokenize, received, framed[1])
                framed, following = upcoming.result(), next(pieces, None)

    def send_tokens(
        self, ids: Array, channel: AnyChannel | None = None, beam: int = 1, length_penalty: float = 0.0
    ) -> Array:
        """`send` from tokens to tokens, shaped as for `transmit_tokens` and `receive_tokens`."""
        return self._send(self._checked(ids), channel, Search(beam, length_penalty), None)

    def _send(self, tokens: Array, channel: AnyChannel | None, search: Search, text_index: Array | None) -> Array:
        if not (channel is None or callable(channel)):
            raise InputError(f"channel must be a channel, such as runtime.AWGN(snr_db=6), not {channel!r}.")
        if len(tokens):
            self._check_route(len(tokens), search.beam)
            if (received := self._chain.send(tokens, channel, search)) is not None:
                return received
        pieces, given = [], tokens
        if len(tokens) > _FEW_FRAMES and (channel is None or type(channel) in CHANNELS.values()):
            tokens = self._chain.resident(tokens)  # so that the symbols need not leave a GPU
        for start in range(0, max(len(tokens), 1), _CHUNK_FRAMES):
            rows = slice(start, start + _CHUNK_FRAMES)
            frames = self._transmit(tokens[rows], None if text_index is None else text_index[rows])
            noisy = frames if channel is None else channel(frames)
            if not isinstance(noisy, Frames) or len(noisy) != len(frames):
                raise InputError("channel must return as many Frames as it gets: use frames.with_symbols(y).")
            pieces.append(self._receive(noisy, search))
        return like(namespace(pieces[0]).concat(pieces), given)

    def _transmit(self, tokens: Array, text_index: Array | None) -> Frames:
        xp, per_token = namespace(tokens), self.config.symbols_per_token
        lengths = (tokens != PAD).sum(1)
        values = xp.zeros((*tokens.shape, 2 * per_token), dtype=xp.float32, device=tokens.device)
        if xp.any(sent := lengths > 0):
            self._check_route(len(tokens), 1)
            values[sent] = self._chain.transmit(tokens[sent])
        symbols = from_pairs(xp.reshape(values, (len(tokens), 2 * per_token * tokens.shape[1])))
        return Frames(symbols, lengths * per_token, text_index)

    def _receive(self, frames: Frames, search: Search) -> Array:
        if not isinstance(frames, Frames):
            raise InputError(f"frames must be Frames(symbols, lengths), not {type(frames).__name__}.")
        xp, per_token, most = namespace(frames.symbols), self.config.symbols_per_token, self.config.max_tokens
        lengths = frames.lengths // per_token
        if xp.any((lengths * per_token != frames.lengths) | (lengths > most)):
            raise InputError(f"lengths must be whole tokens of {per_token} symbols, {most * per_token} at most.")
        symbols = frames.finite_symbols()
        tokens = xp.zeros((len(frames), most), dtype=xp.int32, device=symbols.device)
        if xp.any(sent := lengths > 0):
            pairs = to_pairs(symbols[sent, : int(lengths.max()) * per_token])
            values = xp.reshape(pairs, (len(pairs), -1, 2 * per_token))
            self._check_route(len(values), search.beam)
            tokens[sent] = self._chain.receive(values, lengths[sent], search)
        return tokens

    def _in_vocabulary(self, ids: Array) -> Array:
        try:
            ids = as_array(ids)
        except ValueError:
            raise InputError("ids must have shape [frames, positions]. Pad shorter rows with 0.") from None
        xp = namespace(ids)
        if ids.ndim != 2:
            raise InputError(f"ids must have shape [frames, positions], not {list(ids.shape)}.")
        if ids.dtype != xp.int32 and not xp.isdtype(ids.dtype, "integral"):
            raise InputError(f"ids must be integers, not {ids.dtype}.")
        if xp.count_nonzero(outside := (ids < 0) | (ids >= self.config.vocabulary)):
            raise InputError(f"ids holds {int(ids[outside][0])}; the vocabulary is 0 to {self.config.vocabulary - 1}.")
        return ids if ids.dtype == xp.int32 else xp.astype(ids, xp.int32)

    def _checked(self, ids: Array) -> Array:
        ids, most = self._in_vocabulary(ids), self.config.max_tokens
        xp, sent = namespace(ids), ids != PAD
        if xp.count_nonzero(sent[:, 1:] > sent[:, :-1]):
            raise InputError("ids has a 0 before a token. Padding belongs at the end of a frame.")
        if ids.shape[1] <= most:
            return ids
        if xp.any(sent[:, most]):
            raise InputError(f"ids has a frame of more than {most} tokens, marks included. Split it.")
        return ids[:, :most]
