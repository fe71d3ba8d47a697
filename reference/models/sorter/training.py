"""Train a small decoder to sort digits. It needs no data."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from reference.bundle.checkpoint import Checkpoint, new_checkpoint
from reference.models.sorter.network import SorterNetwork
from reference.training import Run, Schedule, Step, Task, TrainingSettings
from runtime.bundle.config import LayerConfig
from runtime.models.sorter.config import FIRST_DIGIT, Config

_PRIME = 2**31 - 1
_VALIDATION_SEQUENCES = 1024


class Settings(TrainingSettings):
    length: int = Field(default=6, ge=2, le=256, description="Digits in a sequence.")
    digits: int = Field(default=3, ge=2, le=1000, description="How many different digits there are.")
    steps: int = Field(default=800, ge=1, description="Training steps.")
    batch: int = Field(default=64, ge=1, le=65536, description="Sequences a step.")
    learning_rate: float = Field(default=3e-3, gt=0, description="AdamW's highest rate.")
    decay: float = Field(default=0.7, ge=0, le=1, description="The last share of steps, where the rate falls to 0.")
    uneven: float = Field(default=0.5, ge=0, le=1, description="The share of sequences with digit odds of their own.")
    dropout: float = Field(default=0.1, ge=0, le=0.9, description="The share of activations dropped.")
    layers: int = Field(default=3, description="Decoder layers.")
    width: int = Field(default=48, description="The width of each.")
    heads: int = Field(default=3, description="Attention heads.")


PRESETS: dict[str, dict[str, Any]] = {"mingpt": {"steps": 2000, "learning_rate": 5e-4, "decay": 0.0, "uneven": 0.0}}


def held_out(digits: Tensor) -> Tensor:
    """Whether each row of digits is in the quarter that training never sees. It is the same in every process."""
    code = torch.zeros_like(digits[:, 0], dtype=torch.int64)
    for column in digits.T:
        code = ((code + column + 48271) ** 2 + code) % _PRIME
    return (code * code % _PRIME >> 8) % 4 == 0


class Sorting(Task):
    """The loss covers only the answer. Validation is on new draws of the inputs that training may see."""

    def __init__(self, model: SorterNetwork, settings: Settings) -> None:
        super().__init__()
        self.model, self._settings = model, settings

    def _draw(self, count: int) -> Tensor:
        """Runs of one digit are rare by chance, so half of the inputs with many distinct digits are drawn again."""
        settings = self._settings
        kept: list[Tensor] = []
        while sum(map(len, kept)) < count:
            own = torch.rand(2 * count, 1) < settings.uneven
            odds = torch.where(own, torch.empty(2 * count, settings.digits).exponential_() ** 2 + 1e-6, 1.0)
            digits = torch.multinomial(odds, settings.length, replacement=True)
            distinct = digits.sort(1).values.diff(dim=1).count_nonzero(1) + 1
            again = (distinct > settings.length // 2) & (torch.rand(2 * count) < 0.5)
            kept.append(digits[~again & ~held_out(digits)])
        return torch.cat(kept)[:count].to(self.model.output.weight.device) + FIRST_DIGIT

    def _answers(self, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[batch, vocabulary, length]`, and the right tokens."""
        answers = prompts.sort(1).values
        logits = self.model(prompts, None, torch.cat([prompts, answers[:, :-1]], 1))
        return logits[:, -prompts.shape[1] :].transpose(1, 2), answers

    def forward(self, step: Step) -> Tensor:
        return functional.cross_entropy(*self._answers(self._draw(-(-self._settings.batch // step.processes))))

    def validate(self) -> dict[str, float]:
        logits, answers = self._answers(self._draw(_VALIDATION_SEQUENCES))
        right = (logits.argmax(1) == answers).all(1).float().mean()
        return {"validation_loss": float(functional.cross_entropy(logits, answers)), "sorted": float(right)}


def train(settings: Settings, run: Run) -> Checkpoint:
    layer = LayerConfig(
        width=settings.width,
        heads=settings.heads,
        feed_forward=4 * settings.width,
        pre_norm=True,
        activation="gelu",
        learned_positions=True,
        norm_epsilon=1e-5,
    )
    words = FIRST_DIGIT + settings.digits
    tokens = 2 * settings.length
    config = Config(vocabulary=words, layer=layer, decoder_layers=settings.layers, max_tokens=tokens)
    model = SorterNetwork.within_limit(config, settings.dropout)
    schedule = Schedule(settings.steps, settings.learning_rate, decay=settings.decay, betas=(0.9, 0.95))
    schedule = schedule._replace(warmup=settings.steps // 20, weight_decay=0.1, clip=1.0, validations=5)
    run.fit("sorter", Sorting(model, settings), schedule)
    return new_checkpoint(model, None, "", "trained")
