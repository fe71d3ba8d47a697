"""A figure of speed-ups from saved benchmark runs."""

import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from bench.report import label
from runtime.errors import InputError
from runtime.files import read_text

_MAX_RUN_BYTES = 64 << 20


def _panel(path: Path) -> tuple[str, dict[str, dict[str, float]]]:
    """The title, and each case's ratios: the first engine over its strongest peer at that precision."""
    text = read_text(path, _MAX_RUN_BYTES)
    try:
        results = json.loads(text)
        ours = [case["systems"][0] for case in results["cases"]]
        alike = [name for name in ours[0]["speedup"] if name.endswith(ours[0]["precision"]) and "eager" not in name]
        peer = next(iter([*alike, *ours[0]["speedup"]]))
        hardware = results["machine"]["gpu" if ours[0]["device"] == "cuda" else "cpu"]
        ratios = {case["title"]: row["speedup"].get(peer, {}) for case, row in zip(results["cases"], ours, strict=True)}
        return f"{results['workload']['bundle']}: {label(ours[0])} over {peer}\n{hardware}", ratios
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError):
        raise InputError(f"{path} is not the --json output of a benchmark with a peer.") from None


def plot_speedups(paths: Sequence[Path], out: Path) -> None:
    columns = min(2, len(paths))
    rows = -(-len(paths) // columns)
    figure = Figure((5 * columns, 3.2 * rows + 0.6), layout="constrained")
    for i, (title, cases) in enumerate(map(_panel, paths), 1):
        axes = figure.add_subplot(rows, columns, i, xscale="log", yscale="log", xlabel="batch", ylabel="times faster")
        axes.set_title(title, fontsize=10, parse_math=False)
        for (name, ratios), marker in zip(cases.items(), "os^vD<>" * len(cases), strict=False):
            axes.plot(list(map(int, ratios)), list(ratios.values()), marker=marker, markersize=4, label=name)
        sizes = sorted({int(size) for ratios in cases.values() for size in ratios})
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_yticks([tick for tick in (1, 1.5, 2, 3, 5, 10, 20, 50) if tick < 1.3 * axes.get_ylim()[1]])
        axes.yaxis.set_major_formatter(ScalarFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.axhline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns + 1, fontsize=9)
    figure.savefig(out, dpi=110)
