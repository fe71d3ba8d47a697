"""The output layer with its search inside: logits never reach memory.

The grid is tiles of rows by shares of the vocabulary, each of `SHARE` blocks.
"""

import triton
import triton.language as tl

from runtime.engines.fused.kernels import parts

LOWEST = tl.constexpr(-3e38)


@triton.jit
def _logits(h, matrix, vocabulary, index, S: tl.constexpr):
    """A block's logits. Each carries its column in its last bits, so one maximum finds value and place."""
    columns = tl.arange(0, S.block)
    logits = tl.dot(h, matrix.load([index * S.block, 0]).T)
    logits += tl.load(vocabulary.bias + index * S.block + columns)[None, :]
    return ((logits.to(tl.int32, bitcast=True) & -S.block) | columns[None, :]).to(tl.float32, bitcast=True)


@triton.jit
def _place(logit, index, S: tl.constexpr):
    return index * S.block + (logit.to(tl.int32, bitcast=True) & (S.block - 1))


@triton.jit(do_not_specialize=["start", "end"])
def best(
    buffers, tally, matrix, vocabulary, start, end,
    PRUNE: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Merge the best token of blocks `start` to `end` into `buffers.best`.

    With `PRUNE`, a program stops if no token of its share can beat what its rows have found.
    """
    parts.follow(S)
    needed, slots, live = parts.load_tile(buffers, tally, ROWS)
    if needed:
        first = start + tl.program_id(1) * SHARE
        h = tl.load(parts.at(buffers.hidden, slots, S.lanes, S.lanes), live[:, None], 0)
        if PRUNE:
            found, _ = parts.unranked(tl.load(buffers.best + slots))
            lengths = tl.sqrt(tl.sum(h.to(tl.float32) * h.to(tl.float32), 1))
            bound = lengths * tl.load(vocabulary.reach + first * S.block) + tl.load(
                vocabulary.ceiling + first * S.block
            )
            needed = tl.max((live & (bound >= found)).to(tl.int32)) > 0
        if needed:
            top = tl.full((ROWS,), LOWEST, tl.float32)
            where = tl.zeros((ROWS,), tl.int32)
            for i in range(SHARE):
                index = tl.minimum(first + i, end - 1)
                logit = tl.max(_logits(h, matrix, vocabulary, index, S), 1)
                where = tl.where(logit > top, index, where)
                top = tl.maximum(logit, top)
            key = parts.ranked(top, tl.load(vocabulary.ids + _place(top, where, S)))
            tl.atomic_max(buffers.best + slots, key, live, sem="relaxed")


@triton.jit(do_not_specialize=["end"])
def top(
    buffers, tally, matrix, vocabulary, end,
    BEAM: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Store each share's `BEAM` best tokens, in any order, and the log of its sum of exponentials."""
    parts.follow(S)
    exists, slots, live = parts.load_tile(buffers, tally, ROWS)
    if exists:
        h = tl.load(parts.at(buffers.hidden, slots, S.lanes, S.lanes), live[:, None], 0)
        ranks = tl.arange(0, triton.next_power_of_2(BEAM))[None, :]
        kept = tl.full((ROWS, ranks.shape[1]), LOWEST, tl.float32)
        places = tl.zeros(kept.shape, tl.int32)
        peak = tl.full((ROWS,), 0, tl.float32) + tl.where(tl.program_id(1) == 0, tl.load(vocabulary.left_out), LOWEST)
        total = tl.full((ROWS,), 1, tl.float32)
        for i in range(SHARE):
            index = tl.program_id(1) * SHARE + i
            logits = tl.where(index < end, _logits(h, matrix, vocabulary, tl.minimum(index, end - 1), S), LOWEST)
            logit = tl.max(logits, 1)
            higher = tl.maximum(peak, logit)
            total = total * tl.exp(peak - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
            peak = higher
            for rank in tl.static_range(BEAM):
                if rank:
                    logit = tl.max(tl.where(logits < logit[:, None], logits, LOWEST), 1)
                worst = tl.min(kept, 1)[:, None]
                last = tl.max(tl.where(kept == worst, ranks, 0), 1)[:, None]
                replaced = (ranks == last) & (logit[:, None] > worst)
                kept = tl.where(replaced, logit[:, None], kept)
                places = tl.where(replaced, _place(logit, index, S)[:, None], places)
        share = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)) * tl.num_programs(1) + tl.program_id(1)
        targets = share[:, None] * ranks.shape[1] + ranks
        tl.store(buffers.top_logits + targets, kept, live[:, None])
        tl.store(buffers.top_tokens + targets, tl.load(vocabulary.ids + places), live[:, None])
        tl.store(buffers.log_sums + share, peak + tl.log(total), live)
