"""Frames to try a model on where there is no text, and a bundle's golden outputs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from reference.deepsc import DeepSC
from runtime.architecture import END, PAD, START
from runtime.arrays import resized
from runtime.golden import Golden
from runtime.vocabulary import sort_words

_GOLDEN_SNR_DB = (12.0, 18.0)
_CANDIDATES = 16
_COMMON_WORDS = 30
_CERTAIN = 0.6  # a half, and room for rounding


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable draws without gradients, leaving the caller's random state alone."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


def made_up_frames(model: DeepSC, tokens: int, most_words: int | None = None) -> list[Tensor]:
    """At least `tokens` tokens, in batches of one length each, drawn by Zipf's law from the likeliest words."""
    most = model.config.max_tokens
    words = sort_words(model.output.weight.numpy(force=True), model.output.bias.numpy(force=True), centre=True)
    ids = torch.tensor(words.ids[words.ids > END][:most_words])
    weights = 1 / (torch.arange(len(ids)) + 3.0)
    lengths = np.unique(np.linspace(max(3, most // 5), most, 26).astype(int)).tolist()
    count = math.ceil(tokens / sum(lengths))
    batches = [ids[torch.multinomial(weights, count * n, True)].view(count, n) for n in lengths]
    for batch in batches:
        batch[:, 0], batch[:, -1] = START, END
    return batches


def one_batch(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([resized(batch, max(b.shape[1] for b in batches)) for batch in batches])


def through_noise(model: DeepSC, tokens: Tensor, snr_db: tuple[float, float]) -> Tensor:
    """The received symbols, at an SNR drawn for each frame from the range."""
    sent = model.transmit(tokens)
    deviation = 10 ** (-torch.empty(len(tokens), 1, 1).uniform_(*snr_db) / 20) / 2**0.5
    return sent + deviation * torch.randn_like(sent) * (tokens != PAD)[:, :, None]


def make_golden(model: DeepSC) -> Golden:
    """A short, a middling and a full frame, decoded with no cache and no guess, as no engine does.

    The short one is the likeliest of several, in the hope that it is certain.
    """
    with seeded(1):
        frames = made_up_frames(model, 1)
        short = made_up_frames(model, _CANDIDATES * sum(batch.shape[1] for batch in frames), _COMMON_WORDS)[0]
        tokens = one_batch([short, frames[len(frames) // 2], frames[-1]])
        received = through_noise(model, tokens, _GOLDEN_SNR_DB)
        memory = model.decoder.memory_entries(model.memory(received), len(tokens))
        decoded, margin = tokens[:, :1], torch.full((len(tokens), 1), torch.inf)
        score = torch.zeros(len(tokens))
        while decoded.shape[1] < model.config.max_tokens:
            hidden = model.hidden(decoded, memory, (tokens != PAD).sum(1)).unflatten(0, decoded.shape)
            logits, words = model.output(hidden[:, -1]).log_softmax(1).topk(2)
            ended = (decoded == END).any(1, keepdim=True)
            decoded = torch.cat([decoded, words[:, :1].int().masked_fill(ended, PAD)], 1)
            margin = torch.cat([margin, (logits[:, :1] - logits[:, 1:]).masked_fill(ended, torch.inf)], 1)
            score += logits[:, 0].masked_fill(ended[:, 0], 0)
        kept = [int(score[:-2].argmax()), -2, -1]
        fields = tokens, model.transmit(tokens), received, decoded, margin, score.exp() > _CERTAIN
        return Golden(*(field[kept].contiguous().numpy() for field in fields))
