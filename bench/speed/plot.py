"""A figure of speed-ups from saved benchmark runs."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from bench.speed.report import label
from runtime.console import printable
from runtime.errors import InputError
from runtime.io.files import read_text

_MAX_RUN_BYTES = 64 << 20
_MARKERS = "os^vD<>"


def _panel(path: Path) -> tuple[str, dict[str, dict[int, float]]]:
    """The title, and each case's ratios: the first engine over its strongest peer at that precision."""
    text = read_text(path, _MAX_RUN_BYTES)
    try:
        results = json.loads(text)
        ours = [case["systems"][0] for case in results["cases"]]
        peers = list(dict.fromkeys(name for row in ours for name in row["speedup"]))
        alike = [name for name in peers if name.endswith(ours[0]["precision"]) and "eager" not in name]
        peer = (alike or peers)[0]
        hardware = results["machine"]["gpu" if ours[0]["device"] == "cuda" else "cpu"]
        ratios = {
            printable(case["title"]): {int(size): float(ratio) for size, ratio in row["speedup"][peer].items()}
            for case, row in zip(results["cases"], ours, strict=True)
            if peer in row["speedup"]
        }
        return f"{results['workload']['bundle']}: {label(ours[0])} over {peer}\n{hardware}", ratios
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON ({error}). Give a file that --json wrote.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not the --json output of a benchmark with a peer.") from None


def plot_speedups(paths: Sequence[Path], kind: str) -> bytes:
    """A file of this `kind`. One legend serves all panels, so a case has the same look in each."""
    panels = list(map(_panel, paths))
    names = list(dict.fromkeys(name for _, cases in panels for name in cases))
    columns = min(2, len(paths))
    rows = -(-len(paths) // columns)
    figure = Figure((5 * columns, 3.2 * rows + 0.6), layout="constrained")
    lines = {}
    for i, (title, cases) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, i, xscale="log", yscale="log", xlabel="batch", ylabel="times faster")
        axes.set_title(title, fontsize=10, parse_math=False)
        for name, ratios in cases.items():
            place = names.index(name)
            marker = _MARKERS[place % len(_MARKERS)]
            (lines[name],) = axes.plot(list(ratios), list(ratios.values()), color=f"C{place}", marker=marker, ms=4)
        sizes = sorted({size for ratios in cases.values() for size in ratios})
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_yticks([tick for tick in (1, 1.5, 2, 3, 5, 10, 20, 50) if tick < 1.3 * axes.get_ylim()[1]])
        axes.yaxis.set_major_formatter(ScalarFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.axhline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
    legend = figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns + 1, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(file := io.BytesIO(), format=kind, dpi=110)
    return file.getvalue()
