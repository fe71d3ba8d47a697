"""A task with its optimiser: one step of it, and its state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from reference.training.schedule import Schedule
from reference.training.task import Step, Task


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class Learner:
    """Nothing in a step waits for a GPU."""

    def __init__(self, task: Task, schedule: Schedule, device: torch.device, processes: int = 1) -> None:
        self.task = task.to(device).train()
        self._schedule = schedule
        self._device = device
        self._parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        self._optimizer = schedule.build(self._parameters)
        self._loss: nn.Module = task if processes == 1 else DistributedDataParallel(task, find_unused_parameters=True)
        self._bf16 = task.mixed_precision and device.type == "cuda" and torch.cuda.is_bf16_supported(False)

    def step(self, step: Step) -> Tensor:
        """Train on one batch, and return its loss."""
        for group in self._optimizer.param_groups:
            group["lr"] = self._schedule.rate(step.number)
        with torch.autocast(self._device.type, torch.bfloat16, self._bf16):
            loss = self._loss(step)
        loss.backward()
        if self._schedule.clip:
            nn.utils.clip_grad_norm_(self._parameters, self._schedule.clip, foreach=True)
        self._optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        moments = self._optimizer.state_dict()["state"]
        flat = {f"optimizer.{i}.{name}": x for i, own in moments.items() for name, x in own.items() if x is not None}
        return flat | self.task.state_dict(prefix="task.")

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.task.load_state_dict(under("task.", state))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in under("optimizer.", state).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
