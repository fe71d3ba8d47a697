"""What the trials come to: figures for each, and tables of their means over the seeds."""

import math
from collections.abc import Sequence

import numpy as np

from bench.metrics.repeats import csv_file, half_width
from bench.models.pathloss.trials import CVAE, OVERSAMPLED, PLAIN, Trial
from bench.speed.race import markdown
from runtime.models.pathloss.config import CLASS_DB, HIGH_ERROR

PUBLISHED = (
    "Published, on private data: mean error 4.5% without the CVAE and 4.22% with it; 24% fewer users at 10-20% "
    "and 90% fewer above 20%; a correlation of 0.355."
)
_EDGES_DB = range(80, 180, CLASS_DB)


def _ratio(part: float | np.number, whole: float | np.number) -> float:
    return float(part / whole) if whole else math.nan


def metrics(trial: Trial) -> dict[str, float]:
    """What is not defined, such as the precision of a flag that marks nobody, is NaN."""
    errors, high = trial.errors, trial.errors > HIGH_ERROR
    found = {
        "users": len(errors),
        "error_percent": 100 * errors.mean(),
        "above_10": high.sum(),
        "above_20": (errors > 2 * HIGH_ERROR).sum(),
    } | dict.fromkeys(("flagged", "correlation", "precision", "recall"), math.nan)
    if trial.risk:
        distance, flagged = trial.risk
        found |= {
            "flagged": flagged.sum(),
            "correlation": _ratio(np.cov(distance, errors, ddof=0)[0, 1], distance.std() * errors.std()),
            "precision": _ratio((flagged & high).sum(), flagged.sum()),
            "recall": _ratio((flagged & high).sum(), high.sum()),
        }
    edges = np.minimum(trial.true_db // CLASS_DB * CLASS_DB, _EDGES_DB[-1])
    for edge in _EDGES_DB:
        own = errors[edges == edge]
        found |= {f"users_{edge}_db": len(own), f"error_percent_{edge}_db": _ratio(100 * own.sum(), len(own))}
    return {name: float(value) for name, value in found.items()}


def results_file(trials: Sequence[Trial]) -> bytes:
    rows = ([*trial[:3], *("" if math.isnan(x) else f"{x:.6g}" for x in metrics(trial).values())] for trial in trials)
    return csv_file(["split", "method", "seed", *metrics(trials[0])], *rows)


def mean_over_seeds(values: Sequence[float], style: str, interval: bool = False) -> str:
    """The mean of those that are defined, with half of Student's 95% interval if asked for."""
    if not (known := [value for value in values if not math.isnan(value)]):
        return "-"
    reach = f" ± {half_width(known):{style.lstrip('+')}}" if interval and len(known) > 1 else ""
    return f"{np.mean(known):{style}}{reach}"


def report(trials: Sequence[Trial]) -> str:
    """The tables of one split."""
    found: dict[str, list[dict[str, float]]] = {}
    for trial in trials:
        found.setdefault(trial.method, []).append(metrics(trial))

    def cell(method: str, name: str, style: str = ".1f", interval: bool = False) -> str:
        return mean_over_seeds([row[name] for row in found[method]], style, interval)

    overall = [["method", "mean error, %", "above 10%", "above 20%", "flagged", "correlation", "precision", "recall"]]
    by_class = [["mean error, %, from dB", *map(str, _EDGES_DB)]]
    by_class.append(["(users)", *(cell(PLAIN, f"users_{edge}_db", ".0f") for edge in _EDGES_DB)])
    for method in found:
        counts = (cell(method, name, interval=name != "flagged") for name in ("above_10", "above_20", "flagged"))
        risk = (cell(method, name, ".2f") for name in ("correlation", "precision", "recall"))
        overall.append([method, cell(method, "error_percent", ".2f", True), *counts, *risk])
        by_class.append([method, *(cell(method, f"error_percent_{edge}_db") for edge in _EDGES_DB)])
    changes = [[f"change from {PLAIN}, seed by seed", "mean error, points", "above 10%", "above 20%"]]
    for method in (CVAE, OVERSAMPLED):
        pairs = list(zip(found[method], found[PLAIN], strict=True))
        styles = {"error_percent": "+.2f", "above_10": "+.1f", "above_20": "+.1f"}
        changes.append([method, *(mean_over_seeds([a[x] - b[x] for a, b in pairs], styles[x], True) for x in styles)])
    title = f"The {trials[0].split} split, with {cell(PLAIN, 'users', ',.0f')} users held out"
    return "\n\n".join([title, *map(markdown, (overall, changes, by_class))])
