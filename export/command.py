"""What every model's `python -m export MODEL` has: its options, and the steps from a checkpoint to a bundle."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from runtime import console
from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, Precision
from runtime.bundle.manifest import default_path, read_manifest
from runtime.cli.program import refuse_beside
from runtime.errors import InputError

if TYPE_CHECKING:  # PyTorch takes seconds to import, which --help and a mistake need not wait for
    from reference.bundle.checkpoint import Checkpoint

PrecisionName = StrEnum("PrecisionName", PRECISIONS)  # type: ignore[misc]

TrainedBundle = Annotated[Path | None, typer.Option(help="A trained bundle, or one to export again.")]
Out = Annotated[Path | None, typer.Option(help="Where to write; by default --bundle, or else bundles/MODEL.")]
Precisions = Annotated[
    list[PrecisionName] | None,
    typer.Option(help="By default fp32. May be repeated. int8 is for a CPU, and not for every model."),
]
Trt = Annotated[bool, typer.Option("--trt", help="Also build TensorRT plans (the trt or trt-rtx extra).")]
Describe = Annotated[bool, typer.Option("--describe", help="Only print a bundle's graph inputs and outputs.")]


def command_for(model: str) -> Callable[..., None]:
    """The command of a model that has no options of its own."""

    def export(
        bundle: TrainedBundle = None,
        out: Out = None,
        precision: Precisions = None,
        trt: Trt = False,
        describe: Describe = False,
    ) -> None:
        """Export what training wrote, by default to bundles/MODEL."""
        export_model(model, bundle or default_path(model), out, precision, trt, describe)

    return export


def export_model(
    model: str,
    bundle: Path | None,
    out: Path | None,
    precision: list[PrecisionName] | None,
    trt: bool,
    describe: bool,
    prepare: "Callable[[], Checkpoint] | None" = None,
) -> None:
    """Carry out the shared options on the checkpoint that `prepare` gives, or else on the one in `bundle`."""
    precisions = [cast(Precision, name.value) for name in precision or []]
    if describe:
        refuse_beside("--describe", out=out, trt=trt or None)
        from export.describe import describe_graphs

        print(describe_graphs(Bundle(bundle or default_path(model), model=model), precisions))
        return
    destination = out or bundle or default_path(model)
    if bundle and destination.resolve() == bundle.resolve():
        precisions += read_manifest(bundle, model).graphs  # exporting in place takes no graphs away
    if trt and set(precisions) == {"int8"}:
        raise InputError("TensorRT plans are built in fp32 or fp16, and int8 is for the CPU. Add --precision fp16.")
    from export.build import export_bundle
    from export.plans import build_plans, require_builder
    from reference.bundle.checkpoint import read_checkpoint
    from reference.bundle.writer import require_destination

    if trt:
        require_builder()
    require_destination(destination)
    checkpoint = prepare() if prepare else read_checkpoint(bundle or destination, model)
    export_bundle(checkpoint, destination, precisions, console.note)
    for folder in build_plans(Bundle(destination)) if trt else []:
        console.note(f"The TensorRT plans are in {folder}.")
    print(console.printable(str(destination)))
