"""Greedy and beam search over a cached decoder, on NumPy arrays or on tensors.

Sequences are int32 `[batch, length]`: BOS, tokens up to the first end mark, then padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

from runtime.arrays import Array, namespace, resized
from runtime.bundle.config import BOS, EOS, MAX_BEAM, PAD
from runtime.errors import InputError

_PROOF_MARGIN = 0.1  # in log-probability, for rounding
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


class Guessing(NamedTuple):
    """Greedy search: `tokens[:, : accepted + 1]` are final, the rest are guesses, and `ends` is where they end.

    A spare last column takes what is predicted past the longest sequence.
    """

    tokens: Array
    accepted: Array
    ends: Array


class Beams(NamedTuple):
    """Beam search, with the `best` finished score and its `result`. A dead hypothesis scores minus infinity.

    `ancestry[batch, beam, slots]` marks the cache slots that each hypothesis descends from.
    """

    history: Array
    scores: Array
    ancestry: Array
    best: Array
    result: Array
    position: Array


class _Stepping(NamedTuple):
    words: Array
    positions: Array
    live: Array


# A step keeps every shape, and reads no value unless its decoder shrinks, so it can be a CUDA graph. Its summary holds
# the unfinished sequences and, for greedy search, the most tokens that one needs, tokens accepted and guesses failed.
Summary = Sequence[Any]
type Step[State] = Callable[[Decoder, State, Any], tuple[State, Summary]]


class Decoder(Protocol):
    """A decoder with a cache of slots for each sequence of a batch. `shrinks` says whether it can `keep`."""

    shrinks: bool

    def best(self, tokens: Array, positions: Array) -> Array:
        """The likeliest token behind each of `tokens[batch, window]`, cached at slots `positions`."""

    def top(self, tokens: Array, positions: Array, ancestry: Array) -> tuple[Array, Array]:
        """Log-probabilities and ids, `[batch, beam, beam]`, of the likeliest tokens behind `tokens[batch, beam]`.

        Hypothesis `i` is cached at slot `position * beam + i`, and sees the slots that its lineage marks.
        """

    def keep(self, rows: Array) -> None:
        """Forget every sequence but `rows`, each of which keeps its place or takes a forgotten one's."""
        return None

    def advance[State: (Guessing, Beams)](
        self, step: Step[State], state: State, setting: float
    ) -> tuple[State, Summary]:
        """Take a step."""
        return step(self, state, setting)


def _leading(mask: Array) -> Array:
    """How many of each row's first items are true."""
    return mask.cumprod(1).sum(1)


def _verify(decoder: Decoder, state: Guessing, window: int, given: int) -> tuple[Guessing, Summary]:
    """Check `window` guesses. Predictions are final up to and including the first that differs from its guess."""
    drafts, before, _ = state
    xp, device, last = namespace(drafts), drafts.device, drafts.shape[1] - 2
    rows, columns = xp.arange(len(drafts), device=device)[:, None], xp.arange(last + 1, device=device)
    positions = xp.minimum(before[:, None] + columns[:window], columns[-1])
    predicted, following = decoder.best(drafts[rows, positions], positions), (rows, positions + 1)
    guessed, tokens = drafts[following], drafts + 0
    tokens[following] = predicted = xp.where(following[1] < given, guessed, predicted) if given else predicted
    failed, ends = before + 1 + _leading(predicted == guessed), _leading(tokens[:, :last] != EOS)
    accepted = xp.minimum(xp.minimum(failed, before + window), ends)
    missing, misses = ends - accepted, xp.count_nonzero(accepted == failed)
    summary = xp.count_nonzero(missing), missing.max(), (accepted - before).sum(), misses
    return Guessing(tokens, accepted, ends), summary


