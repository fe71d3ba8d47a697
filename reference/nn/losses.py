"""Cross-entropy through an output layer, which is most of a small Transformer's training time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.text.tokens import PAD

_BLOCK_LOGITS = 1 << 20  # few enough to stay in a processor's cache


class _Blockwise(torch.autograd.Function):
    """The summed loss and its gradients, from a block of rows at a time. The logits are never all in memory."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> Tensor:
        size = min(len(hidden), max(128, _BLOCK_LOGITS // len(weight)))
        scratch = hidden.new_empty(size, len(weight))
        loss = hidden.new_zeros(())
        to_hidden = torch.empty_like(hidden)
        to_weight = torch.zeros_like(weight)
        to_bias = torch.zeros_like(bias)
        for x, wanted, to_x in zip(
            hidden.split(size), targets[:, None].split(size), to_hidden.split(size), strict=True
        ):
            logits = torch.addmm(bias, x, weight.T, out=scratch[: len(x)])
            peak = logits.amax(1, keepdim=True)
            right = logits.gather(1, wanted)
            aimed = right.lerp(logits.mean(1, keepdim=True), smoothing) if smoothing else right
            shares = logits.sub_(peak).clamp_min_(-50).exp_()  # denormal numbers would slow the products tenfold
            total = shares.sum(1, keepdim=True)
            loss += (total.log() + peak - aimed).sum()
            # Each row is its gradient times `total`, which the narrower factors divide by.
            shares.scatter_add_(1, wanted, (smoothing - 1) * total)
            torch.mm(shares, weight, out=to_x).div_(total)
            to_weight.addmm_(shares.T, x / total)
            to_bias.addmv_(shares.T, 1 / total[:, 0])
        if even := smoothing / len(weight):
            to_hidden -= even * weight.sum(0)
            to_weight -= even * hidden.sum(0)
            to_bias -= even * len(hidden)
        context.save_for_backward(to_hidden, to_weight, to_bias)
        return loss

    @staticmethod
    def backward(context: Any, *gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * gradient[0] for saved in context.saved_tensors), None, None


def token_loss(output: nn.Linear, hidden: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The mean cross-entropy of `output(hidden)` over the `targets[rows]` that are not padding."""
    targets = targets.long()
    if hidden.device.type != "cpu" or not torch.is_grad_enabled():
        return functional.cross_entropy(output(hidden), targets, ignore_index=PAD, label_smoothing=smoothing)
    if not (real := targets != PAD).all():
        hidden = hidden[real]
        targets = targets[real]
    return _Blockwise.apply(hidden, output.weight, output.bias, targets, smoothing) / len(targets)
