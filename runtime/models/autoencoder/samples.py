"""Labelled samples of a channel's output."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from runtime.errors import InputError


def require_every_class(origin: str, messages: np.ndarray, classes: int) -> None:
    if len(missing := np.flatnonzero(np.bincount(messages, minlength=classes) == 0)):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"{origin} has no sample of class {missing[0]}{more}, counting from 0. Each class needs one.")


@dataclass(frozen=True, eq=False)
class Samples:
    """`values`, float32 `[n, dimension]`, is what was received for `messages`, int64 `[n]`."""

    values: np.ndarray
    messages: np.ndarray

    def __len__(self) -> int:
        return len(self.messages)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.values[rows], self.messages[rows])

    def ranks(self) -> np.ndarray:
        """For each sample, how many of its class come before it."""
        order = np.argsort(self.messages, kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(self.messages[order], self.messages[order])
        return ranks

    def shuffled(self, random: np.random.Generator) -> Self:
        return self[random.permutation(len(self))]

    def first(self, per_class: int) -> Self:
        return self[self.ranks() < per_class]

    def split(self, share: float) -> tuple[Self, Self]:
        """The first `share` of each class, rounded up, and the rest."""
        early = self.ranks() < share * np.bincount(self.messages)[self.messages]
        return self[early], self[~early]

    def energy(self, values: np.ndarray | None = None) -> float:
        """The mean energy of the values, or of others in their place, with every class counted alike."""
        energies = np.square(self.values if values is None else values, dtype=np.float64).sum(1)
        return float(np.average(energies, weights=1 / np.bincount(self.messages)[self.messages]))
