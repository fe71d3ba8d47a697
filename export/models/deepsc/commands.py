"""`python -m export deepsc`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from export.command import Describe, Out, Precisions, TrainedBundle, Trt, export_model
from runtime import console
from runtime.cli.program import refuse_beside
from runtime.errors import InputError
from runtime.text.corpus import read_frames
from runtime.text.tokenizer import load_tokenizer

if TYPE_CHECKING:
    from reference.bundle.checkpoint import Checkpoint


def export(
    bundle: TrainedBundle = None,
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
    out: Out = None,
    precision: Precisions = None,
    data: Annotated[Path | None, typer.Option(help="Typical text, or a .pkl, to fit the draft head to.")] = None,
    guess: Annotated[
        bool | None,
        typer.Option(help="Try a draft head, which speeds up small batches. By default a first export does."),
    ] = None,
    trt: Trt = False,
    describe: Describe = False,
) -> None:
    """Export the shipped model, a trained --bundle, or a --checkpoint of the public DeepSC code."""
    if describe:
        refuse_beside("--describe", checkpoint=checkpoint, data=data, guess=guess)
    if not checkpoint:
        for name, value in {"--vocab": vocab, "--heads": heads, "--max-tokens": max_tokens}.items():
            if value is not None:
                raise InputError(f"{name} has no effect without --checkpoint. Leave it out.")
    elif bundle:
        raise InputError("Give either --bundle or --checkpoint, not both.")
    elif not vocab:
        raise InputError("--checkpoint needs --vocab.")

    def prepare() -> "Checkpoint":
        from export.models.deepsc import sources
        from export.models.deepsc.shortcuts import with_shortcuts
        from export.models.deepsc.statedict import find_checkpoint
        from reference.bundle.checkpoint import read_checkpoint

        if checkpoint and vocab:
            file = find_checkpoint(checkpoint)
            console.note(f"Reading {file}.")
            found = sources.imported_checkpoint(file, vocab, heads, max_tokens, console.note)
        else:
            found = read_checkpoint(bundle, "deepsc") if bundle else sources.shipped_checkpoint()
        frames = None
        if data:
            frames = read_frames(data, found.model.config, load_tokenizer(found.tokenizer, found.definition))
        if data or (found.shortcuts and guess not in (None, bool(found.shortcuts.guess_width))):
            found = found._replace(shortcuts=None)  # so that they are looked for again
        return with_shortcuts(found, console.note, frames, fit_draft=guess is not False)

    export_model("deepsc", bundle, out, precision, trt, describe, prepare)
