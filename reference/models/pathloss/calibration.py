"""Choosing the distance above which a user is flagged."""

import numpy as np

_MOST_FLAGGED = 0.25
_LEAST_HIGH = 5


def risk_threshold(distance: np.ndarray, high: np.ndarray) -> float:
    """The threshold with the best F1 score for the `high`-error users, of those that flag a quarter of all at most.

    Where too few have a high error to tell, it flags the farthest 5%.
    """
    if high.sum() < _LEAST_HIGH:
        return float(np.quantile(distance, 0.95))
    order = np.argsort(-distance)
    ranked = distance[order]
    flagged = np.arange(1, int(_MOST_FLAGGED * len(order)) + 1)
    score = np.cumsum(high[order])[flagged - 1] / (flagged + high.sum())
    # A threshold cannot part equal distances.
    best = np.argmax(np.where(ranked[flagged - 1] > ranked[flagged], score, -1))
    return float(ranked[best : best + 2].mean())
