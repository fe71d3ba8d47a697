"""Greedy and beam search over a cached decoder, on NumPy arrays or on tensors.

Sequences are int32 `[batch, length]`: the start mark, tokens up to the first end mark, then padding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol, TypeVar

from runtime.architecture import END, MAX_BEAM, PAD, START
from runtime.arrays import Array, namespace
from runtime.errors import InputError

_PROOF_MARGIN = 0.1  # in log-probability, for rounding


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
    """Greedy search: `tokens[:, : accepted + 1]` are final, the rest are guesses, and `ends` is where they end."""

    tokens: Array
    accepted: Array
    ends: Array


class Beams(NamedTuple):
    """Beam search, with the `best` finished score and its `result`. A dead hypothesis scores minus infinity.

    `lineage[batch, beam, slots]` marks the cache slots that each hypothesis descends from.
    """

    history: Array
    scores: Array
    lineage: Array
    best: Array
    result: Array
    position: Array


State = TypeVar("State", Guessing, Beams)
# A step keeps every shape and reads no value, so it can be a CUDA graph. With the next state it returns
# a summary: finished sequences, the most tokens that one still needs, and guesses that held and failed.
Step = Callable[["Decoder", State, Any], tuple[State, Array]]
SUMMARY = 4


class Decoder(Protocol):
    """A decoder with a cache of slots for each sequence of a batch. `shrinks` says whether it can `keep`."""

    shrinks: bool

    def best(self, tokens: Array, positions: Array) -> Array:
        """The likeliest token behind each of `tokens[batch, window]`, cached at slots `positions`."""

    def top(self, tokens: Array, positions: Array, lineage: Array) -> tuple[Array, Array]:
        """Log-probabilities and ids, `[batch, beam, beam]`, of the likeliest tokens behind `tokens[batch, beam]`.

        Hypothesis `i` is cached at slot `position * beam + i`, and sees the slots that its lineage marks.
        """

    def keep(self, rows: Array) -> None:
        """Forget every sequence but `rows`."""
        return None

    def advance(self, step: Step[State], state: State, setting: float) -> tuple[State, Array]:
        """Take a step."""
        return step(self, state, setting)


def _verify(decoder: Decoder, state: Guessing, window: int, given: int) -> tuple[Guessing, Array]:
    """Check `window` guesses. Predictions are final up to and including the first that differs from its guess."""
    guesses, before, _ = state
    xp, last = namespace(guesses), guesses.shape[1] - 1
    rows, columns = xp.arange(len(guesses), device=guesses.device)[:, None], xp.arange(last + 1, device=guesses.device)
    positions = before[:, None] + columns[:window]
    positions = xp.where(positions < last, positions, last)
    predicted = decoder.best(guesses[rows, positions], positions)
    offset = columns - 1 - before[:, None]
    tokens = xp.where((offset >= 0) & (offset < window) & (columns >= given), predicted[rows, offset % window], guesses)
    failed = xp.min(xp.where(tokens != guesses, columns, last + 1), axis=1)
    ends = xp.min(xp.where(tokens == END, columns, last), axis=1)
    accepted = xp.minimum(xp.minimum(failed, before + window), ends)
    misses = (accepted == failed).sum()
    summary = (accepted == ends).sum(), (ends - accepted).max(), (accepted - before).sum() - misses, misses
    return Guessing(tokens, accepted, ends), xp.stack(summary)


def _extend(decoder: Decoder, state: Beams, length_penalty: float) -> tuple[Beams, Array]:
    """Keep the likeliest extensions. Those that end leave the beam, and the best one is remembered.

    A hypothesis that can no longer beat it is dropped, which changes no result.
    """
    history, scores, lineage, best, result, position = state
    xp, device, (batch, width, length) = namespace(history), history.device, history.shape
    rows, beams, steps = xp.arange(batch, device=device)[:, None], xp.arange(width, device=device), length - 1
    lineage = lineage | (xp.arange(lineage.shape[2], device=device) == (position * width + beams)[:, :, None])
    log_probabilities, words = decoder.top(history[rows, beams, position], position + 0 * beams, lineage)
    totals = xp.reshape(scores[:, :, None] + log_probabilities, (batch, -1))
    chosen = xp.argsort(-totals, axis=1, stable=True)[:, :width]
    parents, position = (rows, chosen // words.shape[2]), position + 1
    scores, words = totals[rows, chosen], xp.reshape(words, totals.shape)[rows, chosen]
    history = xp.where(xp.arange(length, device=device) == position[:, :, None], words[:, :, None], history[parents])

    ended = (words == END) | (position == steps)
    final = xp.where(ended, scores / xp.astype(position, xp.float32) ** length_penalty, -math.inf)
    winner = rows[:, 0], xp.argmax(final, axis=1)
    result = xp.where((final[winner] > best)[:, None], history[winner], result)
    best = xp.maximum(best, final[winner])
    scores = xp.where(ended | (scores / steps**length_penalty <= best[:, None]), -math.inf, scores)
    finished = xp.all(scores == -math.inf, axis=1).sum()
    return Beams(history, scores, lineage[parents], best, result, position), xp.stack([finished] * SUMMARY)


def _worth_dropping(decoder: Decoder, finished: int, batch: int) -> bool:
    """Dropping finished sequences copies the others' caches, so wait for a quarter of them."""
    return finished == batch or (decoder.shrinks and 4 * finished >= batch)


