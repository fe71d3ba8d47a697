"""The Transformer's arithmetic on a tile of rows. Both tiers are built from these parts.

Products take fp16 and add up in fp32. The residual stream, norms and softmax are fp32.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

MATRIX_ROWS = tl.constexpr(64)


@triton.jit
def follow(S: tl.constexpr):
    """Wait for the kernel before this one, and let the next get ready. Every kernel starts so."""
    if S.overlap:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def row_count(tally):
    return tl.load(tally).to(tl.int32)


@triton.jit
def load_job(buffers, tally, index):
    """Whether job `index` exists, and its frame, first slot, end and length."""
    job = buffers.jobs + 4 * index
    return index < (tl.load(tally) >> 32), tl.load(job), tl.load(job + 1), tl.load(job + 2), tl.load(job + 3)


@triton.jit
def load_tile(buffers, tally, ROWS: tl.constexpr):
    """Whether this program has any rows, their slots, and which of them exist. The others are old slots."""
    first = tl.program_id(0) * ROWS
    index = first + tl.arange(0, ROWS)
    count = row_count(tally)
    return first < count, tl.load(buffers.rows + index), index < count


@triton.jit
def at(base, slots, stride, COLUMNS: tl.constexpr):
    """Pointers to the first columns of the given rows."""
    return base + slots[:, None] * stride + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def product(x, w, total=None):
    """`total + x @ w`. Hopper's matrix units want 64 rows, so fewer swap sides with the weights."""
    if x.shape[0] >= MATRIX_ROWS:
        result = tl.dot(x, w, total)
    elif total is None:
        result = tl.dot(w.T, x.T).T
    else:
        result = total + tl.dot(w.T, x.T).T
    return result


@triton.jit
def vector(vectors, index, which, COLUMNS: tl.constexpr, S: tl.constexpr):
    """A block's bias (0), or its norm's gain (1) or shift (2), as a row."""
    return tl.load(vectors + (3 * index + which) * S.lanes + tl.arange(0, COLUMNS))[None, :]


@triton.jit
def read(h, blocks, vectors, index, S: tl.constexpr):
    """One block of a linear map from the stream: `[rows, lanes]` to `[rows, block]`."""
    return product(h, blocks.load([index * S.block, 0]).T) + vector(vectors, index, 0, S.block, S)


@triton.jit
def write(x, u, blocks, index, S: tl.constexpr):
    """Add one block of a linear map to the stream `x`, without its bias."""
    w = blocks.load([index * S.block, 0])
    return product(u.to(tl.float16), w.T if S.block == S.lanes else w, x)


@triton.jit
def normalize(x, gain, shift, S: tl.constexpr):
    """Layer norm. One reduction finds both moments, and the padding's zeros add to neither."""
    mean, square = tl.split(tl.sum(tl.join(x, x * x), 1) * (1 / S.width))
    scale = tl.rsqrt(tl.maximum(square - mean * mean, 0) + S.epsilon)
    return (x - mean[:, None]) * scale[:, None] * gain + shift


@triton.jit
def close(x, vectors, last, S: tl.constexpr):
    """End a sublayer with the bias and the norm of its last block."""
    gain, shift = vector(vectors, last, 1, S.lanes, S), vector(vectors, last, 2, S.lanes, S)
    return normalize(x + vector(vectors, last, 0, S.lanes, S), gain, shift, S)


@triton.jit
def feed_forward(x, h, blocks, vectors, first, PAIRS: tl.constexpr, S: tl.constexpr):
    """Add the network of `h` to `x`, without its last bias. The hidden layer stays in registers."""
    for pair in range(PAIRS):
        index = first + 2 * pair
        # Adding a zero that the compiler cannot foresee copies `h`. Without the copy, the ptxas of
        # Triton 3.6 reuses the registers of `h` for the hidden layer, and never restores them.
        fresh = h + (index < 0).to(tl.float16) if h.shape[0] >= MATRIX_ROWS else h
        x = write(x, tl.maximum(read(fresh, blocks, vectors, index, S), 0), blocks, index + 1, S)
    return x


@triton.jit
def project(h, blocks, vectors, first, count, targets, live, S: tl.constexpr):
    """Store `count` blocks of a linear map of `h`, side by side from `targets[rows, block]`."""
    for i in range(count):
        tl.store(targets + i * S.block, read(h, blocks, vectors, first + i, S).to(tl.float16), live[:, None])


@triton.jit
def embed(table, tokens, positions, S: tl.constexpr):
    embedded = tl.load(at(table.tokens, tokens, S.lanes, S.lanes)).to(tl.float32)
    return embedded * (S.width**0.5) + tl.load(at(table.positions, positions, S.lanes, S.lanes))


@triton.jit
def channel_encode(x, buffers, slots, live, blocks, vectors, first, PAIRS: tl.constexpr, S: tl.constexpr):
    """Store the values of the encoder's output `x`, not yet scaled to unit energy."""
    y = feed_forward(tl.zeros_like(x), x.to(tl.float16), blocks, vectors, first, PAIRS, S)
    y += vector(vectors, first + 2 * PAIRS - 1, 0, S.lanes, S)
    sent = live[:, None] & (tl.arange(0, S.lanes) < S.values)[None, :]
    tl.store(at(buffers.signal, slots, S.values, S.lanes), y, sent)


@triton.jit
def by_head(x, S: tl.constexpr):
    """`[rows, group]` as `[heads, rows, head]`."""
    return tl.permute(tl.reshape(x, (x.shape[0], S.group // S.head, S.head)), (1, 0, 2))


@triton.jit
def joined_heads(x, S: tl.constexpr):
    """The inverse of `by_head`, in fp16."""
    return tl.reshape(tl.permute(x.to(tl.float16), (1, 0, 2)), (x.shape[1], S.group))


@triton.jit
def scores(q, k, visible, S: tl.constexpr):
    """Exponents of 2, `[heads, queries, keys]`."""
    products = tl.dot(by_head(q, S), tl.permute(by_head(k, S), (0, 2, 1)))
    return tl.where(visible[None, :, :], products * S.score_scale, -1e30)


@triton.jit
def attend(q, k, v, visible, S: tl.constexpr):
    """Attention where all keys fit one tile."""
    s = scores(q, k, visible, S)
    weights = tl.exp2(s - tl.max(s, 2)[:, :, None])
    mixed = tl.dot(weights.to(tl.float16), by_head(v, S))
    return joined_heads(mixed * (1 / tl.sum(weights, 2))[:, :, None], S)


@triton.jit
def path(buffers, frame, hypothesis, end, BEAM: tl.constexpr, S: tl.constexpr):
    """The tokens `[span]` of one hypothesis, from the frame's slots before `end`; 0 after them."""
    columns = tl.arange(0, triton.next_power_of_2(BEAM))[None, :]
    slots = tl.arange(0, S.span)[:, None] * BEAM + columns
    used = (columns < BEAM) & (slots < end)
    slots += frame * S.span * BEAM
    on_path = (tl.load(buffers.ancestry + slots, used, 0) >> hypothesis) & 1
    return tl.sum(on_path * tl.load(buffers.tokens + slots, used, 0), 1)


@triton.jit
def ranked(score, payload):
    """An int64 that orders like the float32 `score` and carries `payload` in its low 32 bits."""
    bits = score.to(tl.int32, bitcast=True)
    return (tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits).to(tl.int64) << 32) | payload.to(tl.int64)


@triton.jit
def unranked(key):
    """The inverse of `ranked`."""
    bits = (key >> 32).to(tl.int32)
    return tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits).to(tl.float32, bitcast=True), key.to(tl.int32)
