"""What runs between passes: taking in a batch, and the twins of `runtime.decoding`.

Each kernel fills the `tally` of the pass that follows it, and clears the `spent` one of the pass before.
"""

import triton
import triton.language as tl

from runtime.engines.fused.kernels import parts
from runtime.text import tokens as token_ids

BOS = tl.constexpr(token_ids.BOS)
EOS = tl.constexpr(token_ids.EOS)
NO_TOKEN = tl.constexpr(-(2**63))
TOKEN_BITS = tl.constexpr(20)


@triton.jit
def _next_pass(tally, spent):
    """Clear `spent`, and return the number of the pass that follows."""
    number = tl.load(spent + 1) + 1
    if tl.program_id(0) == 0:
        tl.store(spent, 0)
        tl.store(tally + 1, number)
    return number.to(tl.int32)


@triton.jit
def _enqueue(
    buffers, tally, frames, exist, start, end, length, BEAM: tl.constexpr, ROWS: tl.constexpr, S: tl.constexpr
):
    """Make a job of slots `start` to `end`, at most `ROWS`, for each of `frames` whose `end` is not 0."""
    queued = exist & (end > 0)
    sizes = tl.where(queued, (end - start).to(tl.int64) + 2**32, 0)
    offsets = tl.atomic_add(tally, tl.sum(sizes), sem="relaxed") + tl.cumsum(sizes, 0) - sizes
    job, row = (offsets >> 32).to(tl.int32), offsets.to(tl.int32)
    for field in tl.static_range(4):
        tl.store(buffers.jobs + 4 * job + field, (frames, start, end, length)[field], queued)
        tl.store(buffers.state + 4 * frames + field, (start, end, length, job)[field], exist)
    i = tl.arange(0, ROWS)[None, :]
    slots = (frames * S.span * BEAM + start)[:, None] + i
    live = queued[:, None] & (i < (end - start)[:, None])
    tl.store(buffers.rows + row[:, None] + i, slots, live)
    if BEAM == 1:
        tl.store(buffers.best + slots, NO_TOKEN, live)


@triton.jit(do_not_specialize=["bucket"])
def begin(buffers, tally, spent, port, bucket, FRAMES: tl.constexpr, S: tl.constexpr):
    """Read the call from `port`, and queue every token of every frame."""
    frames = tl.program_id(0) * FRAMES + tl.arange(0, FRAMES)
    exist = frames < bucket
    parts.follow(S)
    tokens = tl.load(parts.at(port.sent, frames, S.span, S.span), exist[:, None], 0)
    whole, real = tl.load(port.whole + tl.arange(0, 4)), tl.load(port.real + tl.arange(0, 8))
    asked = frames < tl.load(port.whole)
    tokens = tl.where(asked[:, None], tokens, 0)
    length = tl.sum((tokens != 0).to(tl.int32), 1)
    if tl.program_id(0) == 0:
        tl.store(buffers.whole + tl.arange(0, 4), whole)
        tl.store(buffers.real + tl.arange(0, 8), real)
        tl.store(spent, 0)
        tl.store(tally + 1, -1)
    tl.store(parts.at(buffers.tokens, frames, S.span, S.span), tokens, exist[:, None])
    empty = asked & (length == 0)
    tl.store(parts.at(port.received, frames, S.span, S.span), tokens, empty[:, None])
    tl.store(port.finished + frames, 1, empty)
    _enqueue(buffers, tally, frames, exist, tl.zeros_like(length), length, length, 1, S.span, S)


@triton.jit(do_not_specialize=["bucket", "least", "most"])
def accept(
    buffers, tally, spent, port, bucket, least, most, FIRST_DRAFT: tl.constexpr, FRAMES: tl.constexpr, S: tl.constexpr
):
    """Take the pass's predictions as in `speculative._verify`, or as the first `FIRST_DRAFT`, and queue the next.

    A frame's window, from `least` to `most` rows, grows while its drafts hold and shrinks when they fail.
    """
    parts.follow(S)
    number = _next_pass(tally, spent)
    frames = tl.program_id(0) * FRAMES + tl.arange(0, FRAMES)
    exist = frames < bucket
    state = buffers.state + 4 * frames
    start, end, length = tl.load(state, exist, 0), tl.load(state + 1, exist, 0), tl.load(state + 2, exist, 0)
    t = tl.arange(0, S.span)[None, :]
    slots = frames[:, None] * S.span + t
    if FIRST_DRAFT:
        _, predicted = parts.unranked(tl.load(buffers.best + slots, exist[:, None], 0))
        tokens = tl.where(t == 0, BOS, tl.where(t < length[:, None] - 1, predicted, EOS))
        accepted, window = start, tl.full((FRAMES,), 4, tl.int32)
    else:
        _, predicted = parts.unranked(tl.load(buffers.best + slots - 1, exist[:, None] & (t > 0), 0))
        drafts = tl.load(buffers.tokens + slots, exist[:, None], 0)
        tokens = tl.where((t > start[:, None]) & (t <= end[:, None]), predicted, drafts)
        failed = tl.min(tl.where(tokens != drafts, t, S.span), 1)
        accepted = tl.minimum(failed, end)
        window = tl.where(failed > end, 2 * (end - start), accepted - start)
    ending = tl.min(tl.where(tokens == EOS, t, S.steps), 1)
    live = end > 0
    done = live & (ending <= accepted)
    tl.debug_barrier()  # every thread has read what is overwritten below
    tl.store(buffers.tokens + slots, tokens, live[:, None])
    tl.store(port.received + slots, tl.where(t <= ending[:, None], tokens, 0), done[:, None])
    tl.store(port.finished + frames, number, done)
    end = tl.where(live & ~done, tl.minimum(accepted + tl.minimum(tl.maximum(window, least), most), ending), 0)
    _enqueue(buffers, tally, frames, exist, accepted, end, length, 1, S.span, S)


