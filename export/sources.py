"""Where a model to export comes from: the package, or the public DeepSC code's files."""

import json
from pathlib import Path

from export.checkpoint import import_deepsc
from reference.storage import Source, new_source
from reference.writer import SHIPPED
from runtime.architecture import Shortcuts
from runtime.bundle import TOKENIZER
from runtime.corpus import read_vocabulary
from runtime.errors import InputError

SHIPPED_FOLDER = Path(__file__).parent / "shipped" / "deepsc"
DEFAULT_HEADS = 8


def shipped_source() -> Source:
    model = import_deepsc(SHIPPED_FOLDER / "weights.safetensors", DEFAULT_HEADS)
    source = new_source(model, "bpe", (SHIPPED_FOLDER / TOKENIZER).read_text("utf-8"), SHIPPED)
    # It was trained to guess from the channel decoder's output, and with little weight decay.
    return source._replace(shortcuts=Shortcuts())


def checkpoint_source(checkpoint: Path, vocab: Path, heads: int) -> Source:
    ids = read_vocabulary(vocab)
    model = import_deepsc(checkpoint, heads)
    if len(ids) != model.config.vocabulary:
        raise InputError(
            f"The vocabulary {vocab} has {len(ids)} words, but {checkpoint} was trained with "
            f"{model.config.vocabulary}. Give the vocab.json of that training run."
        )
    definition = json.dumps({"token_to_idx": dict(sorted(ids.items(), key=lambda item: item[1]))})
    return new_source(model, "words", definition, f"checkpoint {checkpoint.name}")
