"""The loss log, as CSV and as a plot. A row has a `phase`, a `step`, a `loss` and the validation's metrics."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def as_csv(rows: Sequence[Row]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), _columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def as_plot(rows: Sequence[Row]) -> bytes:
    """A panel for each metric. Phases follow each other, and those that differ only in a number share a line."""
    from matplotlib.figure import Figure

    lines: dict[str, dict[str, list[tuple[int, float]]]] = {name: {} for name in _columns(rows)[2:]}
    total, reached = 0, dict.fromkeys((row["phase"] for row in rows), 0)
    for row in rows:
        total = total + row["step"] - reached[row["phase"]]
        reached[row["phase"]] = row["step"]
        for name in lines.keys() & row.keys():
            lines[name].setdefault(row["phase"].rstrip("0123456789 -_"), []).append((total, row[name]))
    figure = Figure((4 * len(lines), 3.2), layout="constrained")
    for place, (name, phases) in enumerate(lines.items(), 1):
        axes = figure.add_subplot(1, len(lines), place, xlabel="step", title=name.replace("_", " "))
        for phase, points in phases.items():
            axes.plot(*zip(*points, strict=True), marker=".", label=phase)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
