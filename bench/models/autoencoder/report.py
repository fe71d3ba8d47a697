"""The experiments as tables, a plot, and the files that the authors' code writes."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median_low
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.metrics.repeats import csv_file, half_width
from bench.models.autoencoder import published
from bench.models.autoencoder.experiment import Outcome, plain_error_rate
from bench.speed.race import markdown
from reference.models.autoencoder.adapting import Adapter
from reference.models.autoencoder.plot import plot_regions
from reference.models.autoencoder.tasks import collect
from runtime.channels.table import name_of, named_symbol_channel
from runtime.channels.unequalized import levelled_deviation
from runtime.io.arrayfiles import mat_file, npy_file

METHODS = {
    "auto": "Default",
    "affine": "Affine (the paper's)",
    "per-class": "Per-class Gaussian",
    "pilot": "Pilot-based",
    "fine-tune": "Fine-tune",
    "fine-tune-last": "Fine-tune last",
    "plain": "No adaptation",
    "rescaled": "No adaptation, rescaled",
    "retrain": "Retrained",
    "optimal": "Optimal detector",
}
_SHOWN_SIZE = 10
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#555555",
    "#8B4513",
    "#999999",
)


def _number(rate: float) -> str:
    return f"{rate:.4f}" if rate >= 0.001 else f"{rate:.1e}" if rate else "0"


def _cell(values: Sequence[float]) -> str:
    half = half_width(values)
    return (_number(fmean(values)) if values else "") + (f" ±{_number(half)}" if half > 0 else "")


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    filled = ([*row, *[""] * (len(columns) - len(row))] for row in rows)
    print(f"{title}\n\n{markdown([columns, *filled])}\n", flush=True)


def _published(name: str) -> dict[str, dict[int, float]]:
    return published.PAIRS[name].published if name in published.PAIRS else {}


def print_pair(name: str, outcome: Outcome) -> None:
    sizes = sorted({size for rates in outcome.rates.values() for size in rates})
    rows = []
    for method in filter(outcome.rates.__contains__, METHODS):
        rows.append([METHODS[method], *(_cell(outcome.rates[method].get(size, [])) for size in sizes)])
        if theirs := _published(name).get(method):
            rows.append(["  published", *(_number(theirs[size]) if size in theirs else "" for size in sizes)])
    trials = [str(len(outcome.rates["auto" if size else "plain"].get(size, [])) or "") for size in sizes]
    intervals = ", with 95% intervals" if len(outcome.rates["plain"][0]) > 1 else ""
    title = f"{outcome.title}: symbol error rate by samples a class{intervals}"
    print_table(title, ["Method", *(str(size or "any") for size in sizes)], [*rows, ["Trials", *trials]])


def print_qam(optimal: Mapping[str, Sequence[float]], gaussian: Mapping[str, Sequence[Sequence[float]]]) -> None:
    rows = []
    for name, rates in optimal.items():
        rows += [[name, *map(_number, rates)], ["  reference", *map(_number, published.QAM_OPTIMAL[name])]]
    print_table("16-QAM, optimal detector", ["Es/N0", *(f"{snr_db} dB" for snr_db in published.QAM_SNR_DB)], rows)
    rows = []
    for name, columns in gaussian.items():
        reference = published.QAM_GAUSSIAN[name] + (published.QAM_OPTIMAL_ON_MIXTURES,) * (name == "mixtures")
        rows += [[published.PAIRS[name].title, *map(_cell, columns)], ["  reference", *map(_number, reference)]]
    sizes = (str(size or "unadapted") for size in published.QAM_SAMPLES)
    print_table("16-QAM, per-class Gaussians", ["Samples a class", *sizes, "optimal"], rows)


def summary(outcome: Outcome) -> dict[str, Any]:
    """For `results.json`."""
    choices = {size: Counter(adapted.choice for adapted in chosen) for size, chosen in outcome.chosen.items()}
    return {"title": outcome.title, "test_symbols": outcome.test_symbols, "rates": outcome.rates, "choices": choices}


def plot_rates(results: Mapping[str, Mapping[str, Any]]) -> bytes:
    """A panel for each pair's summary. A rate of 0 is drawn at a tenth of one error."""
    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    figure = Figure((max(7, 4 * columns), 3.1 * rows + 0.9), layout="constrained")
    lines = {}
    for place, (name, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xscale="log", xlabel="samples a class", title=result["title"])
        floor = 0.1 / result["test_symbols"]
        means = []
        for (method, label), colour in zip(METHODS.items(), _COLOURS, strict=True):
            rates = {int(size): values for size, values in result["rates"].get(method, {}).items()}
            means += (own := [max(fmean(values), floor) for values in rates.values()])
            if 0 in rates:
                lines[label] = axes.axhline(own[0], color=colour, ls=":" if method == "rescaled" else "--", lw=1)
            elif rates:
                errors = np.nan_to_num(list(map(half_width, rates.values())))
                bars = np.minimum(errors, 0.9 * np.array(own)), errors
                lines[label] = axes.errorbar(list(rates), own, bars, color=colour, marker="o", ms=3, lw=1.2).lines[0]
        if theirs := _published(name).get("affine"):
            lines["Affine, published"] = axes.plot(*zip(*theirs.items(), strict=True), "kx", ms=6)[0]
        sizes = sorted({*map(int, result["rates"]["auto"]), *(theirs or ())} - {30, 40})
        axes.set_yscale("log" if max(means) > 50 * min(means) else "linear")
        axes.set_xticks(sizes, map(str, sizes))
        axes.set_ylabel("symbol error rate")
        axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3 + columns // 3 * 3, frameon=False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return file.getvalue()


