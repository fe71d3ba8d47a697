"""The frame tier: one program takes a whole frame through all layers, with no cache.

It has the least latency, and suits batches of up to a few frames for each multiprocessor.
"""

import triton
import triton.language as tl

from runtime.engines.fused.kernels import parts


@triton.jit
def _layers(
    x, visible, memory, length, blocks, vectors, first,
    LAYERS: tl.constexpr, PAIRS: tl.constexpr, CROSS: tl.constexpr, STAGES: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """All layers as one loop over pairs of blocks, so that weights arrive before they are needed.

    A layer's pairs are (keys, values), (queries, output), for a decoder (queries, output) again,
    and then the feed-forward network's. All but the first compute `x += f(h @ A) @ B`.
    """
    ATTENTIONS: tl.constexpr = 2 if CROSS else 1
    PERIOD: tl.constexpr = 1 + ATTENTIONS + PAIRS
    t = tl.arange(0, S.span)
    sent = t < length
    h = x.to(tl.float16)
    k, v = h, h
    for i in tl.range(LAYERS * PERIOD, num_stages=STAGES):  # naming the stages prefetches the vectors too
        index, role = first + 2 * i, i % PERIOD
        y = parts.read(h, blocks, vectors, index, S)
        bias = parts.vector(vectors, index + 1, 0, S.lanes, S)
        gain = parts.vector(vectors, index + 1, 1, S.lanes, S)
        shift = parts.vector(vectors, index + 1, 2, S.lanes, S)
        if role == 0:
            k, u = y.to(tl.float16), h
        elif role <= ATTENTIONS:
            u = parts.attend(y.to(tl.float16), k, v, tl.where(role == 1, visible, sent[None, :]), S)
            if CROSS:
                if role == 1:
                    entries = parts.at(memory + i // PERIOD * 2 * S.inner, t, LAYERS * 2 * S.inner, S.inner)
                    k, v = tl.load(entries, sent[:, None], 0), tl.load(entries + S.inner, sent[:, None], 0)
        else:
            u = tl.maximum(y, 0).to(tl.float16)
        z = parts.product(u, blocks.load([(index + 1) * S.block, 0]).T) + bias
        if role == 0:
            v = z.to(tl.float16)
        else:
            x += z
            if (role <= ATTENTIONS) | (role == PERIOD - 1):
                x = parts.normalize(x, gain, shift, S)
                h = x.to(tl.float16)
    return x


@triton.jit
def transmit(
    buffers, tally, table, blocks, vectors,
    LAYERS: tl.constexpr, PAIRS: tl.constexpr, CODER_PAIRS: tl.constexpr, STAGES: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """The semantic and channel encoders, for one job a program."""
    parts.follow(S)
    exists, frame, _, _, length = parts.load_job(buffers, tally, tl.program_id(0))
    if exists:
        t = tl.arange(0, S.span)
        slots = frame * S.span + t
        x = parts.embed(table, tl.load(buffers.tokens + slots), t, S)
        x = _layers(x, t[None, :] < length, None, length, blocks, vectors, 0, LAYERS, PAIRS, False, STAGES, S)
        first = LAYERS * (4 + 2 * PAIRS)
        parts.channel_encode(x, buffers, slots, t < length, blocks, vectors, first, CODER_PAIRS, S)


@triton.jit(do_not_specialize=["first"])
def decode(
    buffers, tally, table, blocks, vectors, first,
    LAYERS: tl.constexpr, PAIRS: tl.constexpr, BEAM: tl.constexpr, STAGES: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """The semantic decoder on every position of one hypothesis. It stores the job's hidden states."""
    parts.follow(S)
    exists, frame, start, end, length = parts.load_job(buffers, tally, tl.program_id(0))
    if exists:
        t = tl.arange(0, S.span)
        own = t * BEAM + tl.program_id(1)
        if BEAM == 1:
            tokens = tl.load(buffers.tokens + frame * S.span + t)
        else:
            tokens = parts.path(buffers, frame, tl.program_id(1), end, BEAM, S)
        memory = buffers.memory + frame * (S.span * LAYERS * 2 * S.inner)
        x = parts.embed(table, tokens, t, S)
        x = _layers(x, t[None, :] <= t[:, None], memory, length, blocks, vectors, first, LAYERS, PAIRS, True, STAGES, S)
        targets = parts.at(buffers.hidden, frame * S.span * BEAM + own, S.lanes, S.lanes)
        tl.store(targets, x.to(tl.float16), ((own >= start) & (own < end))[:, None])
