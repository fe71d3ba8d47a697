"""`python -m bench` itself, and its commands `text`, `tune` and `plot`."""

import json
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bench.engines import ENGINE_CHOICES, ENGINE_NAMES, AnyEngine, best_device
from bench.outputs import OutputFile
from bench.speed.systems import PEERS, SUITE, Case, Spec
from bench.workload import SAMPLES, default_bundle
from runtime import Link
from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, LinkConfig, Precision
from runtime.bundle.manifest import default_path
from runtime.catalog import DEFAULT_MODEL
from runtime.channels import Channel
from runtime.channels.table import channels_of
from runtime.cli.options import EnginePrecision
from runtime.decoding.search import Search
from runtime.engines.registry import ENGINES, offered_precisions
from runtime.errors import EngineUnavailableError, InputError, ParityError
from runtime.text.corpus import read_frames
from runtime.text.lines import read_lines

MAX_BATCH = 1 << 20

BundleOption = Annotated[
    Path | None, typer.Option(help=f"By default {default_path(DEFAULT_MODEL)}, which is exported if missing.")
]
DataOption = Annotated[Path, typer.Option(help="A text file or a test_data.pkl.", show_default="200 sample sentences")]


def _workload(given: Path | None, data: Path) -> tuple[Bundle, np.ndarray]:
    data.stat()
    bundle = Bundle(default_bundle(given), model=DEFAULT_MODEL)
    return bundle, read_frames(data, bundle.config(LinkConfig), bundle.tokenizer())


def _require(kind: str, given: list[str] | None, *known: str) -> None:
    for name in given or []:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r}. Choose from {', '.join(known)}.")


def _every_precision(engine: str, bundle: Bundle) -> list[Precision]:
    """On a CPU, where int8 is a choice, an engine is measured in each precision. Any other takes its own."""
    spec = ENGINES.get(engine)
    return offered_precisions(spec, bundle) if spec and spec.devices == ("cpu",) else []


def _cases(channels: list[str], snrs: list[float], beams: list[int], frames: list[str]) -> list[Case]:
    """Every combination, once. With no channel, the SNR makes no difference."""
    cases = map(Case._make, product(map(str.lower, channels), snrs, beams, frames))
    return list(dict.fromkeys(case._replace(snr_db=snrs[0]) if case.channel == "none" else case for case in cases))


