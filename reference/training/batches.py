"""Which samples a step trains on. The choice depends only on a seed and the step's number."""

import numpy as np

from reference.training.task import Step


class Shuffled:
    """Epochs over `count` samples, each in a new order and in batches of about `batch`."""

    def __init__(self, count: int, batch: int, seed: int) -> None:
        self.count = count
        self.seed = seed
        self.steps_per_epoch = -(-count // batch)
        self._epoch = -1
        self._batches: list[np.ndarray] = []

    def _cut(self, generator: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(generator.permutation(self.count), self.steps_per_epoch)

    def rows(self, step: Step) -> np.ndarray:
        """The samples for this process."""
        epoch, place = divmod(step.number, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._cut(np.random.default_rng([self.seed, epoch]))
        return step.share(self._batches[place])


class ByLength(Shuffled):
    """Batches of sequences of like length, which need little padding, and of about equal numbers of tokens."""

    def __init__(self, lengths: np.ndarray, batch: int, seed: int) -> None:
        super().__init__(len(lengths), batch, seed)
        self._lengths = lengths

    def _cut(self, generator: np.random.Generator) -> list[np.ndarray]:
        order = np.argsort(self._lengths + generator.random(self.count), kind="stable")
        total = np.cumsum(self._lengths[order])
        ends = np.searchsorted(total, np.linspace(0, total[-1], self.steps_per_epoch + 1)[1:-1])
        # Rising strictly, so that no batch is empty where a sequence holds more than a batch's tokens.
        places = np.arange(1, self.steps_per_epoch)
        ends = places + np.maximum.accumulate(np.clip(ends - places, 0, self.count - self.steps_per_epoch))
        batches = np.split(order, ends)
        return [batches[i] for i in generator.permutation(len(batches))]
