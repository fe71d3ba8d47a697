"""A checkpoint's number of attention heads. No shape shows it, but a trained link carries tokens best with its own."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from export.models.deepsc.importer import PUBLIC_MAX_TOKENS, with_heads
from reference import DeepSC
from reference.nn.network import seeded
from reference.nn.synthetic import synthetic_frames, through_noise
from runtime.errors import InputError

_TOKENS = 2500
_COMMON_TOKENS = 100
# Noise tells apart counts that both carry every token without it. The quiet channel is for links that bear no noise.
_SNR_RANGES_DB = ((3.0, 9.0), (60.0, 61.0))
_CARRIED = 0.75  # of the loss with another frame's symbols, which is all that an untrained link achieves
_STANDARD_ERRORS = 4
_LEAST_GAP = 0.05  # nats a token


def _trial_frames(model: DeepSC) -> list[Tensor]:
    """Batches of common words, in frames no longer than the public code trains on."""
    short = copy.copy(model)
    short.config = model.config.model_copy(update={"max_tokens": min(model.config.max_tokens, PUBLIC_MAX_TOKENS)})
    with seeded(0):
        return [batch.long() for batch in synthetic_frames(short, _TOKENS, _COMMON_TOKENS)]


def _losses(model: DeepSC, batches: Sequence[Tensor], snr_db: tuple[float, float], mixed_up: bool = False) -> Tensor:
    """Each frame's mean cross-entropy, always on the same noise. If `mixed_up`, it gets another frame's symbols."""
    losses = []
    with seeded(0):
        for tokens in batches:
            received = through_noise(model, tokens.roll(1, 0) if mixed_up else tokens, snr_db)
            logits = model(received, torch.full((len(tokens),), tokens.shape[1]), tokens[:, :-1])
            each = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
            losses.append(each.view(len(tokens), -1).mean(1))
    return torch.cat(losses)


def _clearly_worse(losses: Tensor, best: Tensor) -> bool:
    gaps = losses - best
    return bool(gaps.mean() > max(_LEAST_GAP, _STANDARD_ERRORS * float(gaps.std()) / len(gaps) ** 0.5))


def _possible_heads(model: DeepSC, candidates: Sequence[int]) -> tuple[list[int], str]:
    """The candidates that the weights leave open, and the evidence in words."""
    batches = _trial_frames(model)
    for snr_db in _SNR_RANGES_DB:
        losses = {heads: _losses(with_heads(model, heads), batches, snr_db) for heads in candidates}
        best = min(candidates, key=lambda heads: float(losses[heads].mean()))
        unaided = _losses(with_heads(model, best), batches, snr_db, mixed_up=True)
        if losses[best].mean() < _CARRIED * unaided.mean():
            listed = ", ".join(f"{loss.mean():.2f} with {heads}" for heads, loss in losses.items())
            possible = [heads for heads in candidates if not _clearly_worse(losses[heads], losses[best])]
            return possible, f"the loss on made-up frames is {listed}"
    return list(candidates), "no number of heads carries made-up frames, as in a model that is hardly trained"


def find_heads(model: DeepSC, given: int | None, report: Callable[[str], None] = lambda message: None) -> int:
    """The heads that the weights show or, where they leave several open, the `given` ones. Nothing is guessed."""
    width = model.config.layer.width
    possible, evidence = _possible_heads(model, [heads for heads in range(1, width + 1) if width % heads == 0])
    choices = " or ".join(map(str, possible))
    if given is not None and given not in possible:
        remedy = "Leave --heads out." if len(possible) == 1 else "Give the number that it was trained with."
        raise InputError(f"The weights contradict --heads {given}. They have {choices} heads: {evidence}. {remedy}")
    if len(possible) == 1:
        report(f"Found {choices} heads: {evidence}.")
        return possible[0]
    if given is None:
        raise InputError(
            f"The weights do not tell whether there are {choices} heads: {evidence}. "
            "Give --heads as it was in training, where the public code's --num-heads is 8 by default."
        )
    report(f"Taking {given} heads from --heads. The weights cannot confirm it: {evidence}.")
    return given
