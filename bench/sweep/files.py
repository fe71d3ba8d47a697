"""A sweep's results as text: the CSV file, the examples and the printed table."""

import csv
import io
import math
from collections.abc import Sequence

from bench.metrics.metric import Metric
from bench.outputs import Outputs
from bench.speed.race import markdown
from bench.sweep.results import Result
from bench.sweep.study import Row
from runtime.console import printable

RESULTS = "results.csv"
EXAMPLES = "examples.txt"


def _field(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    if isinstance(value, str):  # a spreadsheet would run a name that looks like a formula
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return value


def write_rows(rows: Sequence[Row], outputs: Outputs) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([rows[0], *(map(_field, row.values()) for row in rows)])
    outputs.write(RESULTS, text.getvalue().encode(errors="backslashreplace"))


def write_examples(results: Sequence[Result], caption: str, outputs: Outputs) -> None:
    lines = [caption]
    for cell, row, examples in results:
        bits = f", {cell.bits} bits" if cell.bits else ""
        lines += ["", f"== {row['curve']}{bits}, {cell.channel} at {cell.snr_db:g} dB"]
        for sent, received in examples:
            lines += [f"sent:     {sent}", f"received: {received}"]
    if any(result.examples for result in results):
        outputs.write(EXAMPLES, "\n".join(map(printable, [*lines, ""])).encode(errors="backslashreplace"))


def format_table(rows: Sequence[Row], metrics: Sequence[Metric]) -> str:
    """The printed metrics, each with the longer side of its interval."""

    def metric_text(row: Row, metric: Metric) -> str:
        value = row[metric.name]
        style = ".2e" if metric.scale == "log" else ".3f"
        if metric.interval is None:
            return f"{value:.2f}"
        reach = max(row[f"{metric.name}_high"] - value, value - row[f"{metric.name}_low"])
        return f"{value:{style}}" + ("" if math.isnan(reach) else f" ±{reach:{style}}")

    axes = ["curve", "channel", *(["bits"] if any(row.get("bits") for row in rows) else []), "snr_db"]
    shown = [metric for metric in metrics if metric.printed]
    table = [[*axes, *(metric.name for metric in shown)]]
    for row in rows:
        place = [printable(str(row[axis] or "-")) for axis in axes[:-1]]
        table.append([*place, f"{row['snr_db']:g}", *(metric_text(row, metric) for metric in shown)])
    return markdown(table)
