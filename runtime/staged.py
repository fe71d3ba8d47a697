"""The chain on any engine that runs stages, with the shared search."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from runtime import search as searches
from runtime.architecture import END, MAX_BEAM, PAD, SequenceConfig
from runtime.arrays import Array, like, namespace, resized, to_numpy
from runtime.chain import Chain
from runtime.engines.base import StageEngine
from runtime.search import Search

_WORTH_PROVING = 0.6
_REMEMBERED_FRAMES = 8
_RETRY = 0.002


def first_guess(words: Array, lengths: Array, positions: int) -> Array:
    """`words` as guesses for all positions, with the end mark where each frame's length puts it."""
    xp = namespace(words)
    return xp.where(xp.arange(positions, device=words.device) >= lengths[:, None] - 1, END, resized(words, positions))


def decode(decoder: searches.Decoder, config: SequenceConfig, source: Array, search: Search, overhead: int) -> Array:
    """Search with no guess, but that a prompt is followed by its last token."""
    xp = namespace(source)
    if config.source == "prompt":
        columns = xp.arange(config.max_tokens, device=source.device)
        guess = source[:, xp.where(columns < source.shape[1], columns, -1)]
        return searches.greedy(decoder, guess, overhead, source.shape[1])
    blank = xp.zeros((len(source), config.max_tokens), dtype=xp.int32, device=source.device)
    if search.beam > 1:
        return searches.beam(decoder, blank, search.beam, search.length_penalty)
    return searches.greedy(decoder, blank, 0)


class CachedDecoder(searches.Decoder):
    """The `decode` stage, or for a beam the `extend` stage, as the search needs it."""

    _beam: int
    _slots: int

    @property
    def stage(self) -> str:
        return "decode" if self._beam == 1 else "extend"

    def _reserve(self, positions: Array) -> None:
        """Make room in the cache for `positions`."""

    @abstractmethod
    def _run(self, **inputs: Array) -> Sequence[Array]: ...

    def _in_order(self, tokens: Array, positions: Array) -> Sequence[Array]:
        xp = namespace(tokens)
        self._reserve(positions)
        positions = xp.astype(positions, xp.int32)
        visible = xp.arange(self._slots, device=tokens.device) <= positions[:, :, None]
        return self._run(tokens=tokens, positions=positions, slots=positions, visible=visible)

    def best(self, tokens: Array, positions: Array) -> Array:
        return self._in_order(tokens, positions)[0]

    def top(self, tokens: Array, positions: Array, lineage: Array) -> tuple[Array, Array]:
        xp = namespace(tokens)
        self._reserve(positions)
        positions = xp.astype(positions, xp.int32)
        slots = positions * self._beam + xp.arange(self._beam, dtype=xp.int32, device=tokens.device)
        visible = resized(lineage, self._slots, axis=2)
        scores, words, *_ = self._run(tokens=tokens, positions=positions, slots=slots, visible=visible)
        return scores, words


