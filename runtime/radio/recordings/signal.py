"""What received samples tell about themselves: their gain, and whether they are a link's symbols at all."""

import math

import numpy as np

from runtime.channels.quantizer import MIN_BITS, Quantizer
from runtime.frames import Frames
from runtime.radio.transceiver import Transceiver
from runtime.text.tokens import BOS, EOS, PAD

_GAIN_FRAMES = 1024
_FIT_FRAMES = 16
_QUIET_ENERGY = 0.25
_WEAK_NOISE = 0.05
_STANDARD_ERRORS = 3.0
_LEAST_GAIN_DB = 0.5  # the estimate's own bias, on text unlike the made-up frames, stays under this
_USUAL_ENERGY = 1 / 3, 100.0  # beyond these, a gain of 1 is ruled out or leaves nothing to decode
_ROUNDING = 1e-3  # covers fp16 engines and 16-bit samples
_COARSE_BITS = range(MIN_BITS, 7)  # a finer quantiser changes the energy by less than _LEAST_GAIN_DB


def find_gain(frames: Frames, link: Transceiver) -> float:
    """The one real factor by which the symbols were scaled on their way, or exactly 1 where none can be shown.

    A frame is sent with a mean energy of 1, so it arrives with `gain ** 2` plus the noise's.
    """
    frames = _spread_over(frames, _GAIN_FRAMES, 3 * link.config.symbols_per_token)
    if not len(frames) or _is_quantized(frames):
        return 1.0
    received = _energies(frames)
    totals = received.sum(1) / frames.lengths
    total = float(np.median(totals))
    if np.abs(totals - 1).max() < _ROUNDING:
        return 1.0
    if np.ptp(totals) < _ROUNDING * total and len(np.unique(frames.symbols, axis=0)) > 1:
        return math.sqrt(total)  # equal energies leave no room for noise

    signal, quiet_symbols = _signal_energy(frames, received, totals, link)

    def margin(signal: float, noise: np.ndarray) -> float:
        """How far the estimate may be off, if the signal and each frame's noise have these energies."""
        variance = noise**2 / max(quiet_symbols, 1) + (2 * noise + signal) * signal / frames.lengths
        return _STANDARD_ERRORS * math.sqrt(math.pi / 2 * np.median(variance) / len(frames))  # of a median

    if signal < margin(0, totals):  # too few frames to tell the signal from the noise
        return 1.0 if _USUAL_ENERGY[0] < total < _USUAL_ENERGY[1] else math.sqrt(max(signal, total / 2))
    # Between the noise that was seen and the noise that a gain of 1 would leave.
    noise = np.sqrt(np.maximum(totals - signal, 0) * np.maximum(totals - min(signal, 1), 0))
    if abs(signal - 1) < margin(signal, noise):
        return 1.0
    return 1.0 if abs(10 * math.log10(signal)) < _LEAST_GAIN_DB else math.sqrt(signal)


def _signal_energy(frames: Frames, received: np.ndarray, totals: np.ndarray, link: Transceiver) -> tuple[float, int]:
    """The received energy without the noise's, and how many quiet symbols of each frame it rests on.

    `received` is each symbol's energy, and `totals` each frame's mean of it.

    A trained model spends almost no energy on BOS and EOS, so those symbols show the noise alone. Each frame's quiet
    symbols are compared with groups of as many loud ones. The noise's share of the difference is then symmetric
    however heavy its tail is after equalising, and a median removes it.
    """
    per_token, last = link.config.symbols_per_token, frames.lengths[:, None]
    ends = np.hstack([0 * last + np.arange(per_token), last + np.arange(-per_token, 0)])
    sent = np.take_along_axis(_energies(_made_up(frames, link)), ends, axis=1)
    quiet = sent.mean(0) < _QUIET_ENERGY
    if not (count := int(quiet.sum())):
        return 0.0, 0
    quiet_sent = sent[:, quiet].mean()
    at_ends = np.take_along_axis(received, ends[:, quiet], axis=1).mean(1)
    if np.median(at_ends / totals) < quiet_sent + _WEAK_NOISE:  # too little for its tail to matter
        return min(np.median(totals - at_ends) / (1 - quiet_sent), np.median(totals)), count
    estimates = []
    for energies, length, places in zip(received, frames.lengths, ends[:, quiet], strict=True):
        loud = np.delete(energies[:length], places)
        loud_sent = (length - count * quiet_sent) / len(loud)
        groups = np.resize(loud, (count, -(-len(loud) // count))).mean(0)
        estimates.append((groups - energies[places].mean()) / (loud_sent - quiet_sent))
    return float(np.median(np.concatenate(estimates))), count


def fit(frames: Frames, link: Transceiver) -> float:
    """How well some of the frames correlate with the symbols of the tokens that they decode to, from -1 to 1."""
    per_token = link.config.symbols_per_token
    frames = _spread_over(frames, _FIT_FRAMES, per_token)
    decoded = link.receive_tokens(frames)[:, : frames.lengths.max() // per_token]
    again = link.transmit_tokens(_framed(np.maximum(decoded, EOS + 1), frames.lengths // per_token)).symbols
    received = frames.symbols[:, : again.shape[1]].astype(np.complex128)
    products = (received * again.conj()).real.sum(1)
    return float(np.median(products / (np.linalg.norm(received, axis=1) * np.sqrt(frames.lengths))))


def is_misread(frames: Frames) -> bool:
    """Whether the values span so many orders of magnitude as only bytes of another type or order do."""
    rows = np.abs(_spread_over(frames, _FIT_FRAMES, 1).symbols.view(np.float32))
    return bool(np.median([np.median(row[row > 0]) / row.max() for row in rows]) < 1e-9)


def _spread_over(frames: Frames, most: int, least_symbols: int) -> Frames:
    """At most `most` frames of at least that length, evenly spaced."""
    rows = np.flatnonzero(frames.lengths >= least_symbols)
    rows = rows[:: len(rows) // most + 1]
    return Frames(frames.symbols[rows], frames.lengths[rows])


def _energies(frames: Frames) -> np.ndarray:
    return np.abs(frames.symbols.astype(np.complex128)) ** 2


def _made_up(frames: Frames, link: Transceiver) -> Frames:
    """What the link sends for random tokens, in frames of the same lengths."""
    lengths = frames.lengths // link.config.symbols_per_token
    tokens = np.random.default_rng(0).integers(EOS + 1, link.config.vocabulary, (len(lengths), lengths.max()))
    return link.transmit_tokens(_framed(tokens, lengths))


def _framed(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`tokens` with BOS first, EOS at each length's end, and padding behind it."""
    tokens = np.where(np.arange(tokens.shape[1]) < lengths[:, None], tokens, PAD)
    tokens[:, 0] = BOS
    tokens[np.arange(len(tokens)), lengths - 1] = EOS
    return tokens


def _is_quantized(frames: Frames) -> bool:
    """Whether the symbols are as `transmit --bits` wrote them, whose loss of energy is no gain."""
    return any(np.abs(Quantizer(bits)(frames).symbols - frames.symbols).max() < _ROUNDING for bits in _COARSE_BITS)
