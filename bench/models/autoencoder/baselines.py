"""What the adapted receivers are compared with."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reference.models.autoencoder.adapting import Adapter
from reference.models.autoencoder.layers import MDN, Mixtures, stacked
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.settings import Settings
from reference.models.autoencoder.tasks import LinkFit
from reference.models.autoencoder.training import ADAM_EPSILON, falling
from reference.training import Run, Schedule, Step, Task
from reference.training.batches import Shuffled
from runtime.arrays import from_pairs, to_pairs
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.gaussians import log_softmax
from runtime.models.autoencoder.samples import Samples


def pilot_based(adapter: Adapter, few: Samples, values: np.ndarray) -> np.ndarray:
    """The plain receiver behind an equaliser of one tap, which restores the mean gain that training saw."""
    symbols, mixture = from_pairs(adapter.trained.points), adapter.trained.mixture

    def gain(sent: np.ndarray, received: np.ndarray) -> complex:
        return complex(np.vdot(sent, from_pairs(received)) / np.vdot(sent, sent))

    source = gain(symbols, (np.exp(log_softmax(mixture.logits))[..., None] * mixture.means).sum(1))
    equalised = from_pairs(values) * (source / gain(symbols[few.messages], few.values))
    return adapter.decide(Adaptation(), to_pairs(equalised))


class _Refit(Task):
    """A stack of channel models, each on its own trial's samples, in shuffled epochs."""

    def __init__(self, mdn: MDN, points: Tensor, trials: list[Samples], batches: Shuffled) -> None:
        super().__init__()
        self.mdn, self._batches = mdn, batches
        self._sent = torch.stack([points[few.messages] for few in trials])
        self._values = torch.from_numpy(np.stack([few.values for few in trials]))

    def forward(self, step: Step) -> Tensor:
        rows = torch.from_numpy(self._batches.rows(step))
        mixtures: Mixtures = self.mdn(self._sent[:, rows])
        return -mixtures.log_density(self._values[:, rows, :, None]).mean(1).sum()


def fine_tuned(
    network: AutoencoderNetwork, trials: list[Samples], settings: Settings, heads_only: bool, epochs: int
) -> list[AutoencoderNetwork]:
    """For each trial's samples, the channel model refitted and then the decoder trained on it, with new optimisers."""
    mdn = stacked(network.mdn, len(trials))
    decoder = stacked(network.decoder, len(trials)).requires_grad_()
    (mdn.heads if heads_only else mdn).requires_grad_()
    run = Run(settings.seed)
    batches = Shuffled(len(trials[0]), max(10, -(-len(trials[0]) // 100)), settings.seed)
    refit = Schedule(epochs * batches.steps_per_epoch, 1e-3, "adam", epsilon=ADAM_EPSILON, validations=1)
    run.fit("channel", _Refit(mdn, network.points, trials, batches), refit)
    link = _DecoderFit(network.config, network.points.expand(len(trials), -1, -1), mdn, decoder, settings.batch)
    schedule = falling(settings.steps // (3 if settings.polish else 1) + 1, settings.learning_rate, settings.final_rate)
    run.fit("decoder", link, schedule._replace(optimizer=settings.optimizer))
    tuned = [copy.deepcopy(network) for _ in trials]
    for trial, one in enumerate(tuned):
        for module, stack in ((one.mdn, mdn), (one.decoder, decoder)):
            module.load_state_dict({name: x[trial] for name, x in stack.named_parameters()}, strict=False)
        one.settle(network.points)
    return tuned


class _DecoderFit(LinkFit):
    """It keeps its last state, since the stack's best step is not each trial's."""

    def validate(self) -> dict[str, Any]:
        return {}
