"""What the searches share: their settings, the decoder that they drive, and dropping finished sequences.

Sequences are int32 `[batch, length]`, as NumPy arrays or as tensors: BOS, tokens up to the first EOS, then padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from runtime.arrays import Array, namespace
from runtime.bundle.config import MAX_BEAM
from runtime.errors import InputError

_KEPT_SHARE = 0.8


@dataclass(frozen=True)
class Search:
    """A beam of 1 is greedy. Beams rank sequences by log-probability over `tokens ** length_penalty`."""

    beam: int = 1
    length_penalty: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.beam, int | Integral) or not 1 <= self.beam <= MAX_BEAM:
            raise InputError(f"beam must be a whole number from 1 to {MAX_BEAM}, not {self.beam!r}.")
        if not isinstance(self.length_penalty, float | Real) or not 0 <= self.length_penalty <= 10:
            raise InputError(f"length_penalty must be from 0 to 10, not {self.length_penalty!r}.")


# A search's state is a named tuple of arrays, each with a row for every sequence. A step keeps every shape, and reads
# no value unless its decoder shrinks, so it can be a CUDA graph. Its summary starts with the unfinished sequences.
type Summary = Sequence[Any]
type Step[State] = Callable[[Decoder, State, Any], tuple[State, Summary]]


class Decoder(ABC):
    """A decoder with a KV cache of slots for each sequence of a batch. `shrinks` says whether it can `keep`."""

    shrinks = False

    @abstractmethod
    def best(self, tokens: Array, positions: Array) -> Array:
        """The likeliest token behind each of `tokens[batch, window]`, cached at slots `positions`."""

    @abstractmethod
    def top(self, tokens: Array, positions: Array, ancestry: Array) -> tuple[Array, Array]:
        """Log-probabilities and ids, `[batch, beam, beam]`, of the likeliest tokens behind `tokens[batch, beam]`.

        Hypothesis `i` is cached at slot `position * beam + i`, and attends to the slots that its ancestry marks.
        """

    def keep(self, rows: Array) -> None:
        """Forget every sequence but `rows`, each of which keeps its place or takes a forgotten one's."""
        raise NotImplementedError

    def advance[State: tuple](self, step: Step[State], state: State, setting: float) -> tuple[State, Summary]:
        """Take a step."""
        return step(self, state, setting)


def worth_dropping(decoder: Decoder, unfinished: int, batch: int) -> bool:
    """Dropping finished sequences has a fixed cost, so wait for a share of them."""
    return not unfinished or (decoder.shrinks and unfinished <= _KEPT_SHARE * batch)


def drop_finished[State: tuple](decoder: Decoder, state: State, owners: Array, done: Array) -> tuple[State, Array]:
    """The state and the `owners`, which are rows of the result, without the sequences that are `done`.

    The last live sequences take the places of finished ones, so that little of the KV cache moves.
    """
    xp = namespace(done)
    live = xp.nonzero(~done)[0]
    if count := len(live):
        late = live[live >= count]
        live = xp.arange(count, device=done.device)
        live[done[:count]] = late
        decoder.keep(live)
        state = type(state)(*(field[live] for field in state))
    return state, owners[live]
