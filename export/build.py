"""From a model to a checked bundle."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from onnx import ModelProto

from export import checks
from export.cpu import cpu_graphs
from export.graphs import to_onnx
from export.quantize import to_int8
from reference.bundle.checkpoint import Checkpoint, save_bundle
from reference.bundle.writer import require_destination
from reference.engine import DTYPES
from reference.nn.network import Network
from runtime.bundle.config import PRECISIONS, Precision
from runtime.catalog import has_part, part
from runtime.engines.graphs import PRUNED, portable
from runtime.engines.onnx.engine import OnnxEngine, runs_cpu_graphs
from runtime.errors import InputError

Traces = dict[tuple[torch.dtype, str], ModelProto]


def checked_graphs(model: Network, precision: Precision, traces: Traces) -> tuple[dict[str, bytes], list[float]]:
    """Each stage's graph, and the error of each tensor that was compared with PyTorch's.

    int8 and fp32 share their `traces`.
    """
    expected = model.golden()
    dtype = DTYPES.get(precision, torch.float32)
    calls = checks.record_calls(model, expected)
    feeds = checks.calibration_inputs(model) if precision == "int8" else {}
    typed = model.typed(dtype)
    stages = typed.stages()
    cast = {name: dtype for stage in stages.values() for name in stage.inner}
    graphs = {}
    for name, stage in stages.items():
        if feeds and name + PRUNED in stages:
            continue  # only the CPU runs int8, and it takes the pruned graph
        if (dtype, name) not in traces:
            traces[dtype, name] = to_onnx(typed, stage, checks.example_inputs(calls, name, stage, cast))
        graph = traces[dtype, name]
        graphs[name] = (to_int8(graph, feeds[name.removesuffix(PRUNED)]) if feeds else graph).SerializeToString()
    every = graphs | cpu_graphs(graphs) if precision != "fp16" and runs_cpu_graphs() else graphs
    errors = []
    for variant in {tuple(x): x for x in (every, graphs, graphs if feeds else portable(graphs))}.values():
        engine = OnnxEngine(variant, precision)
        errors += checks.check_graphs(engine, calls, cast)
        model.check(engine, expected)
    return every, errors


def export_bundle(
    checkpoint: Checkpoint,
    out: Path,
    precisions: Sequence[Precision] = (),
    report: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the bundle of `checkpoint` to `out`, with graphs in each precision. `report` gets a line for each step."""
    model = checkpoint.model
    model.require_size()
    if refused := [precision for precision in precisions if precision not in model.precisions]:
        allowed = " or ".join(model.precisions)
        raise InputError(f"The {model.config.model} model is exported in {allowed}, not in {refused[0]}.")
    require_destination(out)
    if has_part("export", model.config.model, "shortcuts"):
        checkpoint = part("export", model.config.model, "shortcuts").with_shortcuts(checkpoint, report)
    graphs: dict[Precision, dict[str, bytes]] = {}
    traces: Traces = {}
    for precision in dict.fromkeys(precisions or PRECISIONS[:1]):
        report(f"Exporting graphs in {precision}.")
        graphs[precision], errors = checked_graphs(model, precision, traces)
        report(f"They match PyTorch: the largest error in {len(errors)} tensors is {max(errors):.1e} of its peak.")
    if kept := save_bundle(checkpoint, out, graphs):
        report(f"What {out} held before is now at {kept}.")
