"""From a model to a checked bundle."""

import copy
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from export import checks
from export.graphs import to_onnx
from export.quantize import to_int8
from export.shortcuts import add_shortcuts
from export.sources import Source
from export.writer import draft_bundle
from reference.deepsc_stages import deepsc_stages
from reference.engine import DTYPES, TorchEngine
from reference.storage import weights_file
from runtime import golden as golden_check
from runtime.architecture import Precision
from runtime.bundle import GOLDEN, TOKENIZER, WEIGHTS, Manifest, graph_file
from runtime.engines.onnx import OnnxEngine
from runtime.errors import InputError
from runtime.staged import StagedChain

MAX_PARAMETERS = 400_000_000  # a graph is one file, of at most 2 GiB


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
    model, config = source.model, source.model.config
    if sum(parameter.numel() for parameter in model.parameters()) > MAX_PARAMETERS:
        raise InputError(f"The model is over the limit of {MAX_PARAMETERS:,} parameters.")
    precisions = list(dict.fromkeys(precisions or ["fp32"]))
    with draft_bundle(out) as draft:
        shortcuts = source.shortcuts
        if shortcuts is None or frames is not None:
            report("Looking for shortcuts to decoding. They change no weight and no result.")
            shortcuts = add_shortcuts(model, frames, fit_guess)
        stages = deepsc_stages(model)
        golden = checks.make_golden(model, TorchEngine(stages))
        calls = checks.record_calls(stages, config, golden)
        for precision in precisions:
            report(f"Exporting {len(stages)} graphs in {precision}.")
            dtype = DTYPES.get(precision, torch.float32)
            typed = copy.deepcopy(model).to(dtype)
            cast = checks.inner_types(calls, dtype)
            feeds = checks.calibration_inputs(model, stages) if precision == "int8" else {}
            graphs = {}
            for name, stage in deepsc_stages(typed, shortcuts.shortlist).items():
                graph = to_onnx(typed, stage, checks.example_inputs(calls, name, stage, cast))
                graphs[name] = (to_int8(graph, feeds[name]) if feeds else graph).SerializeToString()
                draft.write(graph_file(precision, name), graphs[name])
            engine = OnnxEngine(graphs, precision)
            error = checks.check_graphs(engine, calls, cast)
            golden_check.check(StagedChain(engine, config), golden)
            report(f"They match PyTorch: the largest error is {error:.1e} of a tensor's peak.")
        draft.write(WEIGHTS, weights_file(model))
        draft.write(TOKENIZER, source.definition.encode())
        draft.write(GOLDEN, safetensors.numpy.save(golden._asdict()))
        manifest = Manifest(
            architecture=config,
            shortcuts=shortcuts,
            tokenizer=source.tokenizer,
            graphs={precision: list(stages) for precision in precisions},
            provenance=source.provenance | {name: version(name) for name in ("torch", "onnxscript")},
        )
        draft.seal(manifest)
        if kept := draft.install():
            report(f"What {out} held before is now at {kept}.")
