"""A benchmark's results as tables."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Row = dict[str, Any]


def label(system: Row) -> str:
    return f"{system['name']} {system['precision']}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def speedups(ours: Row, peer: Row) -> dict[str, float]:
    """How many times faster `ours` is at each batch size: by median latency at batch 1, else by throughput."""
    shared = [
        (size, timing, peer["batches"][size]) for size, timing in ours["batches"].items() if size in peer["batches"]
    ]
    return {
        size: b["p50_s"] / a["p50_s"] if size == "1" else a["frames_per_s"] / b["frames_per_s"] for size, a, b in shared
    }


def add_ratios(results: Row) -> None:
    """Give each engine its `speedup` over each peer on the same device."""
    for case in results["cases"]:
        for ours in (system for system in case["systems"] if not system["peer"]):
            peers = [peer for peer in case["systems"] if peer["peer"] and peer["device"] == ours["device"]]
            ours["speedup"] = {label(peer): speedups(ours, peer) for peer in peers}


def _table(title: str, first: str, *columns: str) -> Table:
    table = Table(first, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, justify="right", no_wrap=True)
    return table


def _cells(system: Row, sizes: list[str]) -> list[str]:
    batches = system["batches"]
    parity = system["parity"]
    latency = [_duration(batches["1"][key]) if "1" in batches else "-" for key in ("p50_s", "p99_s")]
    rates = [f"{batches[size]['frames_per_s']:,.0f}" if size in batches else "-" for size in sizes]
    memory = f"{system['peak_host_bytes'] / 1e6:,.0f}" + (
        f" + {gpu / 1e6:,.0f} GPU" if (gpu := system["peak_gpu_bytes"]) else ""
    )
    checks = ["-"] * 3
    if parity:
        checks = [f"{parity['tensor_error']:.0e}", f"{parity['identical']:.1%}", "pass" if parity["passed"] else "FAIL"]
    return [label(system), *latency, *rates, memory, f"{system['load_s']:.1f} s", *checks]


def print_report(results: Row) -> None:
    console = Console(width=200, highlight=False, markup=False)
    workload = results["workload"]
    console.print(Text("; ".join(f"{key}: {value}" for key, value in results["machine"].items())), soft_wrap=True)
    console.print(
        f"{workload['frames']:,} frames of {workload['mean_tokens']:.1f} tokens on average, one sentence a frame"
    )
    console.print("unless it is too long. Tokens in, tokens out. The receiver knows each frame's length.\n")
    for case in results["cases"]:
        sizes = sorted({size for system in case["systems"] for size in system["batches"]}, key=int)
        rates = [f"frames/s\nbatch {size}" for size in sizes]
        columns = (
            "p50\nbatch 1",
            "p99\nbatch 1",
            *rates,
            "peak\nMB",
            "load",
            "tensor\nerror",
            "same as\ntorch",
            "parity",
        )
        table = _table(case["title"], "system", *columns)
        ratios = _table("", "times faster", *(f"batch {size}" for size in sizes))
        for system in case["systems"]:
            table.add_row(*_cells(system, sizes))
            for peer, ratio in system.get("speedup", {}).items():
                cells = (f"{ratio[size]:.2f}" if size in ratio else "-" for size in sizes)
                ratios.add_row(f"{label(system)} than {peer}", *cells)
        console.print(table, *([ratios] if ratios.rows else []))
