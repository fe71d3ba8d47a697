"""The pipeline of an engine that runs stages at any shape: the shared search, on batches sorted by length."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np

from runtime.arrays import Array, from_pairs, like, namespace, resized, to_numpy, to_pairs
from runtime.bundle.config import MAX_BEAM, SequenceConfig
from runtime.channels import AnyChannel, Channel
from runtime.channels.table import is_built_in
from runtime.decoding.beam import unbeatable
from runtime.decoding.kv_cache import GrowingDecoder, Ranker
from runtime.decoding.search import Search
from runtime.decoding.strategy import decode
from runtime.engines.base import Engine, Pipeline
from runtime.text.tokens import PAD

_WORTH_PROVING = 0.6
_REMEMBERED_FRAMES = 8
_RETRY = 0.002
_MOST_NOISE = 0.75  # under about 1 dB, incremental decoding is faster than speculative


class StageEngine(Engine):
    """An engine that needs only `run` and `bind` to get the shared search.

    Attributes:
        batch_tokens: How many tokens are worth putting in one batch.
        pass_overhead: The fixed cost of a decoder pass, in tokens. At 0 the search verifies no drafts.
    """

    batch_tokens: int
    pass_overhead: int

    @abstractmethod
    def bind(self, stage: str, **fixed: Array) -> Callable[..., Sequence[Array]]:
        """The stage as a function of its other inputs. It returns the outputs that update none."""

    def pipeline(self, config: SequenceConfig) -> Pipeline:
        return StagedPipeline(self, config)


class StagedPipeline(Pipeline):
    """Sorts frames by length, so that a batch has little padding, and spreads batches over workers."""

    engine: StageEngine
    shows_ranking = True

    def __init__(self, engine: StageEngine, config: SequenceConfig) -> None:
        self.engine = engine
        self.config = config
        self._proven = 1.0  # of late, the share of frames whose greedy result no beam could beat

    def transmit(self, tokens: Array) -> Array:
        ids = self.engine.asarray(tokens)
        lengths = (ids != PAD).sum(1)

        def work(engine: StageEngine, rows: Array) -> Array:
            return resized(_transmitted(engine, ids[rows], lengths[rows]), ids.shape[1])

        return like(self._in_batches(work, lengths, 1), tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        source, lengths = self.engine.asarray(values), self.engine.asarray(lengths)

        def work(engine: StageEngine, rows: Array) -> Array:
            own = lengths[rows]
            return self._received(engine, source[rows, : int(own[0])], own, search)

        return like(self._in_batches(work, lengths, search.beam), values)

    def can_send(self, tokens: Array, channel: AnyChannel | None) -> bool:
        none_empty = tokens.shape[1] and tokens[:, 0].all()
        return bool(none_empty) and (channel is None or is_built_in(channel, Channel))

    def send(self, tokens: Array, channel: Channel | None, search: Search) -> Array:
        """Each batch goes all the way on one worker."""
        ids = self.engine.asarray(tokens)
        xp = namespace(ids)
        sent = ids != PAD
        lengths = sent.sum(1, dtype=xp.int32)
        numbers = xp.arange(len(ids), dtype=xp.int64, device=ids.device) + (channel.reserve(len(ids)) if channel else 0)

        def work(engine: StageEngine, rows: Array) -> Array:
            values = _transmitted(engine, ids[rows], lengths[rows])
            if channel is not None:
                noisy = channel.apply(from_pairs(values.reshape(len(values), -1)), numbers[rows])[0]
                values = to_pairs(noisy).reshape(values.shape) * sent[rows, : values.shape[1], None]
            return self._received(engine, values, lengths[rows], search)

        return like(self._in_batches(work, lengths, search.beam), tokens)

    def leads(self, values: Array, lengths: Array, sequences: Array) -> Array:
        engine = self.engine
        values, lengths, sequences = map(engine.asarray, (values, lengths, sequences))
        fixed = self._cross_attention(engine.run("receive", **{self.config.source: values}), lengths)
        ranker = Ranker(engine.bind, engine.precision, self.config, fixed, lengths, 1)
        scores, ranked = map(to_numpy, ranker.ranked(sequences)[:2])
        own = ranked == to_numpy(sequences)[:, 1 : ranked.shape[1] + 1, None]
        return np.where(own, scores, -np.inf).max(2) - np.where(own, -np.inf, scores).max(2)

    def _cross_attention(self, received: Sequence[Array], lengths: Array) -> dict[str, Array]:
        """The decoder's inputs that come of the `receive` stage. Graphs call those keys and values `memory`."""
        keys_values = received[-2 * self.config.decoder_layers :]
        return {"lengths": lengths} | {f"memory_{i}": part for i, part in enumerate(keys_values)}

    def _received(self, engine: StageEngine, values: Array, lengths: Array, search: Search) -> Array:
        config = self.config
        fixed: dict[str, Array] = {}
        if config.source != "prompt":
            received = engine.run("receive", **{config.source: values})
            fixed = self._cross_attention(received, lengths)
        overhead = engine.pass_overhead if len(lengths) <= 2 * engine.pass_overhead else 0
        if overhead and config.source == "symbols" and _too_noisy_to_draft(values, lengths):
            overhead = 0

        def make_draft() -> Array:
            return engine.run("guess", hidden=received[0], symbols=values)[0]

        def decoded(search: Search, rows: Array = slice(None)) -> Array:
            own = {name: x[rows] for name, x in fixed.items()}
            decoder = GrowingDecoder(engine.bind, engine.precision, config, own, lengths[rows], search.beam)
            return decode(decoder, config, values[rows], lengths[rows], search, overhead, make_draft)

        if search.beam == 1 or not self._tries_greedy_first():
            return decoded(search)
        found = decoded(Search(), lengths > 0)  # on a copy of the keys and values
        scores, ranked, *_ = Ranker(engine.bind, engine.precision, config, fixed, lengths, 1).ranked(found)
        if (doubtful := ~unbeatable(found, scores, ranked, search.length_penalty)).any():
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

    def _in_batches(self, work: Callable[[StageEngine, Array], Array], lengths: Array, beam: int) -> Array:
        """What `work(engine, rows)` gives for batches of rows with the longest first, in the order of `lengths`."""
        engine = self.engine
        if len(lengths) == 1:
            return work(engine, slice(1))
        order = np.argsort(-to_numpy(lengths), kind="stable")
        sizes = to_numpy(lengths)[order]
        count = -(-int(sizes.sum()) * beam // (engine.batch_tokens * engine.workers)) * engine.workers
        batches = [engine.asarray(order[part]) for part in _parts(sizes, count)]
        pool = ThreadPoolExecutor(engine.workers)
        try:
            results = list((pool.map if engine.workers > 1 else map)(partial(work, engine.worker), batches))
        finally:
            pool.shutdown(cancel_futures=True)
        return namespace(lengths).concat(results)[engine.asarray(np.argsort(order))]


def _too_noisy_to_draft(values: Array, lengths: Array) -> bool:
    """A symbol is sent with an energy of 1, and the rest is noise. In a batch, the worst frame sets the passes."""
    received = to_numpy(values)
    symbols = int(lengths.sum()) * values.shape[2] // 2
    return float(np.vdot(received, received)) / symbols > 1 + (_MOST_NOISE if len(values) == 1 else _MOST_NOISE / 2)


def _parts(sizes: np.ndarray, count: int) -> list[slice]:
    """At most `count` runs of `sizes`, with about equal sums."""
    ends = np.cumsum(sizes, dtype=np.int64)
    cuts = np.flatnonzero(np.diff((ends - sizes) * count // ends[-1])) + 1
    return [slice(*pair) for pair in pairwise([0, *cuts.tolist(), len(sizes)])]


def _transmitted(engine: StageEngine, ids: Array, lengths: Array) -> Array:
    """The values of frames with the longest first. One pass has little fixed cost, so short runs save padding."""
    longest = int(lengths[0])
    if (count := 1 + len(ids) * longest * 4 // engine.batch_tokens) == 1:
        return engine.run("transmit", tokens=ids[:, :longest])[0]
    runs = (ids[part, : int(lengths[part.start])] for part in _parts(to_numpy(lengths), count))
    return namespace(ids).concat([resized(engine.run("transmit", tokens=run)[0], longest) for run in runs])
