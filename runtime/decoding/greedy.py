"""Greedy search by incremental decoding: one token a pass, on the KV cache."""

from typing import NamedTuple

from runtime.arrays import Array, namespace
from runtime.decoding.search import Decoder, drop_finished, worth_dropping
from runtime.decoding.speculative import speculative_search
from runtime.text.tokens import BOS, EOS


class _Last(NamedTuple):
    """Each sequence's newest token, its position, and whether the sequence goes on."""

    tokens: Array
    positions: Array
    live: Array


def greedy_search(decoder: Decoder, blank: Array) -> Array:
    """The greedy sequences, for as many of as many tokens as `blank`, int32 `[batch, length]`, holds."""
    if not decoder.shrinks:  # its steps must keep their shapes, as those with a window of 1 do
        return speculative_search(decoder, blank, 0)
    xp = namespace(blank)
    owners = xp.arange(len(blank), device=blank.device)
    result = xp.zeros_like(blank)
    result[:, 0] = BOS
    state = _Last(result[:, :1], xp.zeros_like(blank[:, :1]), result[:, :1] == BOS)
    for position in range(1, blank.shape[1]):
        tokens = decoder.best(state.tokens, state.positions) * state.live
        result[owners, position] = tokens[:, 0]
        state = _Last(tokens, state.positions + 1, state.live & (tokens != EOS))
        if worth_dropping(decoder, int(xp.count_nonzero(state.live)), len(owners)):
            state, owners = drop_finished(decoder, state, owners, ~state.live[:, 0])
            if not len(owners):
                break
    return result
