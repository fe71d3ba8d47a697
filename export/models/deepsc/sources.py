"""Where a model to export comes from: the package, or the public DeepSC code's files."""

import json
from collections.abc import Callable
from pathlib import Path

from export.models.deepsc.heads import find_heads
from export.models.deepsc.importer import import_deepsc, with_heads
from reference.bundle.checkpoint import Checkpoint, new_checkpoint
from reference.bundle.writer import SHIPPED
from runtime.bundle.config import Shortcuts
from runtime.bundle.manifest import TOKENIZER
from runtime.errors import InputError
from runtime.text.corpus import read_vocabulary

SHIPPED_FOLDER = Path(__file__).parents[2] / "shipped" / "deepsc"
_SHIPPED_HEADS = 8


def shipped_checkpoint() -> Checkpoint:
    model = import_deepsc(SHIPPED_FOLDER / "weights.safetensors", _SHIPPED_HEADS)
    source = new_checkpoint(model, "bpe", (SHIPPED_FOLDER / TOKENIZER).read_text("utf-8"), SHIPPED)
    # It was trained to draft tokens from the channel decoder's output, and with little weight decay.
    return source._replace(shortcuts=Shortcuts())


def imported_checkpoint(
    checkpoint: Path,
    vocab: Path,
    heads: int | None = None,
    max_tokens: int | None = None,
    report: Callable[[str], None] = lambda message: None,
) -> Checkpoint:
    """The model in the public code's files. `heads` is needed only where the weights do not show them."""
    ids = read_vocabulary(vocab)
    model = import_deepsc(checkpoint, 1 if heads is None else heads, max_tokens, report)
    if len(ids) != model.config.vocabulary:
        raise InputError(
            f"The vocabulary {vocab} has {len(ids)} words, but {checkpoint} was trained with "
            f"{model.config.vocabulary}. Give the vocab.json of that training run."
        )
    model = with_heads(model, find_heads(model, heads, report))
    definition = json.dumps({"token_to_idx": ids})
    return new_checkpoint(model, "words", definition, f"checkpoint {checkpoint.name}")