def pair_files(outcome: Outcome, target_snr_db: float) -> dict[str, bytes]:
    """SNRs are the paper's Eb/N0, every BER is a symbol error rate, and no error at all counts as a tenth of one."""
    (network, source, seconds), rates = outcome.system, outcome.rates
    config, size = network.config, min(outcome.affine, key=lambda size: abs(size - _SHOWN_SIZE))
    offset_db = 10 * math.log10(2 * config.bits / config.dimension**2)
    floor = 0.1 / outcome.test_symbols

    def mean(method: str, size: int = 0) -> float:
        return fmean(rates[method][size]) or floor

    affine = outcome.affine[size]
    adapter = Adapter(network)
    adapted = "BER_with_adaptation"
    files = network.files() | {
        "adaptation_params.npy": npy_file(np.asarray(affine[0].adaptation.parameters)),
        "regions.png": plot_regions(adapter, outcome.chosen[size][0], outcome.first_samples[size]),
        "ber.mat": mat_file(BER=mean("rescaled")),
        "ber_adapted.mat": mat_file(BER=mean("affine", size)),
        "time_adaptation.csv": csv_file(
            ["n_adapt_samples", "time_avg_adaptation"], *([n, f"{fmean(s):.4f}"] for n, s in outcome.seconds.items())
        ),
        "ber_vs_snr_adaptation.csv": csv_file(
            ["Eb_No(dB)", "lambda", "metric_train", "BER_no_adaptation", adapted, f"{adapted}_std_err"],
            [
                round(target_snr_db - offset_db, 2), median_low(one.kl_weight or 0.0 for one in affine),
                fmean(one.score or 0.0 for one in affine), mean("rescaled"), mean("affine", size),
                half_width(rates["affine"][size]),
            ],
        ),
    }  # fmt: skip
    if tuned := rates.get("fine-tune"):
        files["ber_finetuned.mat"] = mat_file(BER=mean("fine-tune", min(tuned, key=lambda own: abs(own - size))))
    if source and seconds:
        files["time_training.csv"] = csv_file(["channel_train", "autoencoder_train"], [f"{s:.4f}" for s in seconds])
        snrs = range(0, 22, 2)
        curve = []
        points = adapter.trained.points
        for snr_db in snrs:
            deviation = levelled_deviation(adapter.trained.mixture.energy(), config.dimension, snr_db + offset_db)
            channel = named_symbol_channel(
                name_of(source), points, snr_db + offset_db, source.seed + 1, noise_deviation=deviation
            )
            curve.append(plain_error_rate(network, collect(channel, -(-outcome.test_symbols // len(points)))) or floor)
        files["metrics_autoencoder.csv"] = csv_file(snrs, curve)
    return files
