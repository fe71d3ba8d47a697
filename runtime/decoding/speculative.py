"""Greedy search by speculative decoding: each pass of the decoder verifies a window of draft tokens at once."""

from functools import partial
from typing import NamedTuple

from runtime.arrays import Array, namespace, resized
from runtime.decoding.search import Decoder, Summary, drop_finished, worth_dropping
from runtime.text.tokens import BOS, EOS, PAD


class Speculation(NamedTuple):
    """`tokens[:, : accepted + 1]` are final, the rest are drafts, and `ends` is where they end.

    A spare last column takes what is predicted past the longest sequence.
    """

    tokens: Array
    accepted: Array
    ends: Array


def speculative_search(decoder: Decoder, draft: Array, pass_overhead: int, prompt: int = 0) -> Array:
    """The greedy sequences. The draft changes the speed and never the result.

    The window follows how often drafts have held. Bad ones get a window of 1, which is incremental decoding.

    Args:
        draft: int32 `[batch, length]`.
        pass_overhead: The fixed cost of a pass, in tokens.
        prompt: So many of the draft's first tokens are given, in place of BOS, and go through in one pass.
    """
    xp = namespace(draft)
    last = draft.shape[1] - 1
    columns = xp.arange(last + 1, device=draft.device)
    owners = xp.arange(len(draft), device=draft.device)
    result = xp.zeros_like(draft)
    tokens = draft if prompt else xp.where(columns == 0, BOS, draft)
    state = Speculation(resized(tokens, last + 2), xp.zeros_like(owners), _leading(tokens[:, :last] != EOS))
    step = partial(_verify, prompt=prompt)
    hits, misses = 1.0, 0.01
    longest = int(state.ends.max())
    while len(owners):
        window = max(prompt, _best_window(hits / (hits + misses), pass_overhead / len(owners), longest))
        state, summary = decoder.advance(step, state, window)
        unfinished, longest, gained, failed = map(int, summary)
        hits += max(0, gained - failed - max(0, prompt - 1) * len(owners))
        misses += failed
        prompt = 0
        if worth_dropping(decoder, unfinished, len(owners)):
            done = state.accepted == state.ends
            result[owners[done]] = xp.where(columns <= state.ends[:, None], state.tokens[:, :-1], PAD)[done]
            state, owners = drop_finished(decoder, state, owners, done)
    return result


def _verify(decoder: Decoder, state: Speculation, window: int, prompt: int) -> tuple[Speculation, Summary]:
    """Predictions are final up to and including the first that differs from its draft.

    The summary is the unfinished sequences, the most tokens that one needs, tokens accepted, and drafts that failed.
    """
    drafts, before, _ = state
    xp = namespace(drafts)
    last = drafts.shape[1] - 2
    rows = xp.arange(len(drafts), device=drafts.device)[:, None]
    columns = xp.arange(last + 1, device=drafts.device)
    positions = xp.minimum(before[:, None] + columns[:window], columns[-1])
    following = positions + 1
    drafted = drafts[rows, following]
    predicted = decoder.best(drafts[rows, positions], positions)
    if prompt:
        predicted = xp.where(following < prompt, drafted, predicted)
    tokens = drafts + 0
    tokens[rows, following] = predicted

    failed = before + 1 + _leading(predicted == drafted)
    ends = _leading(tokens[:, :last] != EOS)
    accepted = xp.minimum(xp.minimum(failed, before + window), ends)
    missing = ends - accepted
    summary = xp.count_nonzero(missing), missing.max(), (accepted - before).sum(), xp.count_nonzero(accepted == failed)
    return Speculation(tokens, accepted, ends), summary


def _leading(mask: Array) -> Array:
    """How many of each row's first items are true."""
    return mask.cumprod(1).sum(1)


def _best_window(hit_rate: float, overhead: float, longest: int) -> int:
    """The window that accepts the most tokens for its cost, which is its length plus `overhead`."""
    window = 1
    gain = 1.0
    further = hit_rate
    while window < longest and further * (overhead + window) > gain:
        window = window + 1
        gain = gain + further
        further = further * hit_rate
    return window
