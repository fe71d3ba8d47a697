"""The encoder, the decoder and the mixture density network. The last two also run as a stack of copies."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.bundle.config import PEAK_VALUE
from runtime.models.autoencoder.config import Config

GUMBEL_TEMPERATURE = 0.01
MIN_DEVIATION = 1e-7
# Below this, exp gives denormal numbers, which are slow and change nothing.
_NEGLIGIBLE = -50.0


class Dense(nn.Module):
    """A linear layer with Glorot-uniform weights `[inputs, outputs]` and a zero bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 3:
            return torch.baddbmm(self.bias[:, None], x, self.weight)
        return torch.addmm(self.bias, x, self.weight)


def stacked[M: nn.Module](module: M, copies: int) -> M:
    """Independent copies of a module that train in one pass. Inputs and outputs gain a first axis."""
    stack = copy.deepcopy(module)
    for parameter in stack.parameters():
        parameter.data = parameter.data.expand(copies, *parameter.shape).clone()
        parameter.grad = None
    return stack


def softmax(scores: Tensor, axis: int) -> Tensor:
    """A softmax that stays fast, in both directions, where most weights vanish."""
    return (scores - scores.detach().amax(axis, keepdim=True)).clamp(min=_NEGLIGIBLE).softmax(axis)


def logsumexp(scores: Tensor, axis: int) -> Tensor:
    """The same for the logarithm of a sum."""
    top = scores.detach().amax(axis, keepdim=True)
    return (scores - top).clamp(min=_NEGLIGIBLE).exp().sum(axis).log() + top.squeeze(axis)


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.hidden = Dense(config.messages, config.hidden)
        self.output = Dense(config.hidden, config.dimension)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Every message's values `[messages, dimension]`: as sent, and before scaling and tanh."""
        raw = self.output((self.hidden.weight + self.hidden.bias).relu())
        return torch.tanh(raw * raw.square().sum(1).mean().clamp(min=1e-30).rsqrt()), raw


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.hidden = Dense(config.dimension, config.hidden)
        self.output = Dense(config.hidden, config.messages)

    def forward(self, values: Tensor) -> Tensor:
        """Logits `[n, messages]` for scaled values `[n, dimension]`."""
        if self.hidden.weight.dtype == torch.float16:
            values = (values * (PEAK_VALUE / values.abs().amax(-1, keepdim=True).clamp(min=PEAK_VALUE))).half()
        return self.output(self.hidden(values).relu_()).float()


class Mixtures(NamedTuple):
    """A mixture of Gaussians for each row. Samples come last, as `[rows, dimension, n]`, where sums are fastest.

    Attributes:
        means, deviations: `[rows, components, dimension]`.
        logits: `[rows, components]`.
    """

    means: Tensor
    deviations: Tensor
    logits: Tensor

    def scores(self, values: Tensor) -> Tensor:
        """Each weighted component's log density, `[rows, components, n]`, for each row's samples or one row of them."""
        distances = ((values.unsqueeze(-3) - self.means[..., None]) * self.deviations.reciprocal()[..., None]).square()
        constant = self.means.shape[-1] / 2 * math.log(2 * math.pi)
        heights = self.logits.log_softmax(-1) - self.deviations.log().sum(-1) - constant
        return torch.sub(heights[..., None], distances.sum(-2), alpha=0.5)

    def log_density(self, values: Tensor) -> Tensor:
        """`[rows, n]`."""
        return logsumexp(self.scores(values), -2)

    def sample(self, count: int, soft: bool = False) -> Tensor:
        """`[rows, dimension, count]`. A `soft` draw of the component, by Gumbel-softmax, has a gradient."""
        device = self.logits.device
        uniform = torch.rand(*self.logits.shape, count, device=device).clamp(min=1e-20)
        scores = self.logits[..., None] - (-uniform.log()).log()
        if soft:
            weights = softmax(scores / GUMBEL_TEMPERATURE, -2)
        else:
            weights = (scores == scores.amax(-2, keepdim=True)).float()
            weights = weights / weights.sum(-2, keepdim=True)
        means = self.means.mT @ weights
        deviations = self.deviations.mT @ weights
        return torch.addcmul(means, deviations, torch.randn(means.shape, device=device))

    def energy(self) -> Tensor:
        """The mean energy of a sample, over all rows."""
        return (self.logits.softmax(-1) * (self.means.square() + self.deviations.square()).sum(-1)).sum(-1).mean(-1)


class MDN(nn.Module):
    """The channel model: for sent values, a mixture of the received ones. `heads` holds all three heads.

    `unit` is the size of the received values, where that is far from 1.
    """

    unit: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._shape = config.components, config.dimension
        self._widths = [math.prod(self._shape), math.prod(self._shape), config.components]
        self.first = Dense(config.dimension, config.hidden)
        self.second = Dense(config.hidden, config.hidden)
        self.heads = Dense(config.hidden, sum(self._widths))
        for head in self.heads.weight.detach().split(self._widths, 1):
            nn.init.xavier_uniform_(head)
        self.register_buffer("unit", torch.ones(()))

    def forward(self, sent: Tensor) -> Mixtures:
        means, raw, logits = self.heads(self.second(self.first(sent).relu_()).relu_()).split(self._widths, -1)
        # ELU + 1, without the cancellation that would round a small deviation to 0.
        deviations = raw.clamp(max=0).exp() + functional.relu(raw) + MIN_DEVIATION
        means, deviations = ((x * self.unit).unflatten(-1, self._shape) for x in (means, deviations))
        return Mixtures(means, deviations, logits)
