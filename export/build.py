"""From a model to a checked bundle."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from export import checks
from export.graphs import to_onnx
from export.quantize import to_int8
from export.shortcuts import add_shortcuts
from reference.deepsc import DeepSC
from reference.deepsc_stages import deepsc_stages
from reference.engine import DTYPES
from reference.storage import Source, save_bundle
from reference.trials import make_golden
from reference.writer import require_destination
from runtime import golden
from runtime.architecture import PRECISIONS, Precision
from runtime.engines.base import PRUNED, portable
from runtime.engines.onnx import OnnxEngine
from runtime.errors import InputError
from runtime.staged import StagedChain

MAX_PARAMETERS = 400_000_000  # a graph is one file, of at most 2 GiB


def checked_graphs(model: DeepSC, shortlist: int, precision: Precision) -> tuple[dict[str, bytes], float]:
    """Each stage's graph, and their largest error against PyTorch."""
    stages, expected = deepsc_stages(model, shortlist), make_golden(model)
    calls = checks.record_calls(stages, model.config, expected)
    feeds = checks.calibration_inputs(model, stages) if precision == "int8" else {}
    typed = copy.deepcopy(model).to(DTYPES.get(precision, torch.float32))
    cast = checks.inner_types(calls, typed.dtype)
    graphs = {}
    for name, stage in deepsc_stages(typed, shortlist).items():
        if precision == "int8" and name + PRUNED in stages:
            continue  # only the CPU runs int8, and it takes the pruned graph
        graph = to_onnx(typed, stage, checks.example_inputs(calls, name, stage, cast))
        graphs[name] = (to_int8(graph, feeds[name.removesuffix(PRUNED)]) if feeds else graph).SerializeToString()
    errors = []
    for variant in (graphs, portable(graphs)) if shortlist and not feeds else (graphs,):
        engine = OnnxEngine(variant, precision)
        errors.append(checks.check_graphs(engine, calls, cast))
        golden.check(StagedChain(engine, model.config), expected, len(expected.tokens))
    return graphs, max(errors)


def export_bundle(
    source: Source,
    out: Path,
    precisions: Sequence[Precision] = (),
    frames: np.ndarray | None = None,
    fit_guess: bool = True,
    report: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the bundle of `source` to `out`, with graphs in each precision.

    Args:
        frames: Tokens of typical text to fit the shortcuts to.
        fit_guess: Whether to try a guess head.
        report: Gets a line for each step.
    """
    if sum(parameter.numel() for parameter in source.model.parameters()) > MAX_PARAMETERS:
        raise InputError(f"The model is over the limit of {MAX_PARAMETERS:,} parameters.")
    require_destination(out)
    shortcuts = source.shortcuts
    if shortcuts is None or frames is not None:
        report("Looking for shortcuts to decoding. They change no weight and no result.")
        shortcuts = add_shortcuts(source.model, frames, effort=float(fit_guess))
    graphs: dict[Precision, dict[str, bytes]] = {}
    for precision in dict.fromkeys(precisions or PRECISIONS[:1]):
        report(f"Exporting graphs in {precision}.")
        graphs[precision], error = checked_graphs(source.model, shortcuts.shortlist, precision)
        report(f"They match PyTorch: the largest error is {error:.1e} of a tensor's peak.")
    if kept := save_bundle(source._replace(shortcuts=shortcuts), out, graphs):
        report(f"What {out} held before is now at {kept}.")
