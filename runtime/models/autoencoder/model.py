"""`runtime.Autoencoder`: messages to symbols and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from runtime.arrays import Array, from_pairs, like, namespace, to_numpy
from runtime.bundle import Bundle
from runtime.bundle.manifest import WEIGHTS
from runtime.channels import Channel
from runtime.channels.messages import as_values, checked_messages, checked_symbols
from runtime.channels.table import is_built_in, named_symbol_channel
from runtime.channels.unequalized import SymbolChannel
from runtime.engines.base import Engine
from runtime.errors import InputError
from runtime.models.autoencoder import regions
from runtime.models.autoencoder.adaptation import Adaptation, Call, Trained
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.scale import stray_gain_db
from runtime.models.base import StageModel

MAX_COUNT = 10**15
_CPU_SLAB = 1 << 15  # messages for one thread at a time
_CACHED_VALUES = 1 << 18  # a stage is fastest on a CPU while its widest tensor stays in the cache

AnyChannel = Callable[[Array], Array]


class _Receiver(NamedTuple):
    """An adaptation as one engine runs it. It is replaced whole, so a call never mixes two."""

    adaptation: Adaptation
    call: Call
    regions: regions.Regions | None


class Autoencoder(StageModel[Config]):
    """A learned constellation and its receiver. NumPy arrays give NumPy arrays, and tensors stay on their device."""

    config_type = Config

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, engine, passed_over)
        self._weights = bundle.tensors(WEIGHTS)
        self._trained = Trained(self.config, self._weights)
        self._constellation = from_pairs(self._trained.points)
        self._kernels: Any = engine if engine.spec.own_pipeline else None  # they send, decide and count by themselves
        self._cpu = engine.device == "cpu" and not self._kernels
        self._slab = _CPU_SLAB if self._cpu else self.config.largest_sizes()[-1]["batch"]
        self._rows = max(16, _CACHED_VALUES // self.config.widest) if self._cpu else self._slab
        self.set_adaptation(Adaptation.stored(self._weights))

    def __reduce__(self) -> tuple[Any, ...]:
        return (*super().__reduce__(), self.adaptation)

    def __setstate__(self, adaptation: Adaptation) -> None:
        self.set_adaptation(adaptation)

    @property
    def constellation(self) -> np.ndarray:
        """complex64 `[messages, symbols]`."""
        return self._constellation.copy()

    @property
    def adaptation(self) -> Adaptation:
        return self._receiver.adaptation

    def set_adaptation(self, adaptation: Adaptation | np.ndarray | str | PathLike[str] | None) -> None:
        """Receive with an adaptation, that of the bundle at a path, bare affine parameters, or with none."""
        if isinstance(adaptation, str | PathLike):
            weights = Bundle(adaptation, graphs=False, model=self.config.model).tensors(WEIGHTS)
            trained = [name for name in weights.keys() | self._weights.keys() if not name.startswith("adapted_")]
            if not all(np.array_equal(weights.get(name, ()), self._weights.get(name, ())) for name in trained):
                raise InputError(f"{adaptation} was not adapted from this model. Load it by itself.")
            adaptation = Adaptation.stored(weights)
        elif not isinstance(adaptation, Adaptation):
            adaptation = Adaptation() if adaptation is None else Adaptation("affine", adaptation)
        call = self._trained.call(adaptation)
        drawn = (self.engine_spec.arrays, self.precision) == ("numpy", "fp32") and regions.can_draw(self.config, call)
        placed = Call(call.stage, {name: self._engine.asarray(x) for name, x in call.inputs.items()})
        grid = regions.Regions(self.config, self._weights, call) if drawn else None
        self._receiver = _Receiver(adaptation, placed, grid)

    def channel(self, name: str, snr_db: float | None = None, seed: int | None = None, **options: Any) -> SymbolChannel:
        """Make a simulated channel for this constellation, at an Es/N0 in dB. Fading takes training's noise."""
        options.setdefault("noise_deviation", float(self._weights["noise_deviation"]))
        return named_symbol_channel(name, self._trained.points, snr_db, seed, **options)

    def transmit(self, messages: Array) -> Array:
        """Map messages, integers `[n]` below `config.messages`, to their symbols, complex64 `[n, symbols]`."""
        messages = checked_messages(messages, self.config.messages)
        return namespace(messages).take(like(self._constellation, messages), messages, axis=0)

    def receive(self, symbols: Array) -> Array:
        """Decide the likeliest message, int32 `[n]`, for each row of `symbols`, complex `[n, symbols]`."""
        values, receiver = as_values(checked_symbols(symbols, self.config.symbols)), self._receiver
        if 0 < len(values) <= self._slab:
            return like(self._decide(receiver, self._engine, values), values)
        return self._gathered(values, lambda engine, rows: self._decide(receiver, engine, values[rows]))

    def probabilities(self, symbols: Array) -> Array:
        """Give each message's probability, float32 `[n, messages]`, for `symbols`, complex `[n, symbols]`."""
        values, call = as_values(checked_symbols(symbols, self.config.symbols)), self._receiver.call
        xp = namespace(values)
        if not len(values):
            return xp.zeros((0, self.config.messages), dtype=xp.float32, device=values.device)
        scores = self._gathered(values, lambda engine, rows: self._outputs(call, engine, values[rows])[1])
        odds = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
        return odds / xp.sum(odds, axis=1, keepdims=True)

    def stray_gain_db(self, symbols: Array) -> float:
        """By how much the symbols are stronger than this receiver expects, or 0 where they show no such gain."""
        values = as_values(checked_symbols(symbols, self.config.symbols))
        return stray_gain_db(self._trained, self.adaptation, to_numpy(values))

    def send(self, messages: Array, channel: AnyChannel | None = None) -> Array:
        """Transmit messages over a channel, and return those that arrive, int32 `[n]`.

        Args:
            messages: Integers `[n]` below `config.messages`.
            channel: What `self.channel` made, any function from symbols to symbols, or `None`.
        """
        if not self._built_in(channel):
            return self.receive(self._through(channel, self.transmit(messages)))
        assert isinstance(channel, SymbolChannel)
        messages, receiver = checked_messages(messages, self.config.messages), self._receiver
        first = channel.reserve(len(messages))

        def work(engine: Engine, rows: slice) -> Array:
            if self._kernels:
                return self._kernels.send(receiver.call, channel, first + rows.start, messages[rows])
            part = messages[rows] if self._cpu else engine.asarray(messages[rows])
            return self._decide(receiver, engine, as_values(channel.carry(part, first + rows.start)))

        return self._gathered(messages, work)

    def count_errors(self, channel: AnyChannel | None, count: int) -> int:
        """How many of `count` messages arrive wrong. All messages are sent in turn, and memory does not grow."""
        if not isinstance(count, Integral) or not 0 <= count <= MAX_COUNT:
            raise InputError(f"count must be a whole number from 0 to {MAX_COUNT:.0e}, not {count!r}.")
        count = int(count)
        last = self.config.messages - 1
        receiver = self._receiver
        if not self._built_in(channel):
            batches = (np.arange(rows.start, rows.stop) & last for rows in self._slabs(count))
            return sum(int((self.send(messages, channel) != messages).sum()) for messages in batches)
        assert isinstance(channel, SymbolChannel)
        first = channel.reserve(count)
        if self._kernels:
            return int(self._kernels.count_errors(receiver.call, channel, first, count))
        place = np.zeros(0) if self._cpu else self._engine.asarray(np.zeros(0))

        def work(engine: Engine, rows: slice) -> int:
            messages = namespace(place).arange(first + rows.start, first + rows.stop, device=place.device) & last
            values = as_values(channel.carry(messages, first + rows.start))
            return int((like(self._decide(receiver, engine, values), messages) != messages).sum())

        return sum(self._spread(work, self._slabs(count)))

    def _built_in(self, channel: AnyChannel | None) -> bool:
        """Whether this is one of our channels, which may carry the parts of a batch in any order."""
        if isinstance(channel, SymbolChannel) and not np.array_equal(channel.points, self._trained.points):
            raise InputError("channel was made for another constellation. Make one with this model's `channel`.")
        return is_built_in(channel, SymbolChannel)

    @staticmethod
    def _through(channel: AnyChannel | None, symbols: Array) -> Array:
        if channel is None:
            return symbols
        if not callable(channel) or isinstance(channel, type | Channel):
            raise InputError(f'channel must be one for symbols, such as model.channel("awgn", 17), not {channel!r}.')
        received = channel(symbols)
        if np.shape(received)[:1] != (len(symbols),):
            raise InputError("channel must return as many rows of symbols as it gets.")
        return received

    def _slabs(self, count: int) -> Iterator[slice]:
        return (slice(start, min(start + self._slab, count)) for start in range(0, count, self._slab))

    def _gathered(self, rows: Array, work: Callable[[Engine, slice], Array]) -> Array:
        xp = namespace(rows)
        if 0 < len(rows) <= self._slab or (self._kernels and len(rows)):
            return like(work(self._engine, slice(0, len(rows))), rows)
        pieces = [like(piece, rows) for piece in self._spread(work, self._slabs(len(rows)))]
        return xp.concat(pieces) if pieces else xp.zeros(0, dtype=xp.int32, device=rows.device)

    def _outputs(self, call: Call, engine: Engine, values: Array) -> Sequence[Array]:
        return self._in_rows(engine, call.stage, self._rows, {"values": values}, **call.inputs)

    def _decide(self, receiver: _Receiver, engine: Engine, values: Array) -> Array:
        if self._kernels:
            return self._kernels.decide(receiver.call, values)
        network = partial(self._outputs, receiver.call, engine)
        return receiver.regions.decide(engine.asarray(values), network) if receiver.regions else network(values)[0]
