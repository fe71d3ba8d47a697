"""The plots of one split, with the seeds' held-out users pooled."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bench.models.pathloss.trials import CVAE, DEFAULT, Trial
from runtime.models.pathloss.config import HIGH_ERROR


def plot_split(trials: Sequence[Trial], caption: str) -> bytes:
    """The CDFs of error and of distance, and predicted against true."""
    methods = {method: [x for x in trials if x.method == method] for method in dict.fromkeys(x.method for x in trials)}
    errors = {method: np.concatenate([trial.errors for trial in own]) for method, own in methods.items()}
    figure = Figure((9.6, 8), layout="constrained")
    figure.suptitle(f"Held-out users of the {trials[0].split} split", fontsize=11)
    figure.supxlabel(caption, fontsize=8, parse_math=False, wrap=True)
    (by_error, by_distance), scatters = figure.subplots(2, 2)

    for method, values in errors.items():
        by_error.ecdf(100 * values, label=method, linewidth=1.2)
    by_error.set(xlabel="error, %", ylabel="share of users", xlim=(0, 30))

    for method, axes, colour in zip((CVAE, DEFAULT), scatters, ("C1", "C0"), strict=True):
        own = methods[method]
        distance, flagged = (np.concatenate(x) for x in zip(*(trial.risk for trial in own if trial.risk), strict=True))
        high = errors[method] > HIGH_ERROR
        for chosen, words, style in ((~high, "up to", "-"), (high, "above", "--")):
            if chosen.any():
                by_distance.ecdf(distance[chosen], color=colour, ls=style, label=f"{method}, {words} {HIGH_ERROR:.0%}")
        true_db = np.concatenate([trial.true_db for trial in own])
        predicted_db = np.concatenate([trial.predicted_db for trial in own])
        for chosen, label, shade in ((~flagged, "not flagged", "0.55"), (flagged, "flagged", "C3")):
            axes.plot(true_db[chosen], predicted_db[chosen], ".", color=shade, markersize=2, mew=0, label=label)
        axes.axline((100, 100), slope=1, color="black", linewidth=0.8)
        axes.set(xlabel="true path loss, dB", ylabel="predicted, dB", xlim=(75, 185), ylim=(70, 190))
        axes.set_title(method, fontsize=10)
    by_distance.set(xlabel="normalised cosine distance to the nearest training user", ylabel="share of users")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, loc="lower right", markerscale=4)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return file.getvalue()
