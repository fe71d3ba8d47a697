"""Sionna's channel codes as mother codes, which `baseline` shortens and punctures to each frame.

Building a code takes longer than decoding a batch, and small batches decode slowly. So frames share a few sizes.
Log-likelihood ratios (LLRs) are Sionna's: positive for a 1.
"""

from typing import Any, Protocol

import numpy as np
import torch

with torch.random.fork_rng():  # importing Sionna reseeds PyTorch
    from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
    from sionna.phy.fec.turbo import TurboDecoder, TurboEncoder
    from sionna.phy.mapping import Constellation, Demapper, qam

SURE = 20.0  # the LLR of a known bit
_SETTLED = 10.0  # a frame is decoded no further once all of its bits have this LLR


def _tensor(array: np.ndarray, block: Any) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32, device=block.device)


class Code(Protocol):
    """A code for `size` bits. `carries[i]` is the information bit that code bit `i` repeats, or -1 for a parity bit.

    Code bits come in the order in which they are worth sending.
    """

    size: int
    carries: np.ndarray

    def encode(self, bits: np.ndarray) -> np.ndarray: ...

    def decode(self, llrs: np.ndarray) -> np.ndarray: ...


class Ldpc:
    """5G NR's base graph 2, with up to 32 iterations of belief propagation. At least `length` bits, to rate 1/5."""

    _ROUNDS = (2, 2, 4, 4, 4, 8, 8)

    @staticmethod
    def size_for(bits: int) -> int:
        """Steps of 24 and 32 bits fill the standard's lifting sizes exactly."""
        step = 24 if bits <= 192 else 32
        return -(-bits // step) * step

    def __init__(self, size: int, length: int) -> None:
        self.size, length = size, min(max(length, 3 * size // 2), 5 * size)
        self._encoder = LDPC5GEncoder(size, length, bg="bg2", precision="single")
        self._decoder = LDPC5GDecoder(self._encoder, hard_out=False, return_state=True, precision="single")
        sources = 2 * self._encoder.z + np.arange(length)  # the standard never sends the first 2 Z bits
        self.carries = np.where(sources < size, sources, -1)

    def encode(self, bits: np.ndarray) -> np.ndarray:
        return self._encoder(_tensor(bits, self._encoder)).cpu().numpy().astype(np.uint8)

    def decode(self, llrs: np.ndarray) -> np.ndarray:
        channel, state = _tensor(llrs, self._decoder), None
        bits = torch.zeros((len(channel), self.size), dtype=torch.bool, device=channel.device)
        rows = torch.arange(len(channel), device=channel.device)
        for iterations in self._ROUNDS:
            soft, state = self._decoder(channel[rows], num_iter=iterations, msg_v2c=state)
            bits[rows] = soft > 0
            unsure = soft.abs().amin(1) < _SETTLED
            rows = rows[unsure]
            state = state[unsure]
            if not len(rows):
                break
        return bits.cpu().numpy().astype(np.uint8)


class Turbo:
    """LTE's terminated code of 8 states, with up to 8 iterations of the MAP algorithm."""

    _TRIES = (1, 8)

    @staticmethod
    def size_for(bits: int) -> int:
        return max(-(-bits // 32) * 32, 40)

    def __init__(self, size: int, length: int) -> None:
        self.size = size
        self._encoder = TurboEncoder(constraint_length=4, rate=1 / 3, terminate=True, precision="single")
        self._decoders = [
            TurboDecoder(self._encoder, num_iter=count, hard_out=False, precision="single") for count in self._TRIES
        ]
        # Systematic bits and tails first, then parity bits in bit-reversed order of their place modulo 32,
        # as in LTE, so that any number of them is spread evenly over both trellises.
        places = np.arange(size)
        spread = np.argsort([f"{place % 32:05b}"[::-1] for place in places], kind="stable")
        parities = np.stack([3 * spread + 1, 3 * ((spread + 1) % size) + 2], axis=1).ravel()
        self._order = np.concatenate([3 * places, 3 * size + np.arange(12), parities])
        self.carries = np.concatenate([places, np.full(len(self._order) - size, -1)])

    def encode(self, bits: np.ndarray) -> np.ndarray:
        return self._encoder(_tensor(bits, self._encoder)).cpu().numpy().astype(np.uint8)[:, self._order]

    def decode(self, llrs: np.ndarray) -> np.ndarray:
        channel = _tensor(llrs[:, np.argsort(self._order)], self._encoder)
        bits = np.zeros((len(llrs), self.size), np.uint8)
        rows = np.arange(len(llrs))
        for decoder in self._decoders:
            if len(rows):
                soft = decoder(channel[rows]).cpu().numpy()
                bits[rows] = soft > 0
                rows = rows[~(np.abs(soft).min(1) >= _SETTLED)]
        return bits


class Qam:
    """Gray-coded QAM. Its `points` are listed by their bits, read as a number."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.order = points, len(points).bit_length() - 1
        constellation = Constellation("custom", self.order, points=points, precision="single")
        self._demapper = Demapper("app", constellation=constellation, precision="single")

    @staticmethod
    def standard(order: int) -> np.ndarray:
        return np.asarray(qam(order), np.complex64)

    def map(self, bits: np.ndarray) -> np.ndarray:
        """`[frames, symbols, order]` to `[frames, symbols]`."""
        return self.points[bits @ (1 << np.arange(self.order)[::-1])]

    def demap(self, symbols: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The inverse of `map`, as LLRs."""
        device = self._demapper.device
        llrs = self._demapper(torch.tensor(symbols, device=device), _tensor(variance, self._demapper))
        return llrs.cpu().numpy().reshape(*symbols.shape, self.order)
