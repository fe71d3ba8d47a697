"""A figure for each metric, with a panel for each channel."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bench.metrics.metric import Metric
from bench.outputs import Outputs
from bench.sweep.results import Result
from bench.sweep.study import Row, Study
from runtime.console import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart. Markers do so in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^vDPX<"
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "legend.title_fontsize": 6.5,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a name is only text
}
_TITLES = {"awgn": "AWGN", "rayleigh": "Rayleigh", "rician": "Rician", "none": "No channel"}
_COLUMNS = 3
_LEGEND_CHARACTERS = 50  # what one column of a journal holds


class _Axis:
    """The x axis: the SNR, or the quantiser's bits if only they vary. The perfect value has a place of its own."""

    def __init__(self, study: Study) -> None:
        settings = study.settings
        self.bits = len(settings.snr_db) == 1 < len(settings.bits)
        values = [bits or math.inf for bits in settings.bits] if self.bits else list(settings.snr_db)
        self.label = f"Bits for each of I and Q, at {settings.snr_db[0]:g} dB" if self.bits else study.snr_label
        self._finite = sorted(filter(math.isfinite, values))
        span = self._finite[-1] - self._finite[0] if self._finite else 0
        self._beyond = max(self._finite, default=0) + (span / 6 or 1)

    def value(self, row: Row) -> float:
        return float(row["bits"] or math.inf if self.bits else row["snr_db"])

    def place(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(values), values, self._beyond)

    def mark(self, axes: Axes, perfect: bool) -> None:
        ticks = self._finite
        if len(ticks) > 9:
            spaced = MaxNLocator(7, steps=[1, 2, 3, 5, 10]).tick_values(ticks[0], ticks[-1])
            ticks = [round(tick, 9) for tick in spaced if ticks[0] <= tick <= ticks[-1]]
        labels = [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks]
        axes.set_xticks(ticks + [self._beyond] * perfect, labels + ["\N{INFINITY}"] * perfect)
        axes.set_xlabel(self.label)


def _draw(axes: Axes, axis: _Axis, rows: list[Row], metric: Metric, look: dict[str, Any]) -> None:
    rows = sorted(rows, key=axis.value)
    x = np.array(list(map(axis.value, rows)))
    y, low, high = (np.array([row.get(metric.name + end, math.nan) for row in rows]) for end in ("", "_low", "_high"))
    if metric.scale == "log":  # a point with no error at all has no place on this axis
        y = np.where(y > 0, y, math.nan)
    joined = np.isfinite(x) & np.isfinite(y)
    joined &= joined.sum() > 1
    axes.plot(x[joined], y[joined], **look)
    axes.fill_between(x[joined], low[joined], high[joined], color=look["color"], alpha=0.2, linewidth=0)
    alone = axis.place(x[~joined])
    axes.plot(alone, y[~joined], color=look["color"], marker=look["marker"], linestyle="none")
    axes.vlines(alone, low[~joined], np.where(np.isnan(y), math.nan, high)[~joined], look["color"], linewidth=0.8)
    if metric.beside:
        beside = np.array([row[metric.beside] for row in rows])
        axes.plot(axis.place(x), beside, color=look["color"], linestyle=":", marker="." if len(x) == 1 else "")


def _label(study: Study, result: Result, with_bits: bool) -> str:
    bits = f", {result.cell.bits} bits" if with_bits and result.cell.bits else ""
    remark = f" ({remark})" if (remark := study.remark(result.row)) else ""
    return textwrap.fill(printable(result.row["curve"] + bits + remark), _LEGEND_CHARACTERS)


def _figure(study: Study, results: Sequence[Result], metric: Metric) -> Figure:
    axis = _Axis(study)
    channels = list(dict.fromkeys(result.cell.channel for result in results))
    curves: dict[object, list[Result]] = {}
    for result in results:
        curves.setdefault((result.cell.system, None if axis.bits else result.cell.bits), []).append(result)
    columns = 2 if len(channels) == 4 else min(len(channels), _COLUMNS)
    rows, width = -(-len(channels) // columns), 3.5 if columns == 1 else 7.16  # one column of a journal, or two
    caption = textwrap.fill(printable(study.caption), int(20 * width))
    labels = [_label(study, curve[0], with_bits=not axis.bits) for curve in curves.values()]
    legend_lines = sum(label.count("\n") + 1 for label in labels) + bool(metric.beside)
    extra_lines = -(-legend_lines // min(columns, 2)) + caption.count("\n") + 1
    figure = Figure((width, 2.5 * rows + 0.16 * extra_lines), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    handles = []
    for i, curve in enumerate(curves.values()):
        look: dict[str, Any] = {"color": _COLOURS[i % len(_COLOURS)], "marker": _MARKERS[i % len(_MARKERS)]}
        look["linestyle"] = "--" if curve[0].cell.system.baseline else "-"
        for axes, channel in zip(panels.flat, channels, strict=False):
            _draw(axes, axis, [result.row for result in curve if result.cell.channel == channel], metric, look)
        handles.append(Line2D([], [], **look))
    if metric.beside:
        labels += [other.label for other in study.metrics() if other.name == metric.beside]
        handles.append(Line2D([], [], color="grey", linestyle=":"))
    for axes, channel in zip(panels.flat, channels, strict=False):
        axes.set_title(printable(_TITLES.get(channel, channel)))
        axis.mark(axes, any(math.isinf(axis.value(row)) for cell, row, _ in results if cell.channel == channel))
    for axes in panels.flat[len(channels) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(metric.label)
    _scale(panels[0, 0], metric, [result.row for result in results])
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=min(columns, 2), frameon=False, title=caption
    )
    legend.get_title().set_multialignment("center")
    return figure


def _scale(axes: Axes, metric: Metric, rows: Sequence[Row]) -> None:
    positive = [row[metric.name] for row in rows if row[metric.name] > 0]
    if metric.scale == "log" and positive:
        axes.set_yscale("log")
        axes.set_ylim(min(positive) / 3, max(positive) * 2)
        axes.yaxis.set_major_formatter(lambda value, _: _power(value))
        axes.yaxis.set_minor_formatter(lambda value, _: f"{value:.2g}" if max(positive) < 2 * min(positive) else "")
    elif metric.interval == "share":
        axes.set_ylim(-0.02, 1.02)


def _power(value: float) -> str:
    return "10" + str(round(math.log10(value))).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def write_plots(study: Study, results: Sequence[Result], outputs: Outputs) -> None:
    with matplotlib.rc_context(_STYLE):
        for metric in filter(lambda metric: metric.scale, study.metrics()):
            figure = _figure(study, results, metric)
            figure.savefig(png := io.BytesIO(), format="png", dpi=200)
            figure.set_layout_engine("none")  # the first file's layout serves the second
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            outputs.write(f"{metric.name}.png", png.getvalue())
            outputs.write(f"{metric.name}.pdf", pdf.getvalue())