def _without(decoder: Decoder, state: State, owners: Array, done: Array) -> tuple[State, Array]:
    live = namespace(done).nonzero(~done)[0]
    if len(live):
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
    cost in tokens. A window of 1 is plain cached stepping, which large batches and bad guesses get.
    The first `prompt` tokens of `guess` are given, in place of the start mark, and go through in one pass.
    """
    xp, last = namespace(guess), guess.shape[1] - 1
    columns, owners = xp.arange(last + 1, device=guess.device), xp.arange(len(guess), device=guess.device)
    tokens, result = guess if prompt else xp.where(columns == 0, START, guess), xp.zeros_like(guess)
    state = Guessing(tokens, xp.zeros_like(owners), xp.min(xp.where(tokens == END, columns, last), axis=1))
    hits, misses, longest = 1.0, 0.01, int(state.ends.max())
    step = partial(_verify, given=prompt)
    while len(owners):
        window = max(prompt, _best_window(hits / (hits + misses), pass_overhead / len(owners), longest))
        state, summary = decoder.advance(step, state, window)
        finished, longest, held, failed = summary.tolist()
        hits, misses, prompt = hits + max(0, held - max(0, prompt - 1) * len(owners)), misses + failed, 0
        if _worth_dropping(decoder, finished, len(owners)):
            done = state.accepted == state.ends
            result[owners[done]] = xp.where(columns <= state.ends[:, None], state.tokens, PAD)[done]
            state, owners = _without(decoder, state, owners, done)
    return result


def unbeatable(sequences: Array, log_probabilities: Array, words: Array, length_penalty: float) -> Array:
    """Whether each greedy sequence is also what a beam of any width finds.

    `log_probabilities` and `words`, `[batch, window, 2 or more]`, rank the tokens behind each of its tokens. Another
    sequence is at most as likely as the second choice where it first leaves this one. If that is less than this
    one's whole probability, this one leads the beam at every step.
    """
    xp, window, steps = namespace(sequences), words.shape[1], sequences.shape[1] - 1
    made = xp.cumulative_sum(xp.astype(sequences[:, :window] == END, xp.int32), axis=1) == 0
    first = xp.where(made, log_probabilities[:, :, 0], 0)
    reached = xp.cumulative_sum(first, axis=1)
    rival = xp.max(xp.where(made, reached - first + log_probabilities[:, :, 1], -math.inf), axis=1) + _PROOF_MARGIN
    own, length = reached[:, -1], xp.astype(made.sum(1), xp.float32)
    greedy = xp.all(~made | (words[:, :, 0] == sequences[:, 1 : window + 1]), axis=1)
    whole = xp.any(sequences[:, : window + 1] == END, axis=1) | (window == steps)
    return greedy & whole & (own > rival) & (own / length**length_penalty > rival / steps**length_penalty)


def beam(decoder: Decoder, blank: Array, width: int, length_penalty: float) -> Array:
    """Beam search, for as many sequences of as many tokens as `blank` holds."""
    xp, device, (batch, length) = namespace(blank), blank.device, blank.shape
    history = xp.zeros((batch, width, length), dtype=blank.dtype, device=device)
    history[:, :, 0] = START
    scores = xp.full((batch, width), -math.inf, dtype=xp.float32, device=device)
    best = scores[:, 0] + 0
    scores[:, 0] = 0
    lineage = xp.zeros((batch, width, length * width), dtype=xp.bool, device=device)
    owners, result = xp.arange(batch, device=device), xp.zeros_like(blank)
    state = Beams(history, scores, lineage, best, xp.zeros_like(blank), xp.zeros_like(owners)[:, None])
    while len(owners):
        state, summary = decoder.advance(_extend, state, length_penalty)
        if _worth_dropping(decoder, int(summary[0]), len(owners)):
            done = xp.all(state.scores == -math.inf, axis=1)
            result[owners[done]] = state.result[done]
            state, owners = _without(decoder, state, owners, done)
    return result
