"""The channel autoencoder in one kernel: symbol, channel, input transformation, decoder and error count.

Messages run along the last axis of every tile, so a sum over the first stays within a thread. I and Q are separate
tiles `[S.lanes, S.block]`, with a row for each of a message's symbols and zeros in the rest.
"""

import triton
import triton.language as tl

from runtime.engines.fused.kernels.channel import STRIDE, _complex_normal, _mix

# What turns received values into a decision.
DECODE, TRANSFORM, WEIGH, LOOK_UP, CLASSIFY = map(tl.constexpr, range(5))
# Where received values come from: memory, or the channel, for given messages or for all messages in turn.
RECEIVED, GIVEN, IN_TURN = map(tl.constexpr, range(3))
TILE = tl.constexpr(16)
LOWEST = tl.constexpr(-3e38)


@triton.jit
def _uniform(key, counter):
    x, y = _complex_normal(key, tl.zeros_like(key) + counter)
    return tl.exp(-(x * x + y * y))


@triton.jit
def _load_pair(pointers, mask):
    return tl.load(pointers, mask, 0.0), tl.load(pointers + 1, mask, 0.0)


@triton.jit
def _carry(sent, key, law, points, thresholds, offsets, deviations, parts, S: tl.constexpr):
    """The twin of `runtime.channels.unequalized`. A channel that is no mixture has one part."""
    lane = tl.arange(0, S.lanes)[:, None]
    used = lane < S.symbols
    direct, scattered, spread, turn = tl.load(law), tl.load(law + 1), tl.load(law + 2), tl.load(law + 3)
    i, q = _load_pair(points + (sent[None, :] * S.symbols + lane) * 2, used)
    if scattered + spread > 0:
        x, y = _complex_normal(key[None, :], 2 * lane + 1)
        real, imaginary = direct + scattered * x, scattered * y
        gain = tl.sqrt(real * real + imaginary * imaginary) + spread * tl.exp(-(x * x + y * y))
        i, q = i * gain, q * gain
    picked = sent * parts
    if parts > 1:
        draw, part = _uniform(key, 1), parts * 0
        while part < parts - 1:  # the interpreter's `range` takes only constants
            picked += (draw > tl.load(thresholds + sent * parts + part)).to(tl.int32)
            part += 1
    place = (picked[None, :] * S.symbols + lane) * 2
    offset_i, offset_q = _load_pair(offsets + place, used)
    deviation_i, deviation_q = _load_pair(deviations + place, used)
    noise_i, noise_q = _complex_normal(key[None, :], 2 * lane)
    i, q = i + offset_i + deviation_i * noise_i, q + offset_q + deviation_q * noise_q
    if turn > 0:
        angle = ((2 * _uniform(key, 3) - 1) * turn)[None, :]
        i, q = i * tl.cos(angle) - q * tl.sin(angle), i * tl.sin(angle) + q * tl.cos(angle)
    return i, q


@triton.jit
def _lane(tile, symbol, S: tl.constexpr):
    """One symbol's row, as `[1, S.block]`."""
    return tl.sum(tl.where(tl.arange(0, S.lanes)[:, None] == symbol, tile, 0.0), 0)[None, :]


@triton.jit
def _terms(i, q, factors, S: tl.constexpr):
    """`[S.term_room, S.block]`: the products that a table's columns stand for."""
    SYMBOLS: tl.constexpr = S.symbols
    term = tl.arange(0, S.term_room)[:, None]
    left_index, right_index = tl.load(factors + term), tl.load(factors + S.term_room + term)
    left = tl.full((S.term_room, S.block), 1.0, tl.float32)
    right = tl.full((S.term_room, S.block), 1.0, tl.float32)
    for symbol in tl.static_range(SYMBOLS):
        x, y = _lane(i, symbol, S), _lane(q, symbol, S)
        left = tl.where(left_index == 2 * symbol, x, tl.where(left_index == 2 * symbol + 1, y, left))
        right = tl.where(right_index == 2 * symbol, x, tl.where(right_index == 2 * symbol + 1, y, right))
    return left * right