def benchmark(
    context: typer.Context,
    bundle: BundleOption = None,
    data: DataOption = SAMPLES,
    engine: Annotated[list[str] | None, typer.Option(help=f"{ENGINE_CHOICES}; by default all that can run.")] = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(help="fp32, fp16 or int8; by default the engine's own, and on a CPU all that the bundle has."),
    ] = None,
    peer: Annotated[
        list[str] | None, typer.Option(help="eager, compiled, ctranslate2 or none; by default all that can run.")
    ] = None,
    channel: Annotated[
        list[str] | None, typer.Option(help=f"{', '.join(channels_of(Channel))} or none; by default awgn.")
    ] = None,
    snr: Annotated[list[float] | None, typer.Option(help="Es/N0 in dB; by default 12.")] = None,
    beam: Annotated[list[int] | None, typer.Option(help="Beam width; by default 1, which is greedy.")] = None,
    frames: Annotated[
        list[str] | None, typer.Option(help="all (the default), or short or long for that third of them.")
    ] = None,
    batch: Annotated[
        list[int] | None,
        typer.Option(min=1, max=MAX_BATCH, help="Frames in a call; by default 1, 8, 64, 1024 and, on a GPU, 8192."),
    ] = None,
    suite: Annotated[
        bool, typer.Option("--suite", help="Seven fixed cases in place of --channel, --snr, --beam and --frames.")
    ] = False,
    seconds: Annotated[float, typer.Option(help="How long to time each cell.")] = 1.0,
    json_file: Annotated[
        Path | None, typer.Option("--json", dir_okay=False, help="Also write the results here.")
    ] = None,
) -> None:
    """With no command, measure a link's latency, throughput, memory and parity, on each engine and beside peers.

    --engine, --precision, --peer, --channel, --snr, --beam, --frames and --batch may be repeated. A command's options
    follow it.
    """
    if command := context.invoked_subcommand:
        for option in context.command.params:
            if getattr(context.get_parameter_source(str(option.name)), "name", None) == "COMMANDLINE":
                raise InputError(f"{option.opts[0]} comes before {command}, where it has no effect. Put it after.")
        return
    _require("engine", engine, "auto", *ENGINE_NAMES)
    _require("precision", precision, *PRECISIONS)
    _require("peer", peer, *PEERS, "none")
    if peer and "none" in peer and set(peer) != {"none"}:
        raise InputError("--peer none cannot go with another --peer.")
    _require("choice of frames", frames, "all", "short", "long")
    if not 0 < seconds <= 3600:
        raise InputError("--seconds must be above 0 and at most 3600.")
    saved = OutputFile(json_file, "--json") if json_file else None
    cases = _cases(channel or ["awgn"], snr or [12.0], beam or [1], frames or ["all"])
    if suite and (channel or snr or beam or frames):
        raise InputError("--suite chooses the channels, SNRs, beams and frames by itself.")
    if snr and all(case.channel == "none" for case in cases):
        raise InputError("--snr has no effect with --channel none. Leave one of them out.")
    if peer and "eager" in peer and all(case.beam > 1 for case in cases):
        raise InputError("The eager peer has no beam search. Add --beam 1, or choose another --peer.")
    cases = SUITE if suite else cases
    for case in cases:
        case.make_channel(), Search(case.beam)
    opened, tokens = _workload(bundle, data)
    asked = [kind for kind in PRECISIONS if kind in (precision or [])]
    specs: list[Spec] = []
    for name in dict.fromkeys(engine or ENGINE_NAMES):
        kinds = asked or _every_precision(name, opened)
        specs += [Spec(name, kind) for kind in kinds] or [Spec(name)]
    from bench.speed.report import add_ratios, print_report
    from bench.speed.run import Options, run_benchmark

    sizes = batch or [1, 8, 64, 1024, *([8192] if best_device() == "cuda" else [])]
    peers = None if peer is None else [name for name in peer if name != "none"]
    options = Options(specs, bool(engine), peers, cases, sorted(set(sizes)), seconds, take_turns=suite)
    results = run_benchmark(opened.path, tokens, options)
    add_ratios(results)
    print_report(results)
    if saved:
        saved.write(json.dumps(results, indent=2).encode() + b"\n")
    parities = [(row["name"], row["parity"]) for case in results["cases"] for row in case["systems"]]
    if failed := {name for name, parity in parities if parity and not parity["passed"]}:
        raise ParityError(f"Parity with torch failed for {', '.join(sorted(failed))}.")
    measured = {row["precision"] for case in results["cases"] for row in case["systems"] if not row["peer"]}
    if missing := [kind for kind in asked if kind not in measured]:
        raise EngineUnavailableError(f"No engine could measure {' or '.join(missing)}, for the reasons above.")


def text(
    bundle: BundleOption = None,
    data: Annotated[Path, typer.Option(help="A text file.", show_default="200 sample sentences")] = SAMPLES,
    engine: AnyEngine = "auto",
    precision: EnginePrecision = None,
    count: Annotated[int, typer.Option(min=1, max=10_000_000, help="Texts to send, repeating the file's.")] = 100_000,
) -> None:
    """Time a link from strings to strings, beside eager PyTorch."""
    opened, _ = _workload(bundle, data)
    from bench.speed.text import time_texts

    time_texts(opened.path, Spec(engine, precision), [line for line in read_lines(data) if line.strip()], count)


def tune(bundle: BundleOption = None, data: DataOption = SAMPLES) -> None:
    """Check and time the fused engine's launch settings. It needs a GPU."""
    opened, frames = _workload(bundle, data)
    Link.load(opened.path, "fused")
    from bench.speed.tune import tune_settings

    tune_settings(opened.path, frames)


def plot(
    runs: Annotated[list[Path], typer.Argument(help="JSON files of runs with a peer, up to 64 MiB and a panel each.")],
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")],
) -> None:
    """Plot the speed-ups in files that --json wrote."""
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError("--out must name a .png, .pdf or .svg file.")
    saved = OutputFile(out, "plot")
    from bench.speed.plot import plot_speedups

    saved.write(plot_speedups(runs, out.suffix.lower().removeprefix(".")))
