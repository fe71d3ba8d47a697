"""A figure of merit, and its 95% interval."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bench.metrics.tally import Tally

Totals = Mapping[str, float]
_STEP = 1e-6


def ratio(numerator: str, denominator: str) -> Callable[[Totals], float]:
    """One summed statistic over another: a mean, or a rate."""
    return lambda totals: totals[numerator] / totals[denominator] if totals[denominator] else math.nan


@dataclass(frozen=True)
class Metric:
    """A column of the results.

    Attributes:
        value: A smooth function of a tally's sums and peaks, by their names.
        interval: `share` for a value from 0 to 1, `positive` or `real` for others, `None` for no interval.
        scale: The axis of its plot; `None` for no plot.
        beside: The name of a metric to draw as a dotted line in the same plot.
        printed: Whether the command prints it.
    """

    name: str
    label: str
    value: Callable[[Totals], float]
    interval: Literal["share", "positive", "real"] | None = "share"
    scale: Literal["linear", "log"] | None = None
    beside: str | None = None
    printed: bool = False

    def columns(self, tally: Tally) -> dict[str, float]:
        """The value as `name`, with its interval as `name_low` and `name_high`. What is not defined is NaN."""
        totals = dict(zip(tally.names, tally.sums.tolist(), strict=True)) | tally.peaks
        value = float(self.value(totals))
        if self.interval is None:
            return {self.name: value}
        low, high = self._bounds(value, self._variance(tally, totals), tally.count)
        return {self.name: value, f"{self.name}_low": low, f"{self.name}_high": high}

    def _variance(self, tally: Tally, totals: dict[str, float]) -> float:
        """By the delta method, which for a mean is the sample's variance over its size."""
        slopes = np.zeros(len(tally.names))
        for i, name in enumerate(tally.names):
            if step := _STEP * totals[name]:
                above, below = (self.value(totals | {name: totals[name] + sign * step}) for sign in (1, -1))
                slopes[i] = (above - below) / (2 * step)
        scatter = tally.products - np.outer(tally.sums, tally.sums) / tally.count
        spread = slopes @ scatter @ slopes
        size = np.abs(slopes) @ np.abs(tally.products) @ np.abs(slopes)
        return 0.0 if spread <= 1e-12 * size else float(spread) * tally.count / (tally.count - 1)

    def _bounds(self, value: float, variance: float, count: int) -> tuple[float, float]:
        from scipy.special import stdtrit

        if count < 2 or math.isnan(value):
            return math.nan, math.nan
        t = float(stdtrit(count - 1, 0.975))
        if self.interval == "share":
            # Wilson's interval, for as many trials as would give this variance. It has width at 0 and 1 too.
            share = min(max(value, 0.0), 1.0)
            trials = share * (1 - share) / variance if variance and 1e-12 < share < 1 - 1e-12 else count
            pull = t * t / trials
            half = math.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
            centre = (share + pull / 2) / (1 + pull)
            return min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share)
        half = t * math.sqrt(variance)
        return max(value - half, 0.0 if self.interval == "positive" else -math.inf), value + half
