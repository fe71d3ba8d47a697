"""Frames to try a model on where there is no text."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reference.nn.sequence import SequenceNetwork
from runtime.arrays import resized
from runtime.decoding.vocabulary import sort_vocabulary
from runtime.text.tokens import BOS, EOS, PAD

_CANDIDATES = 16
_COMMON_TOKENS = 30


def synthetic_frames(model: SequenceNetwork, tokens: int, most_tokens: int | None = None) -> list[Tensor]:
    """At least `tokens` tokens, in batches of one length each, drawn by Zipf's law from the likeliest tokens."""
    most = model.config.max_tokens
    vocabulary = sort_vocabulary(
        model.output.weight.numpy(force=True), model.output.bias.numpy(force=True), centre=True
    )
    ids = torch.tensor(vocabulary.ids[vocabulary.ids > EOS][:most_tokens])
    weights = 1 / (torch.arange(len(ids)) + 3.0)
    lengths = np.unique(np.linspace(max(3, most // 5), most, 26).astype(int)).tolist()
    count = math.ceil(tokens / sum(lengths))
    batches = [ids[torch.multinomial(weights, count * n, True)].view(count, n) for n in lengths]
    for batch in batches:
        batch[:, 0], batch[:, -1] = BOS, EOS
    return batches


def one_batch(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([resized(batch, max(b.shape[1] for b in batches)) for batch in batches])


def synthetic_tokens(model: SequenceNetwork, wide: bool) -> Tensor:
    """A frame of every length, or else several short ones of common tokens, a middling one and a full one."""
    frames = synthetic_frames(model, 1)
    if wide:
        return one_batch(frames)
    short = synthetic_frames(model, _CANDIDATES * sum(batch.shape[1] for batch in frames), _COMMON_TOKENS)[0]
    return one_batch([short, frames[len(frames) // 2], frames[-1]])


def through_noise(model: SequenceNetwork, tokens: Tensor, snr_db: tuple[float, float]) -> Tensor:
    """The received symbols, at an SNR drawn for each frame from the range."""
    sent = model.sent(tokens)
    deviation = 10 ** (-torch.empty(len(tokens), 1, 1).uniform_(*snr_db) / 20) / 2**0.5
    return sent + deviation * torch.randn_like(sent) * (tokens != PAD)[:, :, None]
