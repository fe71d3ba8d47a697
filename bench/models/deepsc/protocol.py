"""The public DeepSC code's way of sending, for comparing with the curves that were published with it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime import Frames
from runtime.arrays import from_pairs
from runtime.bundle import Bundle
from runtime.channels import AnyChannel
from runtime.text.tokens import PAD

BATCH = 64  # sentences
STEPS = 29
_DOUBLE_DB = 10 * math.log10(2)


def unit_snr_db(channel: str | None, label_db: float) -> float:
    """The Es/N0 that a symbol of energy 1 meets. Noise is half of what the label says, and a Rician gain twice."""
    return label_db + _DOUBLE_DB * (2 if channel == "rician" else 1)


class PublicTransmitter:
    """In PyTorch, since an engine's transmitter scales each frame and gives nothing for padding."""

    def __init__(self, bundle: Path) -> None:
        from bench.engines import best_device
        from reference import load_model

        self._device = best_device()
        self._model = load_model(Bundle(bundle, graphs=False)).to(self._device)

    def transmit(self, tokens: np.ndarray, batches: Sequence[slice]) -> Frames:
        """Each frame is as long as its batch's longest. A batch is scaled as a whole, and only down."""
        import torch

        from reference.nn.transformer import additive_mask

        model, per_token = self._model, self._model.config.symbols_per_token
        symbols = np.zeros((len(tokens), tokens.shape[1] * per_token), np.complex64)
        lengths = np.zeros(len(tokens), np.int32)
        for rows in batches:
            if longest := int((tokens[rows] != PAD).sum(1).max()):
                ids = torch.tensor(tokens[rows, :longest], device=self._device)
                mask = additive_mask((ids != PAD)[:, None], model.dtype)
                values = model.channel_encoder(model.encoder(ids, torch.arange(longest, device=self._device), mask))
                values = values.reshape(len(ids), -1).cpu().numpy()
                power = max(float(np.square(values).mean(dtype=np.float64)), 1.0)
                symbols[rows, : longest * per_token] = from_pairs(values / math.sqrt(2 * power))
                lengths[rows] = longest * per_token
        return Frames(symbols, lengths)


def carry_batches(frames: Frames, batches: Sequence[slice], channel: AnyChannel) -> Frames:
    """Each batch passes the channel as one frame, and so has one fade."""
    joined = [frames.symbols[rows].reshape(1, -1) for rows in batches]
    received = [channel(Frames(symbols, [symbols.size])).symbols for symbols in joined]
    return frames.with_symbols(np.concatenate(received, axis=1).reshape(frames.symbols.shape))
