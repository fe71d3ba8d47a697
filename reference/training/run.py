"""The training loop: phases with validation, the best state, checkpoints and exact resuming."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed
from torch import Tensor

from reference.training.folder import Folder, SavedPhase
from reference.training.learner import Learner, under
from reference.training.schedule import Schedule
from reference.training.task import Step, Task
from runtime import console
from runtime.errors import TrainingError

if TYPE_CHECKING:
    from rich.progress import Progress

_CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for a GPU


class Run:
    """One training of one model. With no `folder` it saves nothing, and with `quiet` it shows nothing.

    Attributes:
        history: A row for each validation so far.
    """

    def __init__(
        self, seed: int = 0, device: str | torch.device = "cpu", folder: Folder | None = None, quiet: bool = True
    ) -> None:
        self.seed = seed
        self.device = torch.device(device)
        self._folder = folder
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.rank, self.processes = (
            (torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else (0, 1)
        )
        self._quiet = quiet or self.rank > 0
        self.history: list[dict[str, Any]] = []

    @property
    def resumed(self) -> bool:
        """Whether the folder holds checkpoints to go on from."""
        return bool(self._folder and self._folder.started)

    def note(self, message: str) -> None:
        if not self._quiet:
            console.note(message)

    def reseed(self, *purpose: object) -> None:
        """Seed PyTorch from the run's seed and a purpose."""
        seed = int.from_bytes(hashlib.blake2b(repr((self.seed, purpose)).encode(), digest_size=7).digest())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def fit(
        self, phase: str, task: Task, schedule: Schedule, companion: tuple[Task, Schedule] | None = None
    ) -> dict[str, float]:
        """Train `task` on the run's device, and leave it there in its best state. Returns that state's metrics.

        `phase` is unique within the run. A `companion`, such as a critic, takes a step after each of the task's.
        Whether the phase is trained or restored, PyTorch's generator is left in the same state.
        """
        if self._folder and not self.rank:
            self._folder.begin()  # not before now, so that a run whose data is refused changes nothing
        pairs = [(task, schedule), *filter(None, [companion])]
        learners = [Learner(*pair, self.device, self.processes) for pair in pairs]
        tensors, facts = self._checkpoint(phase) or ({}, {"rows": [], "best": {}})
        best = under("best.", tensors)
        rows = facts["rows"]
        done = rows[-1]["step"] if rows else 0
        for i, learner in enumerate(learners if 0 < done < schedule.steps else []):
            learner.restore(under(f"{i}.", tensors))
        self.history += rows
        with self._progress(phase, done, schedule.steps) as progress, torch.enable_grad():
            for stop in (stop for stop in schedule.stops() if stop > done):
                loss = self._train(phase, learners, range(done, stop), schedule.steps, progress)
                metrics, done = self._validate(phase, task, stop), stop
                if not best or not metrics or _first(metrics) < _first(facts["best"]):
                    best, facts["best"] = {name: x.clone() for name, x in task.state_dict().items()}, metrics
                rows.append({"phase": phase, "step": stop, "loss": loss} | metrics)
                self.history.append(rows[-1])
                self._save(phase, learners if stop < schedule.steps else [], best, facts)
                shown = ", ".join(f"{name.replace('_', ' ')} {x:.4g}" for name, x in list(rows[-1].items())[2:])
                self.note(f"{phase}, step {stop:,} of {schedule.steps:,}: {shown}")
        if best:
            task.load_state_dict(best)
        task.eval()
        self.reseed(phase, "after")
        return dict(facts["best"])

    def _train(self, phase: str, learners: list[Learner], numbers: range, total: int, progress: "Progress") -> float:
        """The mean loss over these steps."""
        summed = torch.zeros((), device=self.device)
        for number in numbers:
            self.reseed(phase, number, self.rank)
            step = Step(number, total, self.rank, self.processes)
            summed += learners[0].step(step)
            for companion in learners[1:]:
                companion.step(step)
            progress.update(progress.task_ids[0], completed=number + 1)
            if (number + 1) % _CHECK_EVERY == 0 or number == numbers[-1]:
                mean = summed / (self.processes * len(numbers))
                if self.processes > 1:
                    torch.distributed.all_reduce(mean)
                _require_finite(phase, number + 1, float(mean))
        return float(mean)

    def _validate(self, phase: str, task: Task, step: int) -> dict[str, float]:
        self.reseed(phase, "validation")
        with torch.no_grad():
            metrics = {name: float(value) for name, value in task.eval().validate().items()}
            sums = [float(parameter.sum()) for parameter in task.parameters()]
        _require_finite(phase, step, *sums, *metrics.values())
        task.train()
        return metrics

    def _checkpoint(self, phase: str) -> SavedPhase | None:
        """The first process reads it for all, which need share no file system."""
        found = [self._folder.load(phase) if self._folder and not self.rank else None]
        if self.processes > 1:
            torch.distributed.broadcast_object_list(found)
        return found[0]

    def _save(self, phase: str, learners: list[Learner], best: dict[str, Tensor], facts: dict[str, Any]) -> None:
        if self._folder and not self.rank:
            states = {str(i): learner.state() for i, learner in enumerate(learners)} | {"best": best}
            tensors = {f"{owner}.{name}": x for owner, state in states.items() for name, x in state.items()}
            self._folder.log(self.history)  # first, since a saved step is not logged again
            self._folder.save(phase, tensors, facts)

    @contextmanager
    def _progress(self, phase: str, done: int, total: int) -> Iterator["Progress"]:
        from rich.console import Console  # importing rich draws from Python's global generator
        from rich.progress import Progress

        terminal = Console(stderr=True)
        with Progress(console=terminal, transient=True, disable=self._quiet or not terminal.is_terminal) as progress:
            progress.add_task(phase, total=total, completed=done)
            yield progress


def _first(metrics: dict[str, float]) -> float:
    return next(iter(metrics.values()))


def _require_finite(phase: str, step: int, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise TrainingError(
            f"The loss of {phase} turned NaN or infinite by step {step:,}, so training stopped and nothing of that "
            "was saved. Start again with a lower learning rate."
        )
