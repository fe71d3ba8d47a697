"""The losses and validations of the CVAE and the predictor."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reference.models.pathloss.network import CVAE, BinPredictor, RayPredictor
from reference.training import Shuffled, Step, Task
from runtime.models.pathloss.features import ray_features
from runtime.models.pathloss.rays import Rays


class Labelled(NamedTuple):
    """A network's inputs, a row or a user for each target."""

    inputs: np.ndarray | Rays
    targets: np.ndarray


class _Batched(Task):
    def __init__(self, training: Labelled, validation: Labelled, batch: int, seed: int) -> None:
        super().__init__()
        self._training, self._validation = training, validation
        self._batches = Shuffled(len(training.targets), batch, seed)

    def loss(self, samples: Labelled) -> Tensor:
        raise NotImplementedError

    def tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=next(self.parameters()).device)

    def forward(self, step: Step) -> Tensor:
        rows = self._batches.rows(step)
        return self.loss(Labelled(self._training.inputs[rows], self._training.targets[rows]))


class Reconstructing(_Batched):
    """The targets are one-hot classes."""

    def __init__(self, cvae: CVAE, training: Labelled, validation: Labelled, batch: int, seed: int) -> None:
        super().__init__(training, validation, batch, seed)
        self.cvae = cvae

    def loss(self, samples: Labelled) -> Tensor:
        return self.cvae.loss(*map(self.tensor, samples))

    def validate(self) -> dict[str, float]:
        return {"validation_loss": float(self.loss(self._validation))}


class Predicting(_Batched):
    """The loss is the error that is reported: |predicted - true| / true, in dB, as a percentage."""

    def __init__(
        self, predictor: RayPredictor | BinPredictor, training: Labelled, validation: Labelled, batch: int, seed: int
    ) -> None:
        super().__init__(training, validation, batch, seed)
        self.predictor = predictor

    def errors(self, samples: Labelled) -> Tensor:
        inputs, true_db = samples.inputs, self.tensor(samples.targets)
        if isinstance(inputs, Rays):
            assert isinstance(self.predictor, RayPredictor)
            owners = self.tensor(np.repeat(np.arange(len(inputs)), inputs.counts))
            features = self.predictor.pool(self.tensor(ray_features(inputs)), owners, len(inputs))
        else:
            features = self.tensor(inputs)
        return (self.predictor(features) - true_db).abs() / true_db

    def loss(self, samples: Labelled) -> Tensor:
        return 100 * self.errors(samples).mean()

    def validate(self) -> dict[str, float]:
        return {"validation_error_percent": float(self.loss(self._validation))}
