"""Finding what makes a model's decoding faster: a shortlist of tokens, and a draft head.

Both are fitted to frames of the user's text or, with none, to sentences that the model makes up.
Neither changes the model's weights or any result.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reference.bundle.checkpoint import Checkpoint
from reference.models.deepsc.network import DeepSC, DraftHead
from reference.nn.network import seeded
from reference.nn.output import OutputLayer, output_layer
from reference.nn.synthetic import synthetic_frames, through_noise
from runtime.bundle.config import Shortcuts
from runtime.decoding.vocabulary import sort_vocabulary
from runtime.text.tokens import PAD

_SNR_DB = (8.0, 18.0)  # below this, few drafts hold whatever the head
_TRIAL_TOKENS = 4000
_FIT_OPERATIONS = 1.2e12  # about 20 s on two cores, for making the samples and again for fitting
_FIT_BATCH = 512
_DRAFT_WIDTH = 512
_GOOD_ENOUGH = 0.97


class _Samples(NamedTuple):
    """A row for each token behind BOS: the draft head's two inputs, and its target."""

    memory: Tensor
    windows: Tensor
    hidden: Tensor


def _decoded(model: DeepSC, tokens: Tensor, output: OutputLayer | None) -> _Samples:
    """Send frames of one length. With `output`, the decoder is fed its own choices, as in a search."""
    batch, length = tokens.shape
    symbols = through_noise(model, tokens, _SNR_DB)
    memory = model.memory(symbols)
    cross_attention = model.decoder.cross_keys_values(memory, batch)
    lengths = torch.full((batch,), length)
    hidden = model.hidden(tokens[:, :-1], cross_attention, lengths)
    if output is not None:
        chosen = torch.cat([tokens[:, :1], output.draft(hidden).view(batch, -1)[:, :-1]], 1)
        hidden = model.hidden(chosen, cross_attention, lengths)
    inputs = (x.view(batch, length, -1)[:, 1:].flatten(0, 1) for x in (memory, DraftHead.windows(symbols)))
    return _Samples(next(inputs), next(inputs), hidden)


def _by_length(frames: np.ndarray, tokens: int) -> list[Tensor]:
    """About `tokens` tokens drawn from `frames`, in batches of one length each."""
    frames = frames[(frames != PAD).sum(1) > 2]
    lengths = (frames != PAD).sum(1)
    drawn = torch.randint(len(frames), (math.ceil(tokens / lengths.mean()),)).numpy()
    return [torch.tensor(frames[drawn[lengths[drawn] == n], :n]) for n in np.unique(lengths[drawn])]


def _samples(model: DeepSC, batches: Sequence[Tensor], output: OutputLayer | None) -> _Samples:
    parts = [_decoded(model, part, output) for batch in batches for part in batch.split(64)]
    return _Samples(*map(torch.cat, zip(*parts, strict=True)))


def _shortlist(model: DeepSC, hidden: Tensor) -> int:
    """The fewest tokens that prove nine in ten rows' best, or 0 if that takes over a third of all."""
    ordered = sort_vocabulary(model.output.weight.numpy(), model.output.bias.numpy(), centre=True)
    weight = torch.tensor(ordered.weight)
    bias = torch.tensor(ordered.bias)
    lengths = hidden.norm(dim=1)
    best = torch.full_like(lengths, -math.inf)
    for end in range(512, min(model.config.vocabulary // 3, len(bias)), 512):
        best = best.maximum((hidden @ weight[end - 512 : end].T + bias[end - 512 : end]).amax(1))
        if (lengths * float(ordered.reach[end]) + float(ordered.ceiling[end]) < best).float().mean() >= 0.9:
            return end
    return 0


def _fit(head: DraftHead, samples: _Samples) -> None:
    """Least squares on the decoder's hidden states."""
    operations = 6 * _FIT_BATCH * sum(parameter.numel() for parameter in head.parameters())
    steps = int(min(_FIT_OPERATIONS * 2 / operations, 25 * len(samples.hidden) / _FIT_BATCH))
    optimizer = torch.optim.AdamW(head.parameters(), betas=(0.9, 0.98), fused=True)
    with torch.enable_grad():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 6e-3 * min(1, 20 * (step + 1) / steps, 1.5 * (1 - step / steps))
            rows = torch.randint(len(samples.hidden), (_FIT_BATCH,))
            optimizer.zero_grad()
            (head(samples.memory[rows], samples.windows[rows]) - samples.hidden[rows]).square().mean().backward()
            optimizer.step()
    head.requires_grad_(False).half().float()


def add_shortcuts(model: DeepSC, frames: np.ndarray | None, effort: float = 1.0) -> Shortcuts:
    """Measure a shortlist, and give `model` a draft head if one beats its output layer's own drafts.

    `effort` scales the work spent on the head; at 0 none is tried.
    """

    def draw(tokens: int) -> list[Tensor]:
        return synthetic_frames(model, tokens) if frames is None else _by_length(frames, tokens)

    def hits(hidden: Tensor) -> float:
        return float((torch.cat([output.draft(part) for part in hidden.split(512)]) == wanted).float().mean())

    model.guess = None
    with seeded(0):
        trial = _samples(model, draw(_TRIAL_TOKENS), None)
        shortlist = _shortlist(model, trial.hidden)
        output = output_layer(model.output, shortlist)
        wanted = torch.cat([output.pick(part) for part in trial.hidden.split(512)])
        plain = hits(trial.memory)
        if effort and plain < _GOOD_ENOUGH:
            layers = sum(p.numel() for name, p in model.named_parameters() if ".layers." in name)
            cost = 3 * layers + 2 * model.config.layer.width * (shortlist or model.config.vocabulary)
            head = DraftHead(model.config, _DRAFT_WIDTH)
            _fit(head, _samples(model, draw(int(min(_FIT_OPERATIONS / cost, 200_000) * effort)), output))
            if hits(head(trial.memory, trial.windows)) > plain + 0.02:
                model.guess = head
    return Shortcuts(shortlist=shortlist, guess_width=_DRAFT_WIDTH if model.guess else 0)


def with_shortcuts(
    checkpoint: Checkpoint, report: Callable[[str], None], frames: np.ndarray | None = None, fit_draft: bool = True
) -> Checkpoint:
    """`checkpoint` with its shortcuts in use. If it has none yet, they are fitted to `frames` of typical text."""
    shortcuts = checkpoint.shortcuts
    if shortcuts is None:
        report("Looking for shortcuts to decoding. They change no weight and no result.")
        shortcuts = add_shortcuts(checkpoint.model, frames, effort=float(fit_draft))
    checkpoint.model.shortlist = shortcuts.shortlist
    return checkpoint._replace(shortcuts=shortcuts)
