"""Beam search. Hypotheses share one KV cache through an attention mask, so the cache is never reordered."""

import math
from typing import NamedTuple

from runtime.arrays import Array, namespace
from runtime.decoding.search import Decoder, Summary, drop_finished, worth_dropping
from runtime.text.tokens import BOS, EOS

_PROOF_MARGIN = 0.1  # in log-probability, for rounding


class Beams(NamedTuple):
    """The hypotheses, with the `best` finished score and its `result`. A dead hypothesis scores minus infinity.

    `ancestry[batch, beam, slots]` marks the cache slots that each hypothesis descends from.
    """

    history: Array
    scores: Array
    ancestry: Array
    best: Array
    result: Array
    position: Array


def beam_search(decoder: Decoder, blank: Array, width: int, length_penalty: float) -> Array:
    """The best finished hypotheses, for as many sequences of as many tokens as `blank`, int32 `[batch, length]`."""
    xp, device = namespace(blank), blank.device
    batch, length = blank.shape
    history = xp.zeros((batch, width, length), dtype=blank.dtype, device=device)
    history[:, :, 0] = BOS
    scores = xp.full((batch, width), -math.inf, dtype=xp.float32, device=device)
    best = scores[:, 0] + 0
    scores[:, 0] = 0
    ancestry = xp.zeros((batch, width, length * width), dtype=xp.bool, device=device)
    owners = xp.arange(batch, device=device)
    result = xp.zeros_like(blank)
    state = Beams(history, scores, ancestry, best, xp.zeros_like(blank), xp.zeros_like(owners)[:, None])
    while len(owners):
        state, summary = decoder.advance(_extend, state, length_penalty)
        if worth_dropping(decoder, int(summary[0]), len(owners)):
            done = xp.all(state.scores == -math.inf, axis=1)
            result[owners[done]] = state.result[done]
            state, owners = drop_finished(decoder, state, owners, done)
    return result


def _extend(decoder: Decoder, state: Beams, length_penalty: float) -> tuple[Beams, Summary]:
    """Keep the likeliest extensions. Those that end leave the beam, and the best one is remembered.

    A hypothesis that can no longer beat it is dropped, which changes no result.
    """
    history, scores, ancestry, best, result, position = state
    xp, device = namespace(history), history.device
    batch, width, length = history.shape
    steps = length - 1
    rows = xp.arange(batch, device=device)[:, None]
    beams = xp.arange(width, device=device)
    ancestry = ancestry | (xp.arange(ancestry.shape[2], device=device) == (position * width + beams)[:, :, None])
    log_probabilities, candidates = decoder.top(history[rows, beams, position], position + 0 * beams, ancestry)

    totals = xp.reshape(scores[:, :, None] + log_probabilities, (batch, -1))
    chosen = xp.argsort(-totals, axis=1, stable=True)[:, :width]
    parents = rows, chosen // candidates.shape[2]
    scores = totals[rows, chosen]
    tokens = xp.reshape(candidates, totals.shape)[rows, chosen]
    position = position + 1
    history = xp.where(xp.arange(length, device=device) == position[:, :, None], tokens[:, :, None], history[parents])
    ancestry = ancestry[parents]

    ended = (tokens == EOS) | (position == steps)
    if decoder.shrinks and not xp.count_nonzero(ended) + xp.count_nonzero(best != -math.inf):
        return Beams(history, scores, ancestry, best, result, position), [batch]
    final = xp.where(ended, scores / xp.astype(position, xp.float32) ** length_penalty, -math.inf)
    winner = rows[:, 0], xp.argmax(final, axis=1)
    result = xp.where((final[winner] > best)[:, None], history[winner], result)
    best = xp.maximum(best, final[winner])
    scores = xp.where(ended | (scores / steps**length_penalty <= best[:, None]), -math.inf, scores)
    return Beams(history, scores, ancestry, best, result, position), [xp.count_nonzero((scores > -math.inf).any(1))]


def unbeatable(sequences: Array, log_probabilities: Array, ranked: Array, length_penalty: float) -> Array:
    """Whether each greedy sequence is also what a beam of any width finds.

    `log_probabilities` and `ranked`, `[batch, window, 2 or more]`, rank the tokens behind each of its tokens. Another
    sequence is at most as likely as the second choice where it first leaves this one. If that is less than this
    one's whole probability, this one leads the beam at every step.
    """
    xp = namespace(sequences)
    window = ranked.shape[1]
    steps = sequences.shape[1] - 1
    made = xp.cumulative_sum(xp.astype(sequences[:, :window] == EOS, xp.int32), axis=1) == 0
    first = xp.where(made, log_probabilities[:, :, 0], 0)
    reached = xp.cumulative_sum(first, axis=1)
    rival = xp.max(xp.where(made, reached - first + log_probabilities[:, :, 1], -math.inf), axis=1) + _PROOF_MARGIN
    own = reached[:, -1]
    length = xp.astype(made.sum(1), xp.float32)
    greedy = xp.all(~made | (ranked[:, :, 0] == sequences[:, 1 : window + 1]), axis=1)
    whole = xp.any(sequences[:, : window + 1] == EOS, axis=1) | (window == steps)
    return greedy & whole & (own > rival) & (own / length**length_penalty > rival / steps**length_penalty)
