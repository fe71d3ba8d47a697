"""DeepSC's training steps as our trainer takes them, and as a plain loop would."""

from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference.models.deepsc.settings import Settings
from reference.models.deepsc.training import prepare
from reference.nn.transformer import Dropout
from reference.training import Run, Shuffled, Step
from reference.training.learner import Learner
from runtime.text.tokens import PAD


def our_steps(settings: Settings, device: str) -> Callable[[], float]:
    learner = Learner(prepare(settings, Run())[0], settings.schedule(), torch.device(device))
    numbers = count()
    return lambda: float(learner.step(Step(next(numbers))))


def _plain_loss(output: nn.Linear, hidden: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(output(hidden), targets, ignore_index=PAD)


def plain_steps(settings: Settings, device: str) -> Callable[[], float]:
    """Shuffled batches padded to their longest frame, and PyTorch's own dropout, loss and optimiser."""
    task = prepare(settings, Run())[0].to(device).train()
    numbers = count()
    task.batches, task.token_loss = Shuffled(task.batches.count, settings.batch, settings.seed), _plain_loss
    for module in list(task.modules()):
        if isinstance(getattr(module, "dropout", None), Dropout):
            module.dropout = nn.Dropout(settings.dropout)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(task.parameters(), betas=(0.9, 0.98), weight_decay=settings.weight_decay)

    def step() -> float:
        optimizer.param_groups[0]["lr"] = settings.schedule().rate(number := next(numbers))
        optimizer.zero_grad()
        loss = task(Step(number))
        loss.backward()
        if settings.clip:
            nn.utils.clip_grad_norm_(task.parameters(), settings.clip)
        optimizer.step()
        return loss.item()

    return step
