"""Sending one bundle's sentences, through its link or a baseline, and scoring what arrives."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import open_model
from bench.metrics.tally import Tally
from bench.models.deepsc import protocol
from bench.models.deepsc.corpus import Corpus
from bench.models.deepsc.huffman import Huffman
from bench.models.deepsc.power import Power, at_unit_energy
from bench.models.deepsc.sentences import Sentences
from bench.models.deepsc.similarity import Embedder
from bench.sweep.grid import Cell, System
from bench.sweep.settings import Settings
from bench.sweep.study import FADING_CHANNELS
from runtime import AWGN, Frames, Link
from runtime.arrays import to_numpy
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.channels import AnyChannel, Channel
from runtime.channels.quantizer import Quantizer
from runtime.models.deepsc.config import Config
from runtime.text.tokenizer import WordTokenizer
from runtime.text.tokens import PAD

EXAMPLES = 5

# What is sent, and a function from a channel to the tokens that are received through it.
Passage = tuple[Frames, Callable[[AnyChannel], np.ndarray]]


class _Shared:
    """What the cells have in common on one part, each thing made once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            made: T = self._made[key]
        return made


def _through(channel: AnyChannel, frames: Frames, sentences: Sentences) -> Frames:
    """Other cells send the same frames, so a channel gets a copy that it may write to."""
    return channel(Frames(frames.symbols.copy(), frames.lengths.copy(), sentences.text_index.copy()))