class _GrowingDecoder(CachedDecoder):
    """Attention reads the whole cache, so the cache starts short and loses its finished sequences."""

    shrinks = True
    _GROWTH = 8  # positions

    def __init__(
        self, engine: StageEngine, config: SequenceConfig, fixed: dict[str, Array], lengths: Array, beam: int
    ) -> None:
        self._engine, self._fixed, self._beam, self._slots = engine, fixed, beam, 0
        xp, layer = namespace(lengths), config.layer
        dtype = xp.float16 if engine.precision == "fp16" else xp.float32
        empty = xp.zeros((len(lengths), layer.heads, 0, layer.head_width), dtype=dtype, device=lengths.device)
        self._cache = {f"cache_{i}": empty for i in range(2 * config.decoder_layers)}

    def _bind(self) -> None:
        self._bound = self._engine.bind(self.stage, **self._fixed, **self._cache)

    def _run(self, **inputs: Array) -> Sequence[Array]:
        return self._bound(**inputs)

    def _reserve(self, positions: Array) -> None:
        if (slots := (int(positions.max()) // self._GROWTH + 1) * self._GROWTH * self._beam) > self._slots:
            self._slots = slots
            self._cache = {name: resized(x, slots, axis=2) for name, x in self._cache.items()}
            self._bind()

    def keep(self, rows: Array) -> None:
        self._fixed = {name: x[rows] for name, x in self._fixed.items()}
        self._cache = {name: x[rows] for name, x in self._cache.items()}
        self._bind()


class _Ranker(_GrowingDecoder):
    """The `extend` stage on whole sequences, in one pass."""

    stage = "extend"

    def ranked(self, sequences: Array) -> Sequence[Array]:
        xp = namespace(sequences)
        window = max(2, int(xp.count_nonzero(xp.any(sequences[:, 1:] != PAD, axis=0))))
        tokens = sequences[:, :window]
        return self._in_order(tokens, xp.arange(window, device=tokens.device) + 0 * tokens)


class StagedChain(Chain):
    """Sorts frames by length, so that a batch has little padding, and spreads batches over workers."""

    def __init__(self, engine: StageEngine, config: SequenceConfig) -> None:
        self.engine, self.config = engine, config
        self.name, self.precision, self.device = engine.name, engine.precision, engine.device
        self._proven = 1.0  # of late, the share of frames whose greedy result no beam could beat

    def resident(self, array: Array) -> Array:
        return self.engine.asarray(array)

    def transmit(self, tokens: Array) -> Array:
        ids = self.engine.asarray(tokens)

        def work(engine: StageEngine, rows: Array, longest: int) -> Array:
            return resized(engine.run("transmit", tokens=ids[rows, :longest])[0], ids.shape[1])

        # One pass has little fixed cost, so smaller batches, with less padding, are better here.
        return like(self._in_batches(work, (ids != PAD).sum(1), self.engine.batch_tokens // 4), tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        lengths = self.engine.asarray(lengths)
        work = partial(self._receive, self.engine.asarray(values), lengths, search)
        return like(self._in_batches(work, lengths, self.engine.batch_tokens // search.beam), values)

    def _receive(
        self, values: Array, lengths: Array, search: Search, engine: StageEngine, rows: Array, longest: int
    ) -> Array:
        config, values, lengths = self.config, values[rows, :longest], lengths[rows]
        fixed: dict[str, Array] = {}
        if config.source != "prompt":
            received = engine.run("receive", **{config.source: values})
            memory = received[-2 * config.decoder_layers :]
            fixed = {"lengths": lengths} | {f"memory_{i}": m for i, m in enumerate(memory)}
        overhead = engine.pass_overhead if len(lengths) <= engine.pass_overhead else 0

        def decoded(search: Search, own: Array = slice(None)) -> Array:
            decoder = _GrowingDecoder(engine, config, {k: x[own] for k, x in fixed.items()}, lengths[own], search.beam)
            if config.source != "symbols" or search.beam > 1 or not overhead:
                return decode(decoder, config, values[own], search, overhead)
            guess = engine.run("guess", hidden=received[0], symbols=values)[0]
            return searches.greedy(decoder, first_guess(guess, lengths, config.max_tokens), overhead)

        if search.beam == 1 or not self._tries_greedy_first():
            return decoded(search)
        found = decoded(Search())
        scores, words, *_ = _Ranker(engine, config, fixed, lengths, 1).ranked(found)
        if (doubtful := ~searches.unbeatable(found, scores, words, search.length_penalty)).any():
            found[doubtful] = decoded(search, doubtful)
        weight = len(found) / (len(found) + _REMEMBERED_FRAMES)
        self._proven += weight * (1 - int(doubtful.sum()) / len(found) - self._proven)
        return found

    def _tries_greedy_first(self) -> bool:
        """Proving greedy results best spares a beam most of its work at a good SNR, and changes no result.

        Where too few proofs hold, it is tried only now and then.
        """
        if self.config.source != "symbols" or self.config.steps > MAX_BEAM or not self.engine.pass_overhead:
            return False
        if self._proven < _WORTH_PROVING:
            self._proven += _RETRY
        return self._proven >= _WORTH_PROVING

    def _in_batches(self, work: Callable[[StageEngine, Array, int], Array], lengths: Array, tokens: int) -> Array:
        """What `work(engine, rows, longest)` gives for batches of about `tokens`, in the order of `lengths`."""
        engine, sizes = self.engine, to_numpy(lengths)
        if len(sizes) == 1:
            return work(engine, slice(1), int(sizes[0]))
        order = np.argsort(-sizes, kind="stable")
        before, total = np.cumsum(sizes[order]) - sizes[order], int(sizes.sum())
        count = -(-total // (tokens * engine.workers)) * engine.workers
        batches = np.split(order, np.flatnonzero(np.diff(before * count // total)) + 1)

        def run(rows: np.ndarray) -> Array:
            return work(engine.worker, engine.asarray(rows), int(sizes[rows[0]]))

        pool = ThreadPoolExecutor(engine.workers)
        try:
            results = list(pool.map(run, batches) if engine.workers > 1 else map(run, batches))
        finally:
            pool.shutdown(cancel_futures=True)
        return namespace(lengths).concat(results)[engine.asarray(np.argsort(order))]