@triton.jit
def _queue_beam(buffers, tally, frame, length, position, tokens, scores, record, BEAM: tl.constexpr, S: tl.constexpr):
    """Put a frame's hypotheses at `position`, and queue them unless all are dead. Returns whether so."""
    beams = tl.arange(0, tokens.shape[0])
    slots = (frame * S.span + position) * BEAM + beams
    tl.store(buffers.tokens + slots, tokens, beams < BEAM)
    tl.store(buffers.ancestry + slots, 1 << beams, beams < BEAM)
    tl.store(buffers.scores + frame * (BEAM + 1) + beams, scores, beams < BEAM)
    tl.store(buffers.scores + frame * (BEAM + 1) + BEAM, record)
    done = tl.max(scores) == -float("inf")
    one = tl.zeros((1,), tl.int32)
    end = tl.where(done, 0, (position + 1) * BEAM)
    _enqueue(
        buffers, tally, frame + one, one == 0, position * BEAM + one, end + one, length + one, BEAM, tokens.shape[0], S
    )
    return done


@triton.jit
def open_beams(buffers, tally, spent, BEAM: tl.constexpr, S: tl.constexpr):
    """Start one frame's beam from BOS."""
    parts.follow(S)
    _next_pass(tally, spent)
    frame = tl.program_id(0)
    length = tl.load(buffers.state + 4 * frame + 2)
    if length > 0:
        beams = tl.arange(0, triton.next_power_of_2(BEAM))
        scores = tl.where(beams == 0, 0, -float("inf"))
        _queue_beam(buffers, tally, frame, length, 0, beams * 0 + BOS, scores, -float("inf"), BEAM, S)


@triton.jit
def _candidates(buffers, job, scores, BEAM: tl.constexpr, SHARES: tl.constexpr):
    """Every extension that `output.top` stored, ranked by total score, with its parent and token."""
    WIDE: tl.constexpr = scores.shape[0]
    parents = tl.arange(0, WIDE)[:, None]
    share = tl.arange(0, triton.next_power_of_2(SHARES))[None, :]
    stored = (parents < BEAM) & (share < SHARES)
    share += (job * BEAM + parents) * SHARES
    sums = tl.load(buffers.log_sums + share, stored, -1e30)
    peak = tl.max(sums, 1)
    scores -= peak + tl.log(tl.sum(tl.exp(sums - peak[:, None]), 1))
    entries = share[:, :, None] * WIDE + tl.arange(0, WIDE)[None, None, :]
    totals = scores[:, None, None] + tl.load(buffers.top_logits + entries, stored[:, :, None], -float("inf"))
    predicted = tl.load(buffers.top_tokens + entries, stored[:, :, None], 0)
    return parts.ranked(totals, (parents[:, :, None] << TOKEN_BITS) | predicted)


@triton.jit
def extend_beams(buffers, tally, spent, port, BEAM: tl.constexpr, SHARES: tl.constexpr, S: tl.constexpr):
    """One step of `beam.beam_search` for one frame."""
    parts.follow(S)
    number = _next_pass(tally, spent)
    frame = tl.program_id(0)
    state = buffers.state + 4 * frame
    end, length, job = tl.load(state + 1), tl.load(state + 2), tl.load(state + 3)
    if end > 0:
        WIDE: tl.constexpr = triton.next_power_of_2(BEAM)
        beams, position = tl.arange(0, WIDE), end // BEAM
        own = buffers.scores + frame * (BEAM + 1)
        record, penalty = tl.load(own + BEAM), tl.load(buffers.real + 4)
        slots = tl.arange(0, S.span * WIDE)
        ancestry = buffers.ancestry + frame * S.span * BEAM + slots
        heirs = tl.load(ancestry, slots < end, 0)
        keys = _candidates(buffers, job, tl.load(own + beams, beams < BEAM, -float("inf")), BEAM, SHARES)

        chosen, new_heirs = tl.zeros((WIDE,), tl.int64), tl.zeros_like(heirs)
        for beam in range(BEAM):
            key = tl.max(keys)
            keys = tl.where(keys == key, NO_TOKEN, keys)
            chosen = tl.where(beams == beam, key, chosen)
            new_heirs |= ((heirs >> ((key.to(tl.int32) >> TOKEN_BITS) & 31)) & 1) << beam
        scores, payload = parts.unranked(chosen)
        predicted = payload & (2**TOKEN_BITS - 1)
        scores = tl.where((beams < BEAM) & (chosen != NO_TOKEN), scores, -float("inf"))

        ended = (predicted == EOS) | (position == S.steps)
        final, winner = parts.unranked(tl.max(parts.ranked(tl.where(ended, scores, -float("inf")), payload)))
        final /= tl.exp(penalty * tl.log(position.to(tl.float32)))
        if final > record:
            t = tl.arange(0, S.span)
            tokens = parts.path(buffers, frame, winner >> TOKEN_BITS, end, BEAM, S)
            tl.store(port.received + frame * S.span + t, tl.where(t == position, winner & (2**TOKEN_BITS - 1), tokens))
            record = final
        hopeless = scores / tl.exp(penalty * tl.log(S.steps * 1.0)) <= record
        scores = tl.where(ended | hopeless, -float("inf"), scores)
        tl.debug_barrier()  # every thread has read what is overwritten below
        tl.store(ancestry, new_heirs, slots < end)
        if _queue_beam(buffers, tally, frame, length, position, predicted, scores, record, BEAM, S):
            tl.store(port.finished + frame, number)