@triton.jit
def _weigh(terms, table, row, top, S: tl.constexpr):
    """One step of a running softmax: the new top score, the factor on the sums so far, and this row's weight."""
    term = tl.arange(0, S.term_room)[:, None]
    score = tl.sum(terms * tl.load(table + row * S.terms + term, term < S.terms, 0.0), 0)
    lesser = tl.exp(-tl.abs(score - top))
    return tl.maximum(score, top), tl.where(score > top, lesser, 1.0), tl.where(score > top, 1.0, lesser)


@triton.jit
def _transform(i, q, terms, table, moves, S: tl.constexpr):
    """Each Gaussian moves the values in its own way. This is the mean of the moves, by its share."""
    lane = tl.arange(0, S.lanes)[:, None]
    top, total = tl.full((S.block,), LOWEST, tl.float32), tl.full((S.block,), 0, tl.float32)
    sum_i, sum_q = tl.zeros_like(i), tl.zeros_like(q)
    for row in range(S.messages * S.components):
        top, keep, weight = _weigh(terms, table, row, top, S)
        slope_i, slope_q = _load_pair(moves + row * 4 * S.symbols + 2 * lane, lane < S.symbols)
        offset_i, offset_q = _load_pair(moves + (row * 4 + 2) * S.symbols + 2 * lane, lane < S.symbols)
        total = total * keep + weight
        sum_i = sum_i * keep[None, :] + weight[None, :] * (slope_i * i + offset_i)
        sum_q = sum_q * keep[None, :] + weight[None, :] * (slope_q * q + offset_q)
    return sum_i / total[None, :], sum_q / total[None, :]


@triton.jit
def _class_score(terms, table, message, S: tl.constexpr):
    """log p(x | message)."""
    top, total = tl.full((S.block,), LOWEST, tl.float32), tl.full((S.block,), 0, tl.float32)
    for component in range(S.components):
        top, keep, weight = _weigh(terms, table, message * S.components + component, top, S)
        total = total * keep + weight
    return top + tl.log(total)


@triton.jit
def _likeliest(terms, table, scores, scored, S: tl.constexpr):
    best, choice = tl.full((S.block,), LOWEST, tl.float32), tl.full((S.block,), 0, tl.int32)
    for message in range(S.messages):
        score = _class_score(terms, table, message, S)
        tl.store(scores + message, score, scored)
        best, choice = tl.maximum(score, best), tl.where(score > best, message, choice)
    return choice


