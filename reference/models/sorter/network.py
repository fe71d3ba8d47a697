"""A decoder-only Transformer over digits."""

import torch
from torch import Tensor, nn

from reference.nn.sequence import SequenceNetwork
from reference.nn.stages import Stage
from reference.nn.transformer import Transformer
from runtime.models.sorter.config import FIRST_DIGIT, Config

_NEVER = -100.0


class SorterNetwork(SequenceNetwork):
    """The output layer learns no bias. Its fixed one rules out BOS and EOS."""

    config: Config
    precisions = ("fp32", "fp16")

    def __init__(self, config: Config, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self.decoder = Transformer(
            config.layer, config.decoder_layers, config.vocabulary, config.max_tokens, dropout=dropout
        )
        self.output = nn.Linear(config.layer.width, config.vocabulary)
        nn.init.normal_(self.decoder.embedding.tokens.weight, std=1 / config.layer.width)
        self.output.bias = nn.Parameter((torch.arange(config.vocabulary) < FIRST_DIGIT) * _NEVER, requires_grad=False)

    def synthetic_inputs(self, wide: bool) -> tuple[Tensor, Tensor]:
        prompts = torch.randint(FIRST_DIGIT, self.config.vocabulary, (8, self.config.length), dtype=torch.int32)
        return prompts, prompts

    def stages(self) -> dict[str, Stage]:
        return self.decoder_stages()


NETWORK = SorterNetwork
