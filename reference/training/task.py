"""What the trainer asks of a phase of training."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn


class Step(NamedTuple):
    """Step `number`, from 0, of `total`, in process `rank` of `processes`."""

    number: int
    total: int = 1
    rank: int = 0
    processes: int = 1

    def share[Rows: (Tensor, np.ndarray)](self, rows: Rows) -> Rows:
        """This process's part of a batch. It is never empty, since every process must have a gradient."""
        return rows[self.rank % len(rows) :: self.processes]


class Task(nn.Module):
    """A loss and a validation. The parameters that require a gradient are trained, and the whole state is saved.

    The trainer seeds PyTorch before each step. A loss that depends only on that state, the step and PyTorch's
    draws therefore resumes exactly. With `mixed_precision`, it is computed in bf16 on a GPU that has it.
    """

    mixed_precision = False

    def forward(self, step: Step) -> Tensor:
        """The loss on this step's batch."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Metrics on held-out data. The state with the lowest first metric is kept, or with none, the last state."""
        return {}
