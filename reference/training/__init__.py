"""The one trainer. A model's `training` module gives it settings, and a task for each phase."""

from reference.training.batches import ByLength, Shuffled
from reference.training.run import Run
from reference.training.schedule import Schedule
from reference.training.settings import TrainingSettings
from reference.training.task import Step, Task

__all__ = ["ByLength", "Run", "Schedule", "Shuffled", "Step", "Task", "TrainingSettings"]
