"""The decoder's stages on a KV cache, as the searches need them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from runtime.arrays import Array, namespace, resized
from runtime.bundle.config import Precision, SequenceConfig
from runtime.decoding.search import Decoder
from runtime.text.tokens import PAD

_FEW_ROWS = 8  # growing their cache would cost more than its empty slots

# Takes a stage's name and some of its inputs, and gives a function of the others.
type Bind = Callable[..., Callable[..., Sequence[Array]]]


class CachedDecoder(Decoder):
    """The `decode` stage, or for a beam the `extend` stage, as the search needs it."""

    _beam: int
    _slots: int

    @property
    def stage(self) -> str:
        return "decode" if self._beam == 1 else "extend"

    def _reserve(self, window: int) -> None:
        """Make room in the cache for a pass over so many positions."""

    @abstractmethod
    def _run(self, **inputs: Array) -> Sequence[Array]: ...

    def _in_order(self, tokens: Array, positions: Array) -> Sequence[Array]:
        xp = namespace(tokens)
        self._reserve(tokens.shape[1])
        positions = xp.astype(positions, xp.int32)
        attention_mask = xp.arange(self._slots, device=tokens.device) <= positions[:, :, None]
        return self._run(tokens=tokens, positions=positions, slots=positions, visible=attention_mask)

    def best(self, tokens: Array, positions: Array) -> Array:
        return self._in_order(tokens, positions)[0]

    def top(self, tokens: Array, positions: Array, ancestry: Array) -> tuple[Array, Array]:
        xp = namespace(tokens)
        self._reserve(1)
        positions = xp.astype(positions, xp.int32)
        slots = positions * self._beam + xp.arange(self._beam, dtype=xp.int32, device=tokens.device)
        attention_mask = resized(ancestry, self._slots, axis=2)
        scores, candidates, *_ = self._run(tokens=tokens, positions=positions, slots=slots, visible=attention_mask)
        return scores, candidates


class GrowingDecoder(CachedDecoder):
    """Attention may read the whole cache, so the cache starts short and loses its finished sequences.

    `fixed` holds the sources' lengths and cross-attention's keys and values. Rows move within those arrays.
    """

    shrinks = True

    def __init__(
        self,
        bind: Bind,
        precision: Precision,
        config: SequenceConfig,
        fixed: dict[str, Array],
        lengths: Array,
        beam: int,
    ) -> None:
        self._bind_stage = bind
        self._config = config
        self._fixed = fixed
        self._beam = beam
        self._slots = self._reached = 0
        self._growth = 8 if len(lengths) > _FEW_ROWS else 64  # positions
        xp, layer = namespace(lengths), config.layer
        shape = 2 * config.decoder_layers, len(lengths), layer.heads, 0, layer.head_width
        dtype = xp.float16 if precision == "fp16" else xp.float32
        self._cache = xp.zeros(shape, dtype=dtype, device=lengths.device)

    def _bind(self) -> None:
        cache = {f"cache_{i}": part for i, part in enumerate(self._cache)}
        self._bound = self._bind_stage(self.stage, **self._fixed, **cache)

    def _run(self, **inputs: Array) -> Sequence[Array]:
        return self._bound(**inputs)

    def _reserve(self, window: int) -> None:
        """No sequence is further than all windows so far, and a window may reach past the longest sequence."""
        self._reached = min(self._reached, self._config.steps) + window
        if self._reached * self._beam > self._slots:
            most = self._config.max_tokens * (2 if self._beam == 1 else self._beam)
            self._slots = min(-(-self._reached // self._growth) * self._growth * self._beam, most)
            self._cache = resized(self._cache, self._slots, axis=3)
            self._bind()

    def keep(self, rows: Array) -> None:
        count = len(rows)
        if (moved := rows >= count).any():
            self._cache[:, :count][:, moved] = self._cache[:, rows[moved]]
            for x in self._fixed.values():
                x[:count][moved] = x[rows[moved]]
        self._cache = self._cache[:, :count]
        self._fixed = {name: x[:count] for name, x in self._fixed.items()}
        self._bind()


class Ranker(GrowingDecoder):
    """The `extend` stage on whole sequences, in one pass."""

    stage = "extend"

    def ranked(self, sequences: Array) -> Sequence[Array]:
        xp = namespace(sequences)
        window = max(2, int(xp.count_nonzero(xp.any(sequences[:, 1:] != PAD, axis=0))))
        tokens = sequences[:, :window]
        return self._in_order(tokens, xp.arange(window, device=tokens.device) + 0 * tokens)
