"""DeepSC's transmitter and receiver, and their stages."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference.nn.output import output_layer
from reference.nn.sequence import FRAME, SequenceNetwork
from reference.nn.stages import Axes, Stage
from reference.nn.synthetic import synthetic_tokens, through_noise
from reference.nn.transformer import FeedForward, KeysValues, Transformer
from runtime.bundle.config import DRAFT_WINDOW, PEAK_VALUE, Shortcuts
from runtime.models.deepsc.config import Config
from runtime.text.tokens import PAD

_UNIT_POWER = 2**0.5  # the network works at unit power for each real number


class ChannelDecoder(nn.Module):
    """From a token's received values to the vector that the semantic decoder attends to."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.layer.width
        self.widen = nn.Linear(2 * config.symbols_per_token, width)
        self.inner = FeedForward(width, config.channel_decoder_width, width)
        self.norm = nn.LayerNorm(width, config.layer.norm_epsilon)

    def forward(self, values: Tensor) -> Tensor:
        x = self.widen(values)
        return self.norm(x + self.inner(x.relu()))


class DraftHead(nn.Module):
    """Predicts the decoder's last hidden state for each token, to be verified by the decoder itself."""

    def __init__(self, config: Config, hidden: int) -> None:
        super().__init__()
        self.window = nn.Linear(DRAFT_WINDOW * 2 * config.symbols_per_token, config.layer.width)
        self.inner = FeedForward(config.layer.width, hidden, config.layer.width)

    @staticmethod
    def windows(symbols: Tensor) -> Tensor:
        """The values around each token, `[batch * length, GUESS_WINDOW * values]`."""
        values = symbols.clamp(-PEAK_VALUE, PEAK_VALUE) * _UNIT_POWER
        padded = functional.pad(values, (0, 0, DRAFT_WINDOW // 2, DRAFT_WINDOW // 2))
        around = torch.arange(symbols.shape[1], device=symbols.device)[:, None] + torch.arange(
            DRAFT_WINDOW, device=symbols.device
        )
        return padded[:, around].reshape(-1, DRAFT_WINDOW * symbols.shape[2])

    def forward(self, memory: Tensor, windows: Tensor) -> Tensor:
        x = memory + self.window(windows.to(memory.dtype))
        return x + self.inner(x)


class DeepSC(SequenceNetwork):
    """The transmitter and the receiver.

    Symbols are real here: `[batch, length, 2 * symbols_per_token]`, I and Q side by side, with a
    mean energy of 1 for each complex symbol of a frame.
    """

    config: Config

    def __init__(self, config: Config, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        layer = config.layer
        words = config.vocabulary
        positions = config.max_tokens
        self.encoder = Transformer(layer, config.encoder_layers, words, positions, dropout=dropout)
        self.channel_encoder = FeedForward(layer.width, config.channel_encoder_width, 2 * config.symbols_per_token)
        self.channel_decoder = ChannelDecoder(config)
        self.decoder = Transformer(layer, config.decoder_layers, words, positions, True, dropout)
        self.output = nn.Linear(layer.width, words)
        self.guess: DraftHead | None = None  # bundles store its weights under this name
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)

    def expect(self, shortcuts: Shortcuts) -> None:
        self.guess = DraftHead(self.config, shortcuts.guess_width) if shortcuts.guess_width else None

    def transmit(self, tokens: Tensor) -> Tensor:
        """fp32 symbols for `tokens[batch, length]`, zero on padding."""
        batch, length = tokens.shape
        x = self.encoder.encode(tokens)
        weight = (tokens != PAD)[:, :, None].float()
        values = self.channel_encoder(x).float().reshape(batch, length, -1) * weight
        symbols = weight.sum((1, 2), keepdim=True) * self.config.symbols_per_token
        energy = (values * values).sum((1, 2), keepdim=True) / symbols
        return values / energy.clamp_min(1e-30).sqrt()

    def memory(self, symbols: Tensor) -> Tensor:
        """The channel decoder's output, `[batch * length, width]`."""
        values = symbols.reshape(-1, 2 * self.config.symbols_per_token)
        values = values * (PEAK_VALUE / values.abs().amax(1, keepdim=True).clamp_min(PEAK_VALUE))
        return self.channel_decoder((values * _UNIT_POWER).to(self.dtype))

    def sent(self, tokens: Tensor) -> Tensor:
        return self.transmit(tokens)

    def cross_attention(self, source: Tensor) -> list[KeysValues]:
        return self.decoder.cross_keys_values(self.memory(source), len(source))

    def synthetic_inputs(self, wide: bool) -> tuple[Tensor, Tensor]:
        tokens = synthetic_tokens(self, wide)
        return tokens, through_noise(self, tokens, (0, 20) if wide else (12, 18))

    def stages(self) -> dict[str, Stage]:
        width, output = self.config.layer.width, output_layer(self.output, self.shortlist)

        def receive(symbols: Tensor) -> tuple[Tensor, ...]:
            hidden = self.memory(symbols)
            memory = self.decoder.cross_keys_values(hidden, symbols.shape[0])
            return hidden.reshape(*symbols.shape[:2], width), *(tensor for pair in memory for tensor in pair)

        def draft(hidden: Tensor, symbols: Tensor) -> tuple[Tensor, ...]:
            hidden = hidden.reshape(-1, width)
            if self.guess is not None:
                hidden = self.guess(hidden, DraftHead.windows(symbols))
            return (output.draft(hidden).reshape(symbols.shape[0], -1),)

        symbols: dict[str, Axes] = {"symbols": (*FRAME, 2 * self.config.symbols_per_token)}
        hidden: dict[str, Axes] = {"hidden": (*FRAME, width)}
        return {
            "transmit": Stage(lambda tokens: (self.transmit(tokens),), {"tokens": FRAME}, symbols),
            "receive": Stage(receive, symbols, hidden | self.layer_axes("memory", "length")),
            "guess": Stage(draft, hidden | symbols, {"words": FRAME}, ("hidden",)),
            **self.decoder_stages(),
        }


NETWORK = DeepSC
