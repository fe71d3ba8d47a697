"""An encoder and a decoder."""

import torch
from torch import Tensor, nn

from reference.nn.sequence import FRAME, SequenceNetwork
from reference.nn.stages import Stage
from reference.nn.synthetic import synthetic_tokens
from reference.nn.transformer import KeysValues, Transformer
from runtime.models.translator.config import Config
from runtime.text.tokens import PAD


class TranslatorNetwork(SequenceNetwork):
    config: Config

    def __init__(self, config: Config, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        layer = config.layer
        words = config.vocabulary
        positions = config.max_tokens
        self.encoder = Transformer(layer, config.encoder_layers, words, positions, dropout=dropout)
        self.decoder = Transformer(layer, config.decoder_layers, words, positions, True, dropout)
        self.output = nn.Linear(layer.width, words)
        for table in self.encoder.embedding.tokens, self.decoder.embedding.tokens:
            if config.tied:
                table.weight = self.output.weight
            with torch.no_grad():
                table.weight.normal_(std=layer.width**-0.5)[PAD] = 0

    def cross_attention(self, source: Tensor) -> list[KeysValues]:
        return self.decoder.cross_keys_values(self.encoder.encode(source), source.shape[0])

    def synthetic_inputs(self, wide: bool) -> tuple[Tensor, Tensor]:
        tokens = synthetic_tokens(self, wide)
        return tokens, tokens

    def stages(self) -> dict[str, Stage]:
        def receive(tokens: Tensor) -> tuple[Tensor, ...]:
            return tuple(tensor for pair in self.cross_attention(tokens) for tensor in pair)

        memory = self.layer_axes("memory", "length")
        return {"receive": Stage(receive, {"tokens": FRAME}, memory), **self.decoder_stages()}


NETWORK = TranslatorNetwork
