"""What is kept of a measurement: sums whose size does not depend on how much was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Tally:
    """Statistics of `count` independent units, such as sentences. Tallies add.

    Attributes:
        sums: Each named statistic, summed over the units.
        products: The summed products of each pair of statistics, from which intervals follow.
        peaks: Named values, of which a sum of tallies keeps the largest.
        examples: What was sent and what was received, for a few units.
        delivered: For one task, a hash of what a channel of the caller's own delivered in it.
    """

    count: int
    names: list[str]
    sums: np.ndarray
    products: np.ndarray
    peaks: dict[str, float]
    examples: list[Sequence[str]]
    delivered: str | None = None

    @classmethod
    def of(
        cls,
        units: Mapping[str, ArrayLike],
        peaks: Mapping[str, float] | None = None,
        examples: Sequence[Sequence[str]] = (),
    ) -> Self:
        """`units` maps a statistic's name to its value for each unit."""
        table = np.array(list(units.values()), np.float64)
        # einsum adds in one order on any number of threads, which BLAS does not promise.
        products = np.einsum("iu,ju->ij", table, table)
        largest = {name: float(value) for name, value in (peaks or {}).items()}
        return cls(table.shape[1], list(units), table.sum(1), products, largest, list(examples))

    def __add__(self, other: "Tally") -> "Tally":
        peaks = {name: max(value, other.peaks[name]) for name, value in self.peaks.items()}
        sums = self.sums + other.sums
        products = self.products + other.products
        return Tally(self.count + other.count, self.names, sums, products, peaks, self.examples + other.examples)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"sums": self.sums.tolist(), "products": self.products.tolist()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        size = len(fields["names"])
        sums, products = np.array(fields["sums"], np.float64), np.array(fields["products"], np.float64)
        if not np.isfinite(sums).all():
            raise ValueError("a sum is not a number")
        return cls(
            int(fields["count"]), fields["names"], sums.reshape(size), products.reshape(size, size),
            dict(fields["peaks"]), list(fields["examples"]), fields.get("delivered"),
        )  # fmt: skip
