"""The two things that training alternates between: the channel model, and the link through it.

A batch holds every message equally often, so the encoder and the channel model run once for each message, however
large the batch is.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reference.models.autoencoder.layers import MDN, Decoder, Encoder, Mixtures, logsumexp, softmax
from reference.training import Step, Task
from runtime.arrays import to_numpy, to_pairs
from runtime.channels.unequalized import SymbolChannel
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.samples import Samples

_HELD_OUT = 0.1
_VALIDATION_MESSAGES = 64_000
_VALIDATION_VALUES = 1 << 21


def collect(channel: SymbolChannel, per_class: int) -> Samples:
    """The channel's next samples, with the messages in turn."""
    messages = np.tile(np.arange(len(channel.points)), per_class)
    return Samples(to_pairs(channel.carry(messages)), messages)


def _per_class(batch: int, messages: int, step: Step) -> int:
    return -(-batch // (messages * step.processes))


class ChannelFit(Task):
    """The likelihood of samples of `points`. A class's only sample is not held out, but validates too.

    `balance` rewards even shares of the samples, which keeps every component in use for adaptation to move.
    """

    points: Tensor
    _values: Tensor
    _bounds: Tensor

    def __init__(self, mdn: MDN, points: Tensor, samples: Samples, batch: int, balance: float) -> None:
        super().__init__()
        self.mdn = mdn.requires_grad_()
        self._batch = batch
        self._balance = balance
        counts = np.bincount(samples.messages)
        starts = counts.cumsum() - counts
        held = np.maximum(1, (_HELD_OUT * counts).astype(int))
        bounds = np.array([[starts, np.maximum(1, counts - held)], [starts + counts - held, held]])
        values = samples.values[np.argsort(samples.messages, kind="stable")]
        for name, data in (("points", points), ("_values", values), ("_bounds", bounds[..., None])):
            self.register_buffer(name, torch.as_tensor(data), persistent=False)

    def forward(self, step: Step) -> Tensor:
        starts, counts = self._bounds[0]
        draws = torch.randint(1 << 40, (len(starts), _per_class(self._batch, len(starts), step)), device=starts.device)
        scores = self.mdn(self.points).scores(self._values[starts + draws % counts].mT.contiguous())
        densities = logsumexp(scores, 1)
        if not self._balance:
            return -densities.mean()
        use = logsumexp(scores - densities[:, None], 2).mean() + math.log(scores.shape[1] / scores.shape[2])
        return -densities.mean() - self._balance * use

    def loss_of(self, mdn: MDN) -> float:
        """On the held-out samples."""
        starts, counts = self._bounds[1]
        places = torch.arange(min(int(counts.max()), 1 + _VALIDATION_MESSAGES // len(starts)), device=starts.device)
        with torch.no_grad():
            return -float(mdn(self.points).log_density(self._values[starts + places % counts].mT).mean())

    def validate(self) -> dict[str, float]:
        return {"channel_loss": self.loss_of(self.mdn)}


class LinkFit(Task):
    """Cross-entropy through the frozen channel model. `sender` is an encoder to train, or a fixed constellation.

    With a `channel`, validation is on its samples and not on the model's. With a stack of decoders and channel models,
    the loss is their sum.
    """

    _points: Tensor

    def __init__(
        self,
        config: Config,
        sender: Encoder | Tensor,
        mdn: MDN,
        decoder: Decoder,
        batch: int,
        temperature: float = 1.0,
        centring: float = 0.0,
        channel: SymbolChannel | None = None,
    ) -> None:
        super().__init__()
        self.encoder = sender if isinstance(sender, Encoder) else None
        self.register_buffer("_points", sender if isinstance(sender, Tensor) else None, persistent=False)
        self.mdn = mdn.requires_grad_(False)
        self.decoder = decoder
        self._config = config
        self._batch = batch
        self._temperature = temperature
        self._centring = centring
        self._channel = channel

    def _logits(self, points: Tensor, mixtures: Mixtures, received: Tensor) -> Tensor:
        """`[..., messages, n, messages]` for received values `[..., messages, dimension, n]`."""
        config, values = self._config, received.mT.flatten(-3, -2)
        if config.estimates_symbols:
            scores = mixtures.log_density(values.mT.contiguous().unsqueeze(-3))
            values = softmax(scores / self._temperature, -2).mT @ points
        elif config.scale_inputs:
            values = values * mixtures.energy().rsqrt()[..., None, None]
        return self.decoder(values).unflatten(-2, (config.messages, -1))

    @staticmethod
    def _loss(logits: Tensor) -> Tensor:
        messages = torch.arange(logits.shape[-1], device=logits.device)[:, None].expand(logits.shape[:-1])
        return functional.cross_entropy(logits.flatten(0, -2), messages.flatten()) * logits.shape[:-3].numel()

    def forward(self, step: Step) -> Tensor:
        points, raw = self.encoder() if self.encoder else (self._points, None)
        mixtures = self.mdn(points)
        count = _per_class(self._batch, self._config.messages, step)
        loss = self._loss(self._logits(points, mixtures, mixtures.sample(count, soft=True)))
        return loss + self._centring * count * raw.sum(0).norm() if self._centring and raw is not None else loss

    def validate(self) -> dict[str, float]:
        points, config = self.encoder()[0] if self.encoder else self._points, self._config
        mixtures = self.mdn(points)
        count = -(-_VALIDATION_MESSAGES // config.messages)
        if self._channel:  # the same draws each time, so that two states differ by little chance
            values = collect(self._channel.moved(to_numpy(points)), count).values
            received = torch.from_numpy(values).to(points.device).view(count, config.messages, -1).permute(1, 2, 0)
        else:
            received = mixtures.sample(count)
        loss = errors = 0.0
        for part in received.split(1 + _VALIDATION_VALUES // (config.widest * received[..., 0].numel()), -1):
            logits = self._logits(points, mixtures, part)
            share = part.shape[-1] / count
            loss += share * float(self._loss(logits))
            wrong = logits.argmax(-1) != torch.arange(config.messages, device=points.device)[:, None]
            errors += share * float(wrong.float().mean())
        return {"validation_loss": loss, "error_rate": errors}
