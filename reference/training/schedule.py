"""An optimiser and its learning rate over the steps."""

from typing import Literal, NamedTuple

import torch
from torch import nn


class Schedule(NamedTuple):
    """
    Attributes:
        optimizer: `adamw` decays matrices apart from their gradient; `adam` and `sgd` add an L2 term to all of it.
        warmup: Steps over which the rate rises from 0.
        decay: The share of the steps, at the end, over which the rate falls to `final_rate`.
        geometric: Whether it falls by a constant factor, and not in a straight line.
        betas: Adam's two, the first of which is also SGD's momentum.
        nesterov: Whether SGD looks ahead.
        clip: The largest gradient norm, or 0 for any.
        validations: How many times the phase is validated and saved, the last time at its end.
    """

    steps: int
    learning_rate: float = 1e-3
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    warmup: int = 0
    decay: float = 0.0
    final_rate: float = 0.0
    geometric: bool = False
    betas: tuple[float, float] = (0.9, 0.999)
    nesterov: bool = False
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    clip: float = 0.0
    validations: int = 10

    def rate(self, step: int) -> float:
        left = min(1.0, (1 - step / self.steps) / self.decay) if self.decay else 1.0
        if self.geometric:
            rate = float(self.learning_rate**left * self.final_rate ** (1 - left))
        else:
            rate = self.final_rate + left * (self.learning_rate - self.final_rate)
        return rate * min(1.0, (step + 1) / (self.warmup + 1))

    def stops(self) -> list[int]:
        """The numbers of steps after which the phase is validated."""
        return sorted({-(-self.steps * part // self.validations) for part in range(1, self.validations + 1)})

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(
                parameters, momentum=self.betas[0], nesterov=self.nesterov, weight_decay=self.weight_decay, fused=True
            )
        apart = self.optimizer == "adamw"
        groups = [
            {"params": [p for p in parameters if p.dim() > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0 if apart else self.weight_decay},
        ]
        return torch.optim.Adam(groups, betas=self.betas, eps=self.epsilon, decoupled_weight_decay=apart, fused=True)
