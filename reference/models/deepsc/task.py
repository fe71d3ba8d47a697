"""DeepSC's loss: frames made harder, sent through a channel, and predicted token by token."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from reference.models.deepsc.corpus import Corpus
from reference.models.deepsc.information import Critic
from reference.models.deepsc.network import DeepSC
from reference.models.deepsc.settings import Settings
from reference.nn.losses import token_loss
from reference.training import ByLength, Shuffled, Step, Task
from reference.training.sequences import trimmed, validate_tokens
from runtime.arrays import from_pairs, to_pairs
from runtime.channels import Channel
from runtime.channels.table import channels_of
from runtime.text.tokens import EOS, PAD

_QUIET_DB = 12
_DIRECT_SHARE = 4  # one frame in this many gets the direct loss
_DRAWN_TOKENS = 1 << 20
_CRITIC_SAMPLES = 8192


def gains(channel: Channel, draws: Tensor, least_power: float = 0.0) -> Tensor:
    """The channel's gain for unit complex Gaussian `draws`, raised where its power would be below `least_power`."""
    gain = channel.direct + channel.scattered * draws
    return gain * (least_power**0.5 / gain.abs().clamp_min(1e-12)).clamp_min(1)


def carried(channel: Channel, sent: Tensor, gain: Tensor, snr_db: Tensor, draws: Tensor) -> Tensor:
    """Complex `sent[frames, symbols]` after a gain and an SNR for each frame, and the runtime's zero-forcing."""
    return channel.equalize(gain * sent + draws * 10 ** (-snr_db / 20), gain)[0]


class Transmission(Task):
    mixed_precision = True
    replacements: Tensor

    def __init__(self, model: DeepSC, corpus: Corpus, settings: Settings) -> None:
        super().__init__()
        self.model = model
        self._corpus = corpus
        self._settings = settings
        self._channel = channels_of(Channel)[settings.channel](snr_db=0, seed=0)
        self.batches: Shuffled = ByLength((corpus.training != PAD).sum(1), settings.batch, settings.seed)
        self.token_loss: Callable[[nn.Linear, Tensor, Tensor], Tensor] = token_loss
        self.critics = [Critic()] if settings.information else []  # a list, so that its weights are not ours
        # Half by frequency and half uniformly, so that rare tokens are learned too.
        generator = np.random.default_rng(settings.seed)
        common = generator.choice(corpus.training[corpus.training > EOS], _DRAWN_TOKENS)
        drawn = np.concatenate([common, generator.integers(EOS + 1, corpus.vocabulary.size, _DRAWN_TOKENS)])
        self.register_buffer("replacements", torch.tensor(drawn), persistent=False)

    def _varied(self, frames: np.ndarray) -> Tensor:
        """Frames cut short and with tokens replaced, which teaches the link to carry any text."""
        settings, device = self._settings, self.replacements.device
        if torch.rand(()) < settings.shortened:  # all alike, so that they need no padding
            frames = frames[:, : int(torch.randint(3, (frames != PAD).any(0).sum() + 1, ()))].copy()
            frames[frames[:, -1] != PAD, -1] = EOS
        tokens = trimmed(frames, device)
        kind, share = torch.rand(2, len(tokens), 1, device=device)
        share = share * torch.where(kind < settings.scrambled, 1, settings.replaced)
        drawn = self.replacements[torch.randint_like(tokens, len(self.replacements))]
        return torch.where((tokens > EOS) & (torch.rand(tokens.shape, device=device) < share), drawn, tokens)

    def _received(self, sent: Tensor) -> Tensor:
        settings = self._settings
        count = len(sent)
        device = sent.device
        level, quiet, faded = torch.rand(3, count, 1, device=device)
        snr_db = settings.snr_low + level * (settings.snr_high - settings.snr_low)
        snr_db += _QUIET_DB * (quiet < settings.quiet_frames)
        symbols = from_pairs(sent.flatten(1))
        gain = gains(self._channel, torch.randn_like(symbols[:, :1]), settings.least_gain)
        gain = torch.where(faded < settings.faded, gain, 1)
        return to_pairs(carried(self._channel, symbols, gain, snr_db, torch.randn_like(symbols))).view_as(sent)

    def _decoded(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The decoder's last states, the channel decoder's output, and the sent and received values."""
        model, sent = self.model, self.model.transmit(tokens)
        memory = model.memory(received := self._received(sent))
        cross_attention = model.decoder.cross_keys_values(memory, len(tokens))
        return model.hidden(tokens[:, :-1], cross_attention, (tokens != PAD).sum(1)), memory, sent, received

    def forward(self, step: Step) -> Tensor:
        return self.loss(self._varied(self._corpus.training[self.batches.rows(step)]))

    def loss(self, tokens: Tensor) -> Tensor:
        settings, output = self._settings, self.model.output
        hidden, memory, sent, received = self._decoded(tokens)
        loss = self.token_loss(output, hidden, tokens[:, 1:].flatten())
        if settings.direct_loss:
            own = tokens[: -(-len(tokens) // _DIRECT_SHARE)].flatten()
            loss = loss + settings.direct_loss * self.token_loss(output, memory[: len(own)], own)
        for critic in self.critics:
            pairs = torch.stack([sent, received], -1)[tokens != PAD].view(-1, 2)
            samples = pairs[torch.randint(len(pairs), (_CRITIC_SAMPLES,), device=pairs.device)]
            critic.samples = samples.detach()
            loss = loss - settings.information * critic.bound(samples, frozen=True)
        return loss

    def validate(self) -> dict[str, float]:
        frames = self._corpus.validation

        def hidden(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            tokens = trimmed(frames[rows], self.replacements.device)
            return self._decoded(tokens)[0], tokens[:, 1:].flatten()

        error, loss = validate_tokens(self.model.output, frames, hidden)
        return {"validation_loss": loss, "token_error": error}
