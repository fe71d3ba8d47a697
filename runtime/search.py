"""Greedy and beam search over a cached decoder, on NumPy arrays or on tensors.

Sequences are int32 `[batch, length]`: the start mark, tokens up to the first end mark, then padding.
"""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Protocol

from runtime.architecture import END, PAD, START
from runtime.arrays import Array, namespace
from runtime.errors import InputError

MAX_BEAM = 32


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


class Decoder(Protocol):
    """A decoder with a cache of slots for each sequence of a batch."""

    def best(self, tokens: Array, positions: Array) -> Array:
        """The likeliest token behind each of `tokens[batch, window]`, cached at slots `positions`."""

    def top(self, tokens: Array, position: int, lineage: Array) -> tuple[Array, Array]:
        """Log-probabilities and ids, `[batch, beam, beam]`, of the likeliest tokens behind `tokens[batch, beam]`.

        The tokens take the last `beam` slots of `lineage[batch, beam, slots]`, which marks the slots
        that each descends from.
        """

    def keep(self, rows: Array) -> None:
        """Forget every sequence but `rows`."""


def _worth_dropping(done: Array) -> bool:
    """Dropping finished sequences copies the others' caches, so wait for a quarter of them."""
    return 4 * int(done.sum()) >= len(done)


def accept(tokens: Array, accepted: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """Verify guesses: `tokens[:, : accepted + 1]` are final, and `predicted` follows on from there.

    Predictions are final up to and including the first that differs from its guess, and the rest
    are the next guesses. Returns the tokens, the new `accepted`, and where each sequence would end.
    """
    xp = namespace(tokens)
    window, last = predicted.shape[1], tokens.shape[1] - 1
    columns = xp.arange(last + 1, device=tokens.device)
    offset = columns - 1 - accepted[:, None]
    rows = xp.arange(len(tokens), device=tokens.device)[:, None]
    updated = xp.where((offset >= 0) & (offset < window), predicted[rows, offset % window], tokens)
    reach = xp.min(xp.where(updated != tokens, columns, last), axis=1)
    ends = xp.min(xp.where(updated == END, columns, last), axis=1)
    return updated, xp.minimum(xp.minimum(reach, accepted + window), ends), ends


def _best_window(hit_rate: float, overhead: float, longest: int) -> int:
    """The window that accepts the most tokens for its cost, which is its length plus `overhead`."""
    window, gain, further = 1, 1.0, hit_rate
    while window < longest and further * (overhead + window) > gain:
        window, gain, further = window + 1, gain + further, further * hit_rate
    return window


def greedy(decoder: Decoder, guess: Array, pass_overhead: int) -> Array:
    """Greedy decoding by guess and verify. The guess changes the speed and never the result.

    Each pass checks a window of guesses, sized by how often guesses have held and by the pass's fixed
    cost in tokens. A window of 1 is plain cached stepping, which large batches and bad guesses get.
    """
    xp = namespace(guess)
    last = guess.shape[1] - 1
    columns = xp.arange(last + 1, device=guess.device)
    tokens, result = xp.where(columns == 0, START, guess), xp.zeros_like(guess)
    owners = xp.arange(len(guess), device=guess.device)
    accepted = xp.zeros_like(owners)
    ends = xp.min(xp.where(tokens == END, columns, last), axis=1)
    hits, misses = 1.0, 0.01
    while len(owners):
        window = _best_window(hits / (hits + misses), pass_overhead / len(owners), int((ends - accepted).max()))
        positions = accepted[:, None] + columns[:window]
        positions = xp.where(positions < last, positions, last)
        rows = xp.arange(len(owners), device=guess.device)[:, None]
        guesses, before = tokens, accepted
        tokens, accepted, ends = accept(tokens, accepted, decoder.best(tokens[rows, positions], positions))
        done = accepted == ends
        if pass_overhead:
            changed = int((tokens != guesses)[rows[:, 0], accepted].sum())
            hits, misses = hits + int((accepted - before).sum()) - changed, misses + changed
        if _worth_dropping(done):
            result[owners[done]] = xp.where(columns <= ends[:, None], tokens, PAD)[done]
            live = xp.nonzero(~done)[0]
            tokens, accepted, ends, owners = tokens[live], accepted[live], ends[live], owners[live]
            if len(live):
                decoder.keep(live)
    return result


def beam(decoder: Decoder, blank: Array, width: int, length_penalty: float) -> Array:
    """Beam search, for as many sequences of as many tokens as `blank` holds.

    Each step keeps the `width` likeliest extensions. Those that end leave the beam, and the best
    one is remembered. A hypothesis that can no longer beat it is dropped, which changes no result.
    """
    xp, device = namespace(blank), blank.device
    batch, steps = len(blank), blank.shape[1] - 1
    result = xp.zeros_like(blank)
    owners = xp.arange(batch, device=device)
    history = xp.zeros((batch, width, steps + 1), dtype=blank.dtype, device=device)
    history[:, :, 0] = START
    scores = xp.full((batch, width), -math.inf, dtype=xp.float32, device=device)
    scores[:, 0] = 0
    best = xp.full((batch,), -math.inf, dtype=xp.float32, device=device)
    lineage = xp.zeros((batch, width, 0), dtype=xp.bool, device=device)
    itself = xp.eye(width, dtype=xp.bool, device=device)
    for step in range(steps):
        rows = xp.arange(len(owners), device=device)
        lineage = xp.concat([lineage, xp.broadcast_to(itself, (len(rows), width, width))], axis=2)
        log_probabilities, words = decoder.top(history[:, :, step], step, lineage)
        totals = xp.reshape(scores[:, :, None] + log_probabilities, (len(rows), -1))
        chosen = xp.argsort(-totals, axis=1, stable=True)[:, :width]
        parents = rows[:, None], chosen // words.shape[2]
        scores, history, lineage = totals[rows[:, None], chosen], history[parents], lineage[parents]
        history[:, :, step + 1] = xp.reshape(words, totals.shape)[rows[:, None], chosen]

        ended = (history[:, :, step + 1] == END) | (step == steps - 1)
        final = xp.where(ended, scores / (step + 1) ** length_penalty, -math.inf)
        winner = xp.argmax(final, axis=1)
        better = final[rows, winner] > best
        result[owners[better]] = history[rows, winner][better]
        best = xp.maximum(best, final[rows, winner])
        scores = xp.where(ended | (scores / steps**length_penalty <= best[:, None]), -math.inf, scores)

        done = xp.all(scores == -math.inf, axis=1)
        if xp.all(done):
            break
        if _worth_dropping(done):
            live = xp.nonzero(~done)[0]
            owners, history, scores, best, lineage = (x[live] for x in (owners, history, scores, best, lineage))
            decoder.keep(live)
    return result
