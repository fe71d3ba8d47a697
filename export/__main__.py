"""`python -m export`: write a bundle with checked ONNX graphs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from runtime import console
from runtime.architecture import PRECISIONS, DeepSCConfig, Precision
from runtime.bundle import Bundle, default_path, read_manifest
from runtime.corpus import read_frames
from runtime.errors import InputError
from runtime.models import MODELS
from runtime.tokenizer import load_tokenizer

PrecisionName = StrEnum("PrecisionName", PRECISIONS)  # type: ignore[misc]
ModelName = StrEnum("ModelName", MODELS)  # type: ignore[misc]

app = console.application()


@app.command()
def export(
    model: Annotated[ModelName, typer.Argument(help="The kind of model.")],
    bundle: Annotated[Path | None, typer.Option(help="A trained bundle, or one to export again.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="The public DeepSC code's .pth or .safetensors file, or a folder of them.")
    ] = None,
    vocab: Annotated[Path | None, typer.Option(help="The checkpoint's vocab.json.")] = None,
    heads: Annotated[
        int | None, typer.Option(help="The checkpoint's attention heads, by default 8. A wrong number gives nonsense.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where to write; by default --bundle, or else bundles/MODEL.")
    ] = None,
    precision: Annotated[
        list[PrecisionName] | None,
        typer.Option(help="By default fp32. May be repeated. int8 is for deepsc and translator on a CPU."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Typical text, or a .pkl, to fit deepsc's guess head to.")] = None,
    guess: Annotated[bool, typer.Option(help="Try a guess head, which speeds up small batches.")] = True,
    trt: Annotated[bool, typer.Option("--trt", help="Also build TensorRT plans (the trt or trt-rtx extra).")] = False,
    describe: Annotated[
        bool, typer.Option("--describe", help="Only print a bundle's graph inputs and outputs.")
    ] = False,
) -> None:
    """Export a model, check it against PyTorch, and print where the bundle is.

    With neither --bundle nor --checkpoint, deepsc is the shipped model, and any other is what training wrote to
    bundles/MODEL. Another model that is in the way is kept as NAME.old-N.
    """
    if bundle and checkpoint:
        raise InputError("Give either --bundle or --checkpoint, not both.")
    if bool(checkpoint) != bool(vocab) or (heads is not None and not checkpoint):
        raise InputError("--checkpoint needs --vocab, and --vocab and --heads need --checkpoint.")
    if model != DeepSCConfig.name():
        if checkpoint or data:
            raise InputError("--checkpoint and --data are for deepsc. Give the trained model as --bundle.")
        bundle = bundle or default_path(model)
    precisions = [cast(Precision, name.value) for name in precision or []]
    if trt and set(precisions) == {"int8"}:
        raise InputError("TensorRT plans are built in fp32 or fp16. int8 is for the CPU.")
    if describe:
        from export.describe import describe_graphs

        print(describe_graphs(Bundle(bundle or default_path(model), model=model.value), precisions))
        return
    # PyTorch takes seconds to import, which --help and the mistakes above need not wait for.
    from export import sources
    from export.build import export_bundle
    from export.checkpoint import find_checkpoint
    from export.plans import build_plans, require_builder
    from reference.storage import bundle_source

    if trt:
        require_builder()
    if checkpoint and vocab:
        file = find_checkpoint(checkpoint)
        source = sources.checkpoint_source(file, vocab, sources.DEFAULT_HEADS if heads is None else heads)
        console.note(f"Read {file}.")
        if heads is None:
            console.note(
                f"A checkpoint does not record its heads: assuming {sources.DEFAULT_HEADS}. Set --heads if not."
            )
    else:
        source = bundle_source(bundle, model.value) if bundle else sources.shipped_source()
    frames = (
        read_frames(data, source.model.config, load_tokenizer(source.tokenizer, source.definition)) if data else None
    )
    destination = out or bundle or default_path(model)
    if bundle and destination.resolve() == bundle.resolve():
        precisions += read_manifest(bundle).graphs  # exporting in place takes no graphs away
    export_bundle(source, destination, precisions, frames, guess, console.note)
    for folder in build_plans(Bundle(destination)) if trt else []:
        console.note(f"The TensorRT plans are in {folder}.")
    print(console.printable(str(destination)))


if __name__ == "__main__":
    console.run(app)
