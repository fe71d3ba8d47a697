"""The metrics of repeated trials: the interval of their mean, and a CSV file of them."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import stdtrit


def half_width(values: Sequence[float]) -> float:
    """Of Student's 95% interval of the mean. One value has none."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1)) / math.sqrt(count) if count > 1 else math.nan


def csv_file(*rows: Iterable[object]) -> bytes:
    """For numbers and our own names. A user's text would need guarding against formulas."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
