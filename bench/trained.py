"""A model for a table to be measured on: trained, exported and opened."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.outputs import Outputs
from runtime import console
from runtime.bundle.config import Precision
from runtime.bundle.manifest import MANIFEST, read_manifest
from runtime.io.files import exists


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
