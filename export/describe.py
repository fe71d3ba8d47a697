"""A bundle's graphs as a Markdown page, for use without Python."""

import re
from collections.abc import Sequence
from itertools import groupby

from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, Precision
from runtime.bundle.manifest import graph_file
from runtime.engines.cuda.signature import TensorSpec, least_sizes, read_signature
from runtime.engines.graphs import CPU
from runtime.errors import InputError


def _rows(side: str, ports: dict[str, TensorSpec]) -> list[str]:
    """Numbered tensors of one shape share a row."""
    rows = []
    for (_, spec), group in groupby(ports, lambda name: (re.sub(r"_\d+$", "", name), ports[name])):
        first, *rest = group
        names = f"`{first}`" + (f" to `{rest[-1]}`" if rest else "")
        rows.append(f"| {side} | {names} | {spec.dtype} | {', '.join(map(str, spec.axes))} |")
    return rows


def describe_graphs(bundle: Bundle, precisions: Sequence[Precision]) -> str:
    """A page for each of the precisions, or else for the bundle's first."""
    chosen = precisions or list(bundle.manifest.graphs)[:1] or PRECISIONS[:1]
    return "\n\n".join(_page(bundle, precision) for precision in dict.fromkeys(chosen))


def _page(bundle: Bundle, precision: Precision) -> str:
    """Each stage's inputs and outputs, and a `trtexec` line for the first."""
    if precision not in bundle.manifest.graphs:
        raise InputError(f"The bundle has no {precision} graphs. Export it with --precision {precision} first.")
    lines = []
    graphs = {stage: graph for stage, graph in bundle.graphs(precision).items() if not stage.endswith(CPU)}
    for stage, graph in graphs.items():
        inputs, outputs = read_signature(graph)
        lines += [f"### `{graph_file(precision, stage)}`", "", "| | Name | Type | Shape |", "|---|---|---|---|"]
        lines += [*_rows("in", inputs), *_rows("out", outputs), ""]
    stage, graph = next(iter(graphs.items()))
    most = bundle.manifest.architecture.largest_sizes()[-1]
    least, largest = (
        ",".join(
            f"{name}:{'x'.join(map(str, spec.shape(sizes)))}" for name, spec in read_signature(graph).inputs.items()
        )
        for sizes in (least_sizes(most), most)
    )
    command = f"trtexec --onnx={graph_file(precision, stage)} --stronglyTyped --noTF32 --saveEngine={stage}.plan"
    shapes = f"  --minShapes={least} --optShapes={largest} --maxShapes={largest}"
    return "\n".join([*lines, "```sh", command + " \\", shapes, "```"])
