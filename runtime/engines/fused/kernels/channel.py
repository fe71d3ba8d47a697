"""Scaling to unit energy, fading, noise and equalising: the twin of `runtime.channels`."""

import math

import triton
import triton.language as tl

from runtime.channels import noise
from runtime.engines.fused.kernels import parts

STRIDE = tl.constexpr(noise.STRIDE)
FIRST_MULTIPLIER = tl.constexpr(noise.FIRST_MULTIPLIER)
SECOND_MULTIPLIER = tl.constexpr(noise.SECOND_MULTIPLIER)
ANGLE_STEP = tl.constexpr(2 * math.pi / 2**24)


@triton.jit
def _mix(z):
    z = (z ^ ((z >> 30) & (2**34 - 1))) * FIRST_MULTIPLIER
    z = (z ^ ((z >> 27) & (2**37 - 1))) * SECOND_MULTIPLIER
    return z ^ ((z >> 31) & (2**33 - 1))


@triton.jit
def _complex_normal(key, counters):
    bits = _mix(key + (counters + 1).to(tl.int64) * STRIDE)
    radius = tl.sqrt(-tl.log((((bits >> 32) & (2**32 - 1)).to(tl.float32) + 0.5) * 2.0**-32))
    angle = (bits & (2**24 - 1)).to(tl.float32) * ANGLE_STEP
    return radius * tl.cos(angle), radius * tl.sin(angle)


@triton.jit
def carry(buffers, SYMBOLS: tl.constexpr, S: tl.constexpr):
    """Turn one frame's raw values into received ones, in place, with zeros past its length."""
    parts.follow(S)
    frame = tl.program_id(0)
    ROOM: tl.constexpr = S.span * S.values // 2
    length = tl.load(buffers.state + 4 * frame + 2) * (S.values // 2)
    key = _mix(_mix(tl.load(buffers.whole + 1)) + (tl.load(buffers.whole + 2) + frame + 1) * STRIDE)
    by_symbol = tl.load(buffers.whole + 3)
    deviation, direct = tl.load(buffers.real), tl.load(buffers.real + 1)
    scattered, floor = tl.load(buffers.real + 2), tl.load(buffers.real + 3)
    values = buffers.signal + frame * 2 * ROOM
    energy = tl.zeros((SYMBOLS, 2), tl.float32)
    for first in range(0, ROOM, SYMBOLS):
        symbol = first + tl.arange(0, SYMBOLS)
        pair = tl.load(parts.at(values, symbol, 2, 2), symbol[:, None] < length, 0)
        energy += pair * pair
    scale = tl.rsqrt(tl.maximum(tl.sum(energy) / tl.maximum(length, 1), 1e-30))
    for first in range(0, ROOM, SYMBOLS):
        symbol = first + tl.arange(0, SYMBOLS)
        sent = symbol[:, None] < length
        x, y = tl.split(tl.load(parts.at(values, symbol, 2, 2), sent, 0) * scale)
        noise_x, noise_y = _complex_normal(key, 2 * symbol)
        a, b = _complex_normal(key, 2 * symbol * by_symbol + 1)
        a, b = direct + scattered * a, scattered * b
        x, y = a * x - b * y + deviation * noise_x, a * y + b * x + deviation * noise_y
        received = tl.join(a * x + b * y, a * y - b * x) / (a * a + b * b + floor)[:, None]
        tl.store(parts.at(values, symbol, 2, 2), tl.where(sent, received, 0), symbol[:, None] < ROOM)
