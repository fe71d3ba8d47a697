"""Eager PyTorch in fp32, decoding as the public DeepSC code does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.engines import best_device
from bench.speed.systems import Case, Send
from reference import load_model
from runtime.arrays import from_pairs, to_pairs
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.channels import Channel
from runtime.frames import Frames
from runtime.text.tokens import BOS, PAD


@torch.no_grad()
def uncached_greedy(model: Any, tokens: Tensor, channel: Channel | None) -> Tensor:
    """No cache and no early stop: each step scores every token at every position so far."""
    symbols = model.transmit(tokens)
    lengths = (tokens != PAD).sum(1)
    if channel is not None:
        frames = Frames(from_pairs(symbols.flatten(1)), lengths * model.config.symbols_per_token)
        symbols = to_pairs(channel(frames).symbols).view_as(symbols)
    memory = model.memory(symbols)
    decoded = torch.full_like(tokens[:, :1], BOS)
    for _ in range(model.config.steps - 1):
        hidden = model.hidden(decoded, model.decoder.cross_keys_values(memory, len(tokens)), lengths)
        best = model.output(hidden).unflatten(0, decoded.shape)[:, -1:].argmax(2)
        decoded = torch.cat([decoded, best.int()], 1)
    return decoded


class EagerPeer:
    """It has no beam search. Batches are cut to what its logits leave room for."""

    precision: Precision = "fp32"

    def __init__(self, bundle: Path, precision: Precision | None = None) -> None:
        self.device = best_device()
        self._model = load_model(Bundle(bundle, graphs=False)).to(self.device)
        room = torch.cuda.mem_get_info()[0] // 6 if self.device == "cuda" else 200 << 20
        self._most = max(1, room // (4 * self._model.config.vocabulary * self._model.config.max_tokens))

    def variants(self, case: Case, batch: int, steps: int) -> Sequence[Send]:
        channel = case.make_channel()

        def send(tokens: np.ndarray) -> np.ndarray:
            parts = torch.tensor(tokens, device=self.device).split(self._most)
            return torch.cat([uncached_greedy(self._model, part, channel) for part in parts]).cpu().numpy()

        return [send] if case.beam == 1 else []
