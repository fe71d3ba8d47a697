"""A model for a table to be measured on: trained, exported and opened."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from bench.outputs import Outputs
from runtime import console
from runtime.bundle import MANIFEST, read_manifest
from runtime.bundle.config import Precision
from runtime.io.files import exists
from runtime.models.base import Model

AnyEngine = Annotated[str, typer.Option(help="auto, fused, trt, onnx-cuda, onnx or torch.")]


def trained_bundle(model: str, out: Path, precisions: Sequence[Precision] = ("fp32",), **settings: Any) -> Path:
    """`out/bundle`. A run that was cut short goes on, and one that has finished is not repeated."""
    from export.build import export_bundle
    from reference import train
    from reference.bundle.checkpoint import read_checkpoint

    bundle = out / "bundle"
    train(model, bundle, resume=True, **{name: value for name, value in settings.items() if value is not None})
    if set(precisions) - set(read_manifest(bundle).graphs):
        export_bundle(read_checkpoint(bundle), bundle, precisions, report=console.note)
    return bundle


def model_outputs(model: str, out: Path, names: Sequence[str]) -> Outputs:
    """For the files of these names that `reproduce` writes beside `trained_bundle`."""
    bundle = out / "bundle"
    outputs = Outputs(out, f"reproduce {model}")
    outputs.claim(names, ours=exists(bundle / MANIFEST) and read_manifest(bundle).architecture.model == model)
    return outputs


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def open_model[Loaded: Model[Any]](
    kind: type[Loaded], bundle: Path, engine: str, precision: Precision | None = None
) -> Loaded:
    """`kind.load`, with `torch` among the engines."""
    if engine != "torch":
        return kind.load(bundle, engine, precision=precision)
    from reference import TorchEngine

    return kind.load(bundle, TorchEngine.load(bundle, precision or "fp32", best_device()))
