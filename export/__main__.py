"""`python -m export`: write a bundle with checked ONNX graphs."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from runtime import console
from runtime.bundle import Bundle, default_path, read_manifest
from runtime.bundle.config import PRECISIONS, DeepSCConfig, Precision
from runtime.errors import InputError
from runtime.models import MODELS
from runtime.text.corpus import read_frames
from runtime.text.tokenizer import load_tokenizer

PrecisionName = StrEnum("PrecisionName", PRECISIONS)  # type: ignore[misc]
ModelName = StrEnum("ModelName", MODELS)  # type: ignore[misc]

app = console.application()


def _refuse(options: Mapping[str, object], reason: str) -> None:
    """Refuse any of the options that was given."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} would have no effect: {reason}. Leave it out.")


@app.command()
def export(
    model: Annotated[ModelName, typer.Argument(help="The kind of model.")],
    bundle: Annotated[Path | None, typer.Option(help="A trained bundle, or one to export again.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="The public DeepSC code's .pth or .safetensors file, or a folder of them.")
    ] = None,
    vocab: Annotated[Path | None, typer.Option(help="The checkpoint's vocab.json.")] = None,
    heads: Annotated[
        int | None, typer.Option(help="The checkpoint's attention heads. By default they are found from its weights.")
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=3, max=1024, help="The most tokens in the checkpoint's frames, with BOS and EOS; else 31."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where to write; by default --bundle, or else bundles/MODEL.")
    ] = None,
    precision: Annotated[
        list[PrecisionName] | None,
        typer.Option(help="By default fp32. May be repeated. int8 is for deepsc and translator on a CPU."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Typical text, or a .pkl, to fit deepsc's draft head to.")] = None,
    guess: Annotated[
        bool | None,
        typer.Option(help="Try a draft head, which speeds up small batches. By default a first export does."),
    ] = None,
    trt: Annotated[bool, typer.Option("--trt", help="Also build TensorRT plans (the trt or trt-rtx extra).")] = False,
    describe: Annotated[
        bool, typer.Option("--describe", help="Only print a bundle's graph inputs and outputs.")
    ] = False,
) -> None:
    """Export a model, check it against PyTorch, and print where the bundle is.

    With neither --bundle nor --checkpoint, deepsc is the shipped model, and any other is what training wrote to
    bundles/MODEL. Another model that is in the way is kept as NAME.old-N.
    """
    of_checkpoint = {"--vocab": vocab, "--heads": heads, "--max-tokens": max_tokens}
    of_deepsc = {"--checkpoint": checkpoint, "--data": data, "--guess" if guess else "--no-guess": guess}
    if describe:
        _refuse(of_checkpoint | of_deepsc | {"--out": out, "--trt": trt or None}, "--describe only reads --bundle")
    if model != DeepSCConfig.name():
        _refuse(of_checkpoint | of_deepsc, "it is for deepsc, and any other model is given as --bundle")
        bundle = bundle or default_path(model)
    if not checkpoint:
        _refuse(of_checkpoint, "it needs --checkpoint")
    elif bundle:
        raise InputError("Give either --bundle or --checkpoint, not both.")
    elif not vocab:
        raise InputError("--checkpoint needs --vocab.")
    precisions = [cast(Precision, name.value) for name in precision or []]
    if describe:
        from export.describe import describe_graphs

        print(describe_graphs(Bundle(bundle or default_path(model), model=model.value), precisions))
        return
    destination = out or bundle or default_path(model)
    if bundle and destination.resolve() == bundle.resolve():
        precisions += read_manifest(bundle, model.value).graphs  # exporting in place takes no graphs away
    if trt and set(precisions) == {"int8"}:
        raise InputError("TensorRT plans are built in fp32 or fp16, and int8 is for the CPU. Add --precision fp16.")
    # PyTorch takes seconds to import, which --help and the mistakes above need not wait for.
    from export.build import export_bundle
    from export.models.deepsc import sources
    from export.models.deepsc.statedict import find_checkpoint
    from export.plans import build_plans, require_builder
    from reference.bundle.checkpoint import read_checkpoint

    if trt:
        require_builder()
    if checkpoint and vocab:
        file = find_checkpoint(checkpoint)
        console.note(f"Reading {file}.")
        source = sources.imported_checkpoint(file, vocab, heads, max_tokens, console.note)
    else:
        source = read_checkpoint(bundle, model.value) if bundle else sources.shipped_checkpoint()
    if source.shortcuts and guess not in (None, bool(source.shortcuts.guess_width)):
        source = source._replace(shortcuts=None)  # so that they are looked for again
    frames = (
        read_frames(data, source.model.config, load_tokenizer(source.tokenizer, source.definition)) if data else None
    )
    export_bundle(source, destination, precisions, frames, guess is not False, console.note)
    for folder in build_plans(Bundle(destination)) if trt else []:
        console.note(f"The TensorRT plans are in {folder}.")
    print(console.printable(str(destination)))


if __name__ == "__main__":
    console.run(app)