@triton.jit
def _weighed_outcomes(terms, table, outcomes, outputs, S: tl.constexpr):
    """`[TILE, S.block]`: the logarithm of these outputs' mean over the messages, by their shares."""
    top, total = tl.full((S.block,), LOWEST, tl.float32), tl.full((S.block,), 0, tl.float32)
    sums = tl.full((TILE, S.block), 0, tl.float32)
    for row in range(S.messages * S.components):
        top, keep, weight = _weigh(terms, table, row, top, S)
        outcome = tl.load(outcomes + row // S.components * S.messages + outputs, outputs < S.messages, 0.0)
        total, sums = total * keep + weight, sums * keep[None, :] + weight[None, :] * outcome
    return tl.log(sums / total[None, :] + 1e-30)


@triton.jit
def _logits(i, q, first_layer, second_layer, biases, outputs, S: tl.constexpr):
    """`[TILE, S.block]`. The first layer has a row for each input and one for its bias."""
    SYMBOLS: tl.constexpr = S.symbols
    logits = tl.full((TILE, S.block), 0, tl.float32)
    for start in range(0, S.hidden, TILE):
        units = start + tl.arange(0, TILE)
        column = first_layer + units[:, None]
        hidden = tl.full((TILE, S.block), 0, tl.float32) + tl.load(column + 2 * S.symbols * S.hidden)
        for symbol in tl.static_range(SYMBOLS):
            hidden += tl.load(column + 2 * symbol * S.hidden) * _lane(i, symbol, S)
            hidden += tl.load(column + (2 * symbol + 1) * S.hidden) * _lane(q, symbol, S)
        weights = tl.load(second_layer + outputs * S.hidden + units[None, :])
        logits = tl.dot(weights, tl.maximum(hidden, 0.0).to(tl.float16), logits)
    return logits + tl.load(biases + outputs)


# Nothing is compiled for particular arguments, so the kernel that the golden outputs check is the one that runs.
@triton.jit(do_not_specialize=range(23))
def link(
    values, messages, decisions, scores, errors,
    law, points, thresholds, offsets, deviations,
    table, moves, factors, outcomes, first_layer, second_layer, biases,
    count: tl.int64, seed: tl.int64, first: tl.int64, source: tl.int32, parts: tl.int32, scoring: tl.int32,
    S: tl.constexpr,
):  # fmt: skip
    """Decide a block of messages. With `IN_TURN` only `errors` is written. `moves` holds the scale for `DECODE`."""
    index = tl.program_id(0).to(tl.int64) * S.block + tl.arange(0, S.block)
    live = index < count
    zeros = tl.zeros_like(index)  # the interpreter of Triton 3.9 makes no mask of a comparison of scalars
    sent = tl.load(messages + index, live & (zeros + source == GIVEN), 0).to(tl.int32)
    sent = tl.where(source == IN_TURN, ((first + index) & (S.messages - 1)).to(tl.int32), sent)
    if source == RECEIVED:
        lane = tl.arange(0, S.lanes)[:, None]
        i, q = _load_pair(values + (index[None, :] * S.symbols + lane) * 2, live[None, :] & (lane < S.symbols))
    else:
        key = _mix(_mix(seed.to(tl.int64)) + (first + index + 1) * STRIDE)
        i, q = _carry(sent, key, law, points, thresholds, offsets, deviations, parts, S)
    scored, scores = live & (zeros + scoring != 0), scores + index * S.messages

    if S.mode == DECODE:
        i, q = i * tl.load(moves), q * tl.load(moves)
    else:
        terms = _terms(i, q, factors, S)
        if S.mode == TRANSFORM:
            i, q = _transform(i, q, terms, table, moves, S)
    if S.mode >= LOOK_UP:
        choice = _likeliest(terms, table, scores, scored, S)
        if S.mode == LOOK_UP:
            choice = tl.load(outcomes + choice).to(tl.int32)
    else:
        shrink = (S.peak / tl.maximum(tl.max(tl.maximum(tl.abs(i), tl.abs(q)), 0), S.peak))[None, :]
        best, choice = tl.full((S.block,), LOWEST, tl.float32), tl.full((S.block,), 0, tl.int32)
        for start in range(0, S.messages, TILE):
            outputs = start + tl.arange(0, TILE)[:, None]
            if S.mode == WEIGH:
                logits = _weighed_outcomes(terms, table, outcomes, outputs, S)
            else:
                logits = _logits(i * shrink, q * shrink, first_layer, second_layer, biases, outputs, S)
            if scoring != 0:
                tl.store(scores[None, :] + outputs, logits, live[None, :] & (outputs < S.messages))
            logits = tl.where(outputs < S.messages, logits, LOWEST)
            top = tl.max(logits, 0)
            winner = tl.min(tl.where(logits == top[None, :], outputs, S.messages - 1), 0)
            best, choice = tl.maximum(top, best), tl.where(top > best, winner, choice)

    if source == IN_TURN:
        tl.atomic_add(errors, tl.sum((live & (choice != sent)).to(tl.int64)), sem="relaxed")
    else:
        tl.store(decisions + index, choice, live)
