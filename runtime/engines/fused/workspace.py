"""The buffers that the kernels share.

A slot is one position of one hypothesis of one frame: `(frame * span + position) * beam + hypothesis`.
A pass works on jobs, each a run of one frame's slots, and on rows, which list the jobs' slots.
"""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from runtime.channels import Channel
from runtime.engines.fused.shape import Shape

CANDIDATES = 1 << 20
MAX_TILE = 256


class Buffers(NamedTuple):
    whole: Tensor  # int64: frames in the call, seed, first frame, whether each symbol fades alone
    real: Tensor  # float32: noise deviation, direct and scattered gain, power floor, length penalty
    state: Tensor  # [frames, 4]: first slot and end of its job, length, job number; the end is 0 once done
    jobs: Tensor  # [jobs, 4]: frame, first slot, end, length
    rows: Tensor  # [rows]: slot
    tokens: Tensor  # [slots]: what the slot reads
    best: Tensor  # [slots]: the best logit and its token, as one int64 that orders like the logit
    ancestry: Tensor  # [slots]: a bit for each hypothesis that descends from the slot
    scores: Tensor  # [frames, beam + 1]: log-probabilities, then the best finished score
    signal: Tensor  # [slots, values]: sent, then received
    stream: Tensor  # [slots, lanes]: the residual stream
    mixed: Tensor  # [slots, inner]: attention's output
    hidden: Tensor  # [slots, lanes]: the output layer's input
    memory: Tensor  # [slots, layers, 2, inner]: cross-attention's keys and values
    top_logits: Tensor  # [rows, splits, beam]: the best of each share of the vocabulary
    top_tokens: Tensor
    log_sums: Tensor  # [rows, splits]


class Port(NamedTuple):
    """Where a call's input and output lie. Kernels read and write pinned host memory directly."""

    whole: Tensor
    real: Tensor
    sent: Tensor  # [frames, span]
    received: Tensor  # [frames, span]
    finished: Tensor  # [frames]: the pass that finished the frame, counted from 1, or 0


def bytes_per_slot(shape: Shape, layers: int) -> int:
    return 10 * layers * shape.inner + 2 * shape.inner + 6 * shape.lanes + 4 * shape.values + 32


class Workspace:
    """Room for `slots`, with a port for NumPy arrays and one for tensors on the device."""

    def __init__(self, shape: Shape, layers: int, slots: int, device: torch.device) -> None:
        def zeros(dtype: torch.dtype, *size: int) -> Tensor:
            return torch.zeros(size, dtype=dtype, device=device)

        def pinned(dtype: torch.dtype, *size: int) -> Tensor:
            return torch.zeros(size, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")

        self.slots, frames = slots, slots // shape.span
        half = torch.float16
        single = torch.float32
        whole = torch.int32
        self.buffers = Buffers(
            whole=zeros(torch.int64, 4),
            real=zeros(single, 8),
            state=zeros(whole, frames, 4),
            jobs=zeros(whole, frames, 4),
            rows=zeros(whole, slots + MAX_TILE),
            tokens=zeros(whole, slots),
            best=zeros(torch.int64, slots),
            ancestry=zeros(whole, slots),
            scores=zeros(single, 2 * frames),
            signal=zeros(single, slots, shape.values),
            stream=zeros(single, slots, shape.lanes),
            mixed=zeros(half, slots, shape.inner),
            hidden=zeros(half, slots, shape.lanes),
            memory=zeros(half, slots, layers, 2, shape.inner),
            top_logits=zeros(single, CANDIDATES),
            top_tokens=zeros(whole, CANDIDATES),
            log_sums=zeros(single, CANDIDATES // 2),
        )
        self.cache = zeros(half, layers, slots, 3, shape.inner)  # self-attention's keys, values and queries
        # Passes take turns: each holds its rows in the low 32 bits, its jobs above, and then its number.
        self.tallies = zeros(torch.int64, 2, 2)
        tokens = (whole, frames, shape.span)
        self.host = Port(
            pinned(torch.int64, 4), pinned(single, 8), pinned(*tokens), pinned(*tokens), pinned(whole, frames)
        )
        self.device = self.host._replace(sent=zeros(*tokens), received=zeros(*tokens))
        whole_array, real_array, self.sent, self.received, self.finished = (x.numpy() for x in self.host)
        self._whole, self._real = whole_array.data, real_array.data

    def describe_call(self, frames: int, channel: Channel | None, length_penalty: float) -> None:
        """Write what changes from call to call, so that the graphs need not."""
        if channel is None:
            struct.pack_into("4Q", self._whole, 0, frames, 0, 0, 0)
            struct.pack_into("5f", self._real, 0, 0, 1, 0, 0, length_penalty)
            return
        first = channel.reserve(frames)
        by_symbol = channel.fading == "symbol"
        struct.pack_into("4Q", self._whole, 0, frames, channel.seed, first, by_symbol)
        gains = channel.direct, channel.scattered, channel.power_floor
        struct.pack_into("5f", self._real, 0, channel.noise_variance**0.5, *gains, length_penalty)
