"""The settings that the models with an encoder and a decoder share, and their batches."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from reference.training.schedule import Schedule
from reference.training.settings import TrainingSettings
from runtime.bundle.config import LayerConfig
from runtime.text.tokens import PAD


class TransformerSettings(TrainingSettings):
    """A model's default preset gives the fields that have no default here."""

    data: Path | None = Field(default=None, description="The corpus.")
    steps: int = Field(ge=1, le=10**9, description="Training steps.")
    batch: int = Field(ge=1, le=65536, description="Sequences a step, on average, over all processes.")
    optimizer: Literal["adamw", "adam"] = Field(default="adamw", description="With adam, weight decay is an L2 term.")
    learning_rate: float = Field(gt=0, description="The highest learning rate.")
    warmup: float = Field(ge=0, le=1, description="The first share of the steps, where the rate rises.")
    decay: float = Field(ge=0, le=1, description="The last share of the steps, where the rate falls to 0.")
    weight_decay: float = Field(ge=0, description="The optimiser's weight decay.")
    clip: float = Field(default=1.0, ge=0, description="The largest gradient norm; 0 for any.")
    dropout: float = Field(ge=0, le=0.9, description="The share of activations dropped.")
    validations: int = Field(default=30, ge=1, le=10000, description="How often to validate and save a checkpoint.")
    tokenizer: Literal["bpe", "words"] = Field(default="bpe", description="Byte-level BPE, or whole words.")
    vocabulary: int = Field(ge=260, le=1 << 20, description="The most tokens in the vocabulary.")
    max_tokens: int = Field(description="The most tokens in a sequence, with BOS and EOS.")
    encoder_layers: int = Field(description="Layers in the encoder.")
    decoder_layers: int = Field(description="Layers in the decoder.")
    width: int = Field(description="The width of every layer.")
    heads: int = Field(description="Attention heads, which must divide the width.")
    feed_forward: int = Field(description="The hidden size of a layer's feed-forward network.")
    learned_positions: bool = Field(default=False, description="Learn position vectors, in place of sinusoids.")

    def schedule(self) -> Schedule:
        shared = self.model_dump(include={"steps", "learning_rate", "optimizer", "decay", "weight_decay", "clip"})
        warmup = round(self.warmup * self.steps)
        return Schedule(**shared, warmup=warmup, betas=(0.9, 0.98), validations=self.validations)

    def sizes(self, config: type[Any], **found: Any) -> Any:
        """The architecture, from the settings of the same names and from what the data has decided."""
        layer = LayerConfig(**self.model_dump(include=set(LayerConfig.model_fields)))
        return config(**self.model_dump(include=set(config.model_fields)) | found, layer=layer)


def trimmed(frames: np.ndarray, device: torch.device) -> Tensor:
    """`frames` on `device`, without the columns that hold only padding."""
    return torch.from_numpy(frames[:, : (frames != PAD).any(0).sum()]).to(device, torch.int64, non_blocking=True)


def validate_tokens(
    output: nn.Linear, targets: np.ndarray, hidden: Callable[[np.ndarray], tuple[Tensor, Tensor]]
) -> tuple[float, float]:
    """The share of tokens predicted wrongly, and their mean loss. `hidden` gives some rows' states and next tokens."""
    order = np.argsort((targets != PAD).sum(1), kind="stable")
    totals = torch.zeros(3)
    for rows in np.array_split(order, -(-len(order) // 64)):
        states, wanted = hidden(rows)
        logits = output(states[wanted != PAD])
        wanted = wanted[wanted != PAD]
        wrong = (logits.argmax(1) != wanted).sum()
        loss = functional.cross_entropy(logits, wanted, reduction="sum")
        totals += torch.tensor([wrong, loss, len(wanted)])
    return float(totals[0] / totals[2]), float(totals[1] / totals[2])
