"""The classical link: Huffman coding, a channel code and QAM, in the very frames that DeepSC gets."""

import threading
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from bench.models.deepsc.codes import SURE, Code, Ldpc, Qam, Turbo
from bench.models.deepsc.huffman import Huffman
from bench.models.deepsc.power import at_unit_energy
from runtime import Frames
from runtime.arrays import resized, to_numpy
from runtime.channels.quantizer import Quantizer

CODES: dict[str, type[Ldpc | Turbo]] = {"ldpc": Ldpc, "turbo": Turbo}
_ORDERS = np.array([2, 4, 6, 8, 10])  # bits a symbol
_HIGHEST_RATE = 0.75
_LEAST_VARIANCE = 1e-5
_BATCH_BITS = 1 << 17
_TORCH = threading.Lock()  # Sionna's blocks have state, and PyTorch uses all cores for one call


@cache
def _code(name: str, size: int, length: int) -> Code:
    return CODES[name](size, length)


@cache
def _qam(order: int, bits: int | None) -> Qam:
    """The receiver knows where a quantiser has moved the points."""
    points = Qam.standard(order)
    return Qam(Quantizer(bits)(Frames(points[None], [len(points)])).symbols[0] if bits else points)


class _Layout(NamedTuple):
    """Frames that share a code and a constellation. `places[frame, symbol, bit]` is the code bit that goes there."""

    rows: np.ndarray
    code: Code
    qam: Qam
    places: np.ndarray


class Transmission:
    """`tokens` in frames of `lengths` symbols and energy 1.

    A frame takes the smallest constellation that keeps its code rate at or under 3/4, and fills all its symbols
    with code bits. The receiver is told the frame's length, its count of bits and its gain.
    """

    def __init__(self, name: str, huffman: Huffman, tokens: np.ndarray, lengths: np.ndarray, bits: int | None) -> None:
        self._name = name
        self._huffman = huffman
        self._lengths = lengths
        self._most = tokens.shape[1]
        payload, counts = huffman.encode(tokens)
        room = (_HIGHEST_RATE * lengths[:, None] * _ORDERS).astype(np.int64)
        self._counts = np.minimum(counts, room[:, -1])  # what no constellation can hold is lost
        self._orders = _ORDERS[np.argmax(room >= self._counts[:, None], axis=1)]
        self._bits = bits
        symbols = np.zeros((len(tokens), lengths.max()), np.complex64)
        with _TORCH:
            for rows, code, qam, places in self._layouts():
                message = resized(payload[rows], code.size) * (np.arange(code.size) < self._counts[rows, None])
                word = code.encode(message)
                symbols[rows, : places.shape[1]] = qam.map(word[np.arange(len(rows))[:, None, None], places])
        frames = Frames(symbols, lengths)
        self.frames, self._gains = at_unit_energy(frames.with_symbols(frames.finite_symbols()))

    def _layouts(self) -> Iterator[_Layout]:
        sizes = np.array([CODES[self._name].size_for(count) for count in self._counts.tolist()])
        sent = self._counts > 0
        for size, order in sorted(set(zip(sizes[sent].tolist(), self._orders[sent].tolist(), strict=True))):
            members = np.flatnonzero(sent & (sizes == size) & (self._orders == order))
            needed = int((order * self._lengths + size - self._counts)[members].max())
            code = _code(self._name, size, -(-needed // 32) * 32)
            for rows in np.array_split(members, -(-len(members) * size // _BATCH_BITS)):
                # Information bits past a frame's count are known zeros, and are not sent.
                useful = code.carries < self._counts[rows, None]
                ranked = np.argsort(~useful, axis=1, kind="stable")
                # As in 5G, the first bits take each symbol's safest places, and a word that is too short repeats.
                lengths = self._lengths[rows, None, None]
                turns = np.arange(lengths.max())[:, None] + np.arange(order) * lengths
                places = ranked[np.arange(len(rows))[:, None, None], turns % useful.sum(1)[:, None, None]]
                yield _Layout(rows, code, _qam(order, self._bits), places)

    def receive(self, received: Frames, noise_variance: float) -> np.ndarray:
        """Tokens without BOS and EOS. `noise_variance` is assumed where `received` has none of its own."""
        symbols, mask = to_numpy(received.finite_symbols()) / self._gains, self.frames.mask
        variance = noise_variance if received.noise_variance is None else to_numpy(received.noise_variance)
        variance = np.reshape(variance, (np.size(variance) if np.ndim(variance) < 2 else len(symbols), -1))
        variance = np.broadcast_to(np.maximum(variance / self._gains**2, _LEAST_VARIANCE), symbols.shape)
        payload = np.zeros((len(symbols), self._counts.max()), np.uint8)
        with _TORCH:
            for rows, code, qam, places in self._layouts():
                used = (rows, slice(places.shape[1]))
                length = len(code.carries)
                heard = qam.demap(symbols[used], variance[used]) * mask[used][:, :, None]
                slots = places + length * np.arange(len(rows))[:, None, None]
                llrs = np.bincount(slots.ravel(), heard.ravel(), len(rows) * length).reshape(len(rows), length)
                llrs = np.where(code.carries < self._counts[rows, None], llrs.clip(-SURE, SURE), -SURE)
                payload[rows] = resized(code.decode(llrs), payload.shape[1])
        return self._huffman.decode(payload, self._counts, self._most)