def _extend(decoder: Decoder, state: Beams, length_penalty: float) -> tuple[Beams, Summary]:
    """Keep the likeliest extensions. Those that end leave the beam, and the best one is remembered.

    A hypothesis that can no longer beat it is dropped, which changes no result.
    """
    history, scores, ancestry, best, result, position = state
    xp, device, (batch, width, length) = namespace(history), history.device, history.shape
    rows, beams, steps = xp.arange(batch, device=device)[:, None], xp.arange(width, device=device), length - 1
    ancestry = ancestry | (xp.arange(ancestry.shape[2], device=device) == (position * width + beams)[:, :, None])
    log_probabilities, words = decoder.top(history[rows, beams, position], position + 0 * beams, ancestry)
    totals = xp.reshape(scores[:, :, None] + log_probabilities, (batch, -1))
    chosen = xp.argsort(-totals, axis=1, stable=True)[:, :width]
    parents, position = (rows, chosen // words.shape[2]), position + 1
    scores, words = totals[rows, chosen], xp.reshape(words, totals.shape)[rows, chosen]
    history = xp.where(xp.arange(length, device=device) == position[:, :, None], words[:, :, None], history[parents])

    ended, ancestry = (words == EOS) | (position == steps), ancestry[parents]
    if decoder.shrinks and not xp.count_nonzero(ended) + xp.count_nonzero(best != -math.inf):
        return Beams(history, scores, ancestry, best, result, position), [batch]
    final = xp.where(ended, scores / xp.astype(position, xp.float32) ** length_penalty, -math.inf)
    winner = rows[:, 0], xp.argmax(final, axis=1)
    result = xp.where((final[winner] > best)[:, None], history[winner], result)
    best = xp.maximum(best, final[winner])
    scores = xp.where(ended | (scores / steps**length_penalty <= best[:, None]), -math.inf, scores)
    return Beams(history, scores, ancestry, best, result, position), [xp.count_nonzero((scores > -math.inf).any(1))]


def _worth_dropping(decoder: Decoder, unfinished: int, batch: int) -> bool:
    """Dropping finished sequences has a fixed cost, so wait for a share of them."""
    return not unfinished or (decoder.shrinks and unfinished <= _KEPT_SHARE * batch)


def _without[State: (Guessing, Beams, _Stepping)](
    decoder: Decoder, state: State, owners: Array, done: Array
) -> tuple[State, Array]:
    """The last live sequences take the places of finished ones, so that few caches move."""
    xp = namespace(done)
    live = xp.nonzero(~done)[0]
    if count := len(live):
        live, late = xp.arange(count, device=done.device), live[live >= count]
        live[done[:count]] = late
        decoder.keep(live)
        state = type(state)(*(field[live] for field in state))
    return state, owners[live]


def _best_window(hit_rate: float, overhead: float, longest: int) -> int:
    """The window that accepts the most tokens for its cost, which is its length plus `overhead`."""
    window, gain, further = 1, 1.0, hit_rate
    while window < longest and further * (overhead + window) > gain:
        window, gain, further = window + 1, gain + further, further * hit_rate
    return window


def greedy(decoder: Decoder, guess: Array, pass_overhead: int, prompt: int = 0) -> Array:
    """Greedy decoding by guess and verify. The guess changes the speed and never the result.

    Each pass checks a window of guesses, sized by how often guesses have held and by the pass's fixed
    cost in tokens. A window of 1 is plain cached stepping, which bad guesses get.
    The first `prompt` tokens of `guess` are given, in place of BOS, and go through in one pass.
    """
    xp, last = namespace(guess), guess.shape[1] - 1
    columns, owners = xp.arange(last + 1, device=guess.device), xp.arange(len(guess), device=guess.device)
    tokens, result = guess if prompt else xp.where(columns == 0, BOS, guess), xp.zeros_like(guess)
    state = Guessing(resized(tokens, last + 2), xp.zeros_like(owners), _leading(tokens[:, :last] != EOS))
    hits, misses, longest = 1.0, 0.01, int(state.ends.max())
    step = partial(_verify, given=prompt)
    while len(owners):
        window = max(prompt, _best_window(hits / (hits + misses), pass_overhead / len(owners), longest))
        state, summary = decoder.advance(step, state, window)
        unfinished, longest, gained, failed = map(int, summary)
        hits, misses, prompt = hits + max(0, gained - failed - max(0, prompt - 1) * len(owners)), misses + failed, 0
        if _worth_dropping(decoder, unfinished, len(owners)):
            done = state.accepted == state.ends
            result[owners[done]] = xp.where(columns <= state.ends[:, None], state.tokens[:, :-1], PAD)[done]
            state, owners = _without(decoder, state, owners, done)
    return result


def stepping(decoder: Decoder, blank: Array) -> Array:
    """Greedy decoding with no guess. A decoder that shrinks is spared the work of keeping track of guesses."""
    if not decoder.shrinks:
        return greedy(decoder, blank, 0)
    xp = namespace(blank)
    owners, result = xp.arange(len(blank), device=blank.device), xp.zeros_like(blank)
    result[:, 0] = BOS
    state = _Stepping(result[:, :1], xp.zeros_like(blank[:, :1]), result[:, :1] == BOS)
    for position in range(1, blank.shape[1]):
        words = decoder.best(state.words, state.positions) * state.live
        result[owners, position] = words[:, 0]
        state = _Stepping(words, state.positions + 1, state.live & (words != EOS))
        if _worth_dropping(decoder, int(xp.count_nonzero(state.live)), len(owners)):
            state, owners = _without(decoder, state, owners, ~state.live[:, 0])
            if not len(owners):
                break
    return result


def unbeatable(sequences: Array, log_probabilities: Array, words: Array, length_penalty: float) -> Array:
    """Whether each greedy sequence is also what a beam of any width finds.

    `log_probabilities` and `words`, `[batch, window, 2 or more]`, rank the tokens behind each of its tokens. Another
    sequence is at most as likely as the second choice where it first leaves this one. If that is less than this
    one's whole probability, this one leads the beam at every step.
    """
    xp, window, steps = namespace(sequences), words.shape[1], sequences.shape[1] - 1
    made = xp.cumulative_sum(xp.astype(sequences[:, :window] == EOS, xp.int32), axis=1) == 0
    first = xp.where(made, log_probabilities[:, :, 0], 0)
    reached = xp.cumulative_sum(first, axis=1)
    rival = xp.max(xp.where(made, reached - first + log_probabilities[:, :, 1], -math.inf), axis=1) + _PROOF_MARGIN
    own, length = reached[:, -1], xp.astype(made.sum(1), xp.float32)
    greedy = xp.all(~made | (words[:, :, 0] == sequences[:, 1 : window + 1]), axis=1)
    whole = xp.any(sequences[:, : window + 1] == EOS, axis=1) | (window == steps)
    return greedy & whole & (own > rival) & (own / length**length_penalty > rival / steps**length_penalty)


def beam(decoder: Decoder, blank: Array, width: int, length_penalty: float) -> Array:
    """Beam search, for as many sequences of as many tokens as `blank` holds."""
    xp, device, (batch, length) = namespace(blank), blank.device, blank.shape
    history = xp.zeros((batch, width, length), dtype=blank.dtype, device=device)
    history[:, :, 0] = BOS
    scores = xp.full((batch, width), -math.inf, dtype=xp.float32, device=device)
    best = scores[:, 0] + 0
    scores[:, 0] = 0
    ancestry = xp.zeros((batch, width, length * width), dtype=xp.bool, device=device)
    owners, result = xp.arange(batch, device=device), xp.zeros_like(blank)
    state = Beams(history, scores, ancestry, best, xp.zeros_like(blank), xp.zeros_like(owners)[:, None])
    while len(owners):
        state, summary = decoder.advance(_extend, state, length_penalty)
        if _worth_dropping(decoder, int(summary[0]), len(owners)):
            done = xp.all(state.scores == -math.inf, axis=1)
            result[owners[done]] = state.result[done]
            state, owners = _without(decoder, state, owners, done)
    return result
