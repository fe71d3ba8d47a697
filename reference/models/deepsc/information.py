"""A lower bound on the mutual information of sent and received values: MINE (Belghazi et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from reference.training import Schedule, Step, Task


class Critic(Task):
    """Learns to tell sent and received values that belong together from shuffled ones.

    It trains on `samples`, `[values, 2]`, which whoever uses its bound keeps up to date.
    """

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 1))
        self.samples = torch.zeros(1, 2)

    @staticmethod
    def schedule(steps: int) -> Schedule:
        return Schedule(steps, learning_rate=1e-3, optimizer="adam", clip=10.0)

    def bound(self, samples: Tensor, frozen: bool = False) -> Tensor:
        """The Donsker-Varadhan bound, in nats for each real value. If `frozen`, only `samples` get a gradient."""
        apart = torch.stack([samples[:, 0], samples[torch.randperm(len(samples), device=samples.device), 1]], 1)
        weights = {name: x.detach() if frozen else x for name, x in self.network.named_parameters()}
        joint, marginal = torch.func.functional_call(self.network, weights, torch.stack([samples, apart])).float()
        return joint.mean() - marginal.logsumexp((0, 1)) + math.log(len(samples))

    def forward(self, step: Step) -> Tensor:
        return -self.bound(self.samples)