class Evaluator:
    """`bounds` are the texts at which the corpus is cut into parts."""

    def __init__(
        self, settings: Settings, path: Path, corpus: Corpus, bounds: Sequence[int],
        huffman: Huffman | None, embedder: Embedder | None,
    ) -> None:  # fmt: skip
        bundle = Bundle(path, graphs=False)
        self._settings = settings
        self._path = path
        self._config = bundle.config(Config)
        self._corpus = corpus
        self._bounds = bounds
        self._huffman = huffman
        self._embedder = embedder
        self._tokenizer = WordTokenizer(corpus.words) if corpus.words else bundle.tokenizer()
        self._public = protocol.PublicTransmitter(path) if settings.protocol == "public" else None
        self._links: dict[Precision | None, Link] = {}
        self._shared: Callable[[int], _Shared] = lru_cache(2)(lambda part: _Shared())

    def open(self, system: System, threads: int) -> Link:
        engine, precision = self._settings.engine, system.precision
        if precision not in self._links:
            self._links[precision] = open_model(Link, self._path, engine, precision, threads)
        link = self._links[precision]
        if link.device == "cuda":  # compiling kernels and capturing graphs is part of loading
            link.send_tokens(self._sentences(0).sent, AWGN(0, 0), system.beam)
        return link

    def _sentences(self, part: int) -> Sentences:
        (start, stop), words = self._bounds[part : part + 2], self._config.vocabulary
        return Sentences(self._corpus, self._tokenizer, words, start, stop, self._public is not None)

    def measure(self, cell: Cell, part: int, channel: Callable[[int, int], AnyChannel]) -> Tally:
        """`channel(repeat, first_frame)` is the cell's channel."""
        shared, repeats = self._shared(part), self._settings.repeats
        sentences = shared.once("sentences", lambda: self._sentences(part))
        sent, receive = self._passage(cell, sentences, shared)
        power = shared.once((cell.system._replace(beam=1), cell.bits), lambda: Power.of(sent, self._lengths(sentences)))
        first = sentences.first_text // protocol.BATCH if self._public else sentences.first_frame
        totals: dict[str, np.ndarray] = {}
        examples: list[tuple[str, str]] = []
        for repeat in range(repeats):
            received = receive(channel(repeat, first))
            scores = sentences.score(received)
            if self._embedder:
                scores |= self._embedder.compare(sentences.texts(sentences.tokens), sentences.texts(received))
            totals = {name: totals.get(name, 0.0) + values for name, values in scores.items()}
            if part == repeat == 0:
                examples += zip(*(sentences.texts(x, EXAMPLES) for x in (sentences.tokens, received)), strict=True)
        # The unit is the sentence with all its repeats. One that has no word to score is left out.
        scored = totals["words"] > 0
        units = {name: values / repeats for name, values in totals.items()} | {"scored": scored}
        units |= {name: sentences.by_text(values) for name, values in power.by_frame.items()}
        units = {name: values * scored for name, values in units.items()}
        peaks = {"peak": power.peak}
        if self._public:
            peaks["snr_db"] = protocol.unit_snr_db(cell.kind, cell.snr_db)
            if cell.kind in FADING_CHANNELS:  # a batch's sentences share a fade, and are not independent
                units = {name: np.add.reduceat(x, range(0, len(x), protocol.BATCH)) for name, x in units.items()}
        return Tally.of(units, peaks, examples)

    def replay(self, cell: Cell, part: int, channel: Callable[[int, int], AnyChannel]) -> None:
        """Send what `measure` sends through a channel of the caller's own, and decode nothing."""
        shared = self._shared(part)
        sentences = shared.once("sentences", lambda: self._sentences(part))
        sent, _ = self._passage(cell, sentences, shared)
        for repeat in range(self._settings.repeats):
            _through(channel(repeat, sentences.first_frame), sent, sentences)

    def _lengths(self, sentences: Sentences) -> np.ndarray:
        return (sentences.sent != PAD).sum(1) * self._config.symbols_per_token

    def _passage(self, cell: Cell, sentences: Sentences, shared: _Shared) -> Passage:
        if cell.system.baseline:
            return self._classical(cell, sentences, self._lengths(sentences), shared)
        return (self._as_public if self._public else self._learned)(cell, sentences, shared)

    def _learned(self, cell: Cell, sentences: Sentences, shared: _Shared) -> Passage:
        link = self._links[cell.system.precision]
        search = (cell.system.beam, self._settings.length_penalty)
        frames = shared.once(("frames", cell.system.precision), lambda: link.transmit_tokens(sentences.sent))
        if cell.bits:
            frames, _ = at_unit_energy(Quantizer(cell.bits)(frames))

        def receive(channel: AnyChannel) -> np.ndarray:
            if link.device == "cuda" and isinstance(channel, Channel) and not cell.bits:
                # A GPU transmits again in less time than the host takes to draw the noise.
                return to_numpy(link.send_tokens(sentences.sent, channel, *search))
            return to_numpy(link.receive_tokens(_through(channel, frames, sentences), *search))

        return frames, receive

    def _as_public(self, cell: Cell, sentences: Sentences, shared: _Shared) -> Passage:
        link, transmitter = self._links[cell.system.precision], self._public
        assert transmitter is not None
        starts = np.searchsorted(sentences.text_index, range(0, sentences.count + protocol.BATCH, protocol.BATCH))
        batches = [slice(*pair) for pair in pairwise(starts)]
        frames = shared.once("frames", lambda: transmitter.transmit(sentences.sent, batches))

        def receive(channel: AnyChannel) -> np.ndarray:
            tokens = link.receive_tokens(protocol.carry_batches(frames, batches, channel))
            return to_numpy(tokens)[:, : 1 + protocol.STEPS]

        return frames, receive

    def _classical(self, cell: Cell, sentences: Sentences, lengths: np.ndarray, shared: _Shared) -> Passage:
        from bench.models.deepsc.baseline import Transmission

        name, huffman = cell.system.baseline, self._huffman
        assert name is not None
        assert huffman is not None
        sending = shared.once(
            ("coded", name, cell.bits), lambda: Transmission(name, huffman, sentences.tokens, lengths, cell.bits)
        )

        def receive(channel: AnyChannel) -> np.ndarray:
            if isinstance(channel, Channel):
                channel.equalizer = "zf"  # MMSE only rescales each symbol, which an exact demapper would undo
            return sending.receive(_through(channel, sending.frames, sentences), 10 ** (-cell.snr_db / 10))

        return sending.frames, receive
