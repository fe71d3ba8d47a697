"""The tiled tier: any width and length, with a cache, on rows packed from many frames.

One kernel does everything between two attentions, so a layer's hidden activations never reach memory.
"""

import triton
import triton.language as tl

from runtime.bundle import config
from runtime.engines.fused.kernels import parts

DRAFT_WINDOW = tl.constexpr(config.DRAFT_WINDOW)
PEAK_VALUE = tl.constexpr(config.PEAK_VALUE)


@triton.jit
def _hand_on(x, buffers, cache, slots, live, blocks, vectors, first, PARTS: tl.constexpr, S: tl.constexpr):
    """Store the stream, and the next attention's keys, values and queries, or only its queries."""
    tl.store(parts.at(buffers.stream, slots, S.lanes, S.lanes), x, live[:, None])
    targets = parts.at(cache + (3 - PARTS) * S.inner, slots, 3 * S.inner, S.block)
    parts.project(x.to(tl.float16), blocks, vectors, first, PARTS * S.inner // S.block, targets, live, S)


@triton.jit(do_not_specialize=["first", "beam"])
def enter(buffers, tally, cache, table, blocks, vectors, first, beam, ROWS: tl.constexpr, S: tl.constexpr):
    """From tokens to the first attention."""
    parts.follow(S)
    exists, slots, live = parts.load_tile(buffers, tally, ROWS)
    if exists:
        x = parts.embed(table, tl.load(buffers.tokens + slots, live, 0), slots // beam % S.span, S)
        _hand_on(x, buffers, cache, slots, live, blocks, vectors, first, 3, S)


@triton.jit(do_not_specialize=["first", "merges"])
def between(
    buffers, tally, cache, blocks, vectors, first, merges,
    PAIRS: tl.constexpr, PARTS: tl.constexpr, CODER_PAIRS: tl.constexpr, ROWS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """From an attention's output, through `PAIRS` of feed-forward blocks, to what comes next.

    That is the next attention if it has `PARTS`, the channel if there are `CODER_PAIRS`, or else the
    output layer.
    """
    parts.follow(S)
    exists, slots, live = parts.load_tile(buffers, tally, ROWS)
    if exists:
        x = tl.load(parts.at(buffers.stream, slots, S.lanes, S.lanes))
        mixed = parts.at(buffers.mixed, slots, S.inner, S.block)
        for i in range(merges):  # as a real loop, it fetches its inputs together and then frees their room
            x = parts.write(x, tl.load(mixed + i * S.block), blocks, first + i, S)
        first += merges
        x = parts.close(x, vectors, first - 1, S)
        if PAIRS:
            x = parts.feed_forward(x, x.to(tl.float16), blocks, vectors, first, PAIRS, S)
            first += 2 * PAIRS
            x = parts.close(x, vectors, first - 1, S)
        if PARTS:
            _hand_on(x, buffers, cache, slots, live, blocks, vectors, first, PARTS, S)
        elif CODER_PAIRS:
            parts.channel_encode(x, buffers, slots, live, blocks, vectors, first, CODER_PAIRS, S)
        else:
            tl.store(parts.at(buffers.hidden, slots, S.lanes, S.lanes), x.to(tl.float16), live[:, None])


@triton.jit
def _add_values(x, buffers, slots, scale, blocks, vectors, first, TOKENS: tl.constexpr, S: tl.constexpr):
    """Add a linear map of the values of `TOKENS` tokens around each slot. Returns the next block too."""
    BLOCKS: tl.constexpr = triton.cdiv(TOKENS * S.values, S.block)
    for i in range(BLOCKS):
        column = i * S.block + tl.arange(0, S.block)[None, :]
        offset = column - TOKENS // 2 * S.values
        in_frame = (slots % S.span * S.values)[:, None] + offset
        inside = (column < TOKENS * S.values) & (in_frame >= 0) & (in_frame < S.span * S.values)
        values = tl.load(buffers.signal + slots[:, None] * S.values + offset, inside, 0) * scale
        x = parts.write(x, tl.clamp(values, -PEAK_VALUE, PEAK_VALUE) * 2**0.5, blocks, first + i, S)
    return x + parts.vector(vectors, first + BLOCKS - 1, 0, S.lanes, S), first + BLOCKS


@triton.jit(do_not_specialize=["first"])
def receive(
    buffers, tally, blocks, vectors, first,
    LAYERS: tl.constexpr, PAIRS: tl.constexpr, DRAFT_PAIRS: tl.constexpr, SHARED: tl.constexpr,
    ROWS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """The channel decoder, and then cross-attention's keys and values and the draft head.

    If the tile is `SHARED` between two programs, each does one of the last two.
    """
    parts.follow(S)
    exists, slots, live = parts.load_tile(buffers, tally, ROWS)
    if exists:
        VALUES: tl.constexpr = triton.next_power_of_2(S.values)
        own = tl.load(parts.at(buffers.signal, slots, S.values, VALUES), tl.arange(0, VALUES)[None, :] < S.values, 0)
        scale = PEAK_VALUE / tl.maximum(tl.max(tl.abs(own), 1), PEAK_VALUE)
        x = tl.full((ROWS, S.lanes), 0, tl.float32)
        x, first = _add_values(x, buffers, slots, scale[:, None], blocks, vectors, first, 1, S)
        x = parts.feed_forward(x, tl.maximum(x, 0).to(tl.float16), blocks, vectors, first, PAIRS, S)
        first += 2 * PAIRS
        x = parts.close(x, vectors, first - 1, S)
        ENTRIES: tl.constexpr = LAYERS * 2 * S.inner
        if tl.program_id(1) == 0:
            targets = parts.at(buffers.memory, slots, ENTRIES, S.block)
            parts.project(x.to(tl.float16), blocks, vectors, first, ENTRIES // S.block, targets, live, S)
        if tl.program_id(1) == SHARED:
            if DRAFT_PAIRS:
                x, head = _add_values(
                    x, buffers, slots, 1.0, blocks, vectors, first + ENTRIES // S.block, DRAFT_WINDOW, S
                )
                x = parts.feed_forward(x, x.to(tl.float16), blocks, vectors, head, DRAFT_PAIRS, S)
                x += parts.vector(vectors, head + 2 * DRAFT_PAIRS - 1, 0, S.lanes, S)
            tl.store(parts.at(buffers.hidden, slots, S.lanes, S.lanes), x.to(tl.float16), live[:, None])


@triton.jit(do_not_specialize=["first"])
def remember(buffers, tally, blocks, vectors, first, LAYERS: tl.constexpr, ROWS: tl.constexpr, S: tl.constexpr):
    """Cross-attention's keys and values, straight from the encoder's output."""
    parts.follow(S)
    exists, slots, live = parts.load_tile(buffers, tally, ROWS)
    if exists:
        ENTRIES: tl.constexpr = LAYERS * 2 * S.inner
        h = tl.load(parts.at(buffers.hidden, slots, S.lanes, S.lanes))
        targets = parts.at(buffers.memory, slots, ENTRIES, S.block)
        parts.project(h, blocks, vectors, first, ENTRIES // S.block, targets, live, S)


@triton.jit
def _entries(
    source, stride, ancestry, first, end, queries, start, CAUSAL: tl.constexpr, KEYS: tl.constexpr, S: tl.constexpr
):
    """A tile of keys and values, and which of them each query sees."""
    keys = first + tl.arange(0, KEYS)
    wanted = keys < end
    if ancestry is not None:
        # Hypotheses share their ancestors' slots, so the cache is never reordered.
        heirs = tl.load(ancestry + keys, wanted, 0)
        wanted = heirs != 0
        visible = (heirs[None, :] >> ((queries - start) & 31)[:, None]) & 1 != 0
    elif CAUSAL:
        visible = keys[None, :] <= queries[:, None]
    else:
        visible = wanted[None, :]
    pointers = parts.at(source, keys, stride, S.group)
    return tl.load(pointers, wanted[:, None], 0), tl.load(pointers + S.inner, wanted[:, None], 0), visible


@triton.jit
def attention(
    buffers, tally, cache, source, stride: tl.constexpr,
    CAUSAL: tl.constexpr, BEAM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """A job's queries against `source`: the frame's earlier slots if `CAUSAL`, else all that it sent.

    The grid is jobs, by tiles of queries, by groups of heads.
    """
    parts.follow(S)
    exists, frame, start, end, length = parts.load_job(buffers, tally, tl.program_id(0))
    first = start + tl.program_id(1) * QUERIES
    if exists & (first < end):
        queries = first + tl.arange(0, QUERIES)
        live = (queries < end)[:, None]
        base, group = frame * S.span * BEAM, tl.program_id(2) * S.group
        q = tl.load(parts.at(cache + 2 * S.inner + group, base + queries, 3 * S.inner, S.group), live, 0)
        SLOTS: tl.constexpr = S.span * (BEAM if CAUSAL else 1)
        source += frame * SLOTS * stride + group
        keys = end if CAUSAL else length
        ancestry = buffers.ancestry + base if CAUSAL and BEAM > 1 else None
        if SLOTS <= KEYS:
            k, v, visible = _entries(source, stride, ancestry, 0, keys, queries, start, CAUSAL, KEYS, S)
            result = parts.attend(q, k, v, visible, S)
        else:
            peak = tl.full((S.group // S.head, QUERIES), -1e30, tl.float32)
            total = tl.zeros_like(peak)
            mixed = tl.full((S.group // S.head, QUERIES, S.head), 0, tl.float32)
            key = 0
            while key < keys:
                k, v, visible = _entries(source, stride, ancestry, key, keys, queries, start, CAUSAL, KEYS, S)
                s = parts.scores(q, k, visible, S)
                higher = tl.maximum(peak, tl.max(s, 2))
                weights, kept = tl.exp2(s - higher[:, :, None]), tl.exp2(peak - higher)
                mixed = tl.dot(weights.to(tl.float16), parts.by_head(v, S), mixed * kept[:, :, None])
                peak, total = higher, total * kept + tl.sum(weights, 2)
                key += KEYS
            result = parts.joined_heads(mixed * (1 / total)[:, :, None], S)
        tl.store(parts.at(buffers.mixed + group, base + queries, S.inner, S.group), result, live)
