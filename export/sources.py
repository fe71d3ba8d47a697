"""Where a model to export comes from: the package, or the public DeepSC code's files."""

import json
from pathlib import Path

from export.checkpoint import import_deepsc
from reference.storage import Source, new_source
from reference.writer import SHIPPED
from runtime.architecture import Shortcuts
from runtime.bundle import TOKENIZER
from runtime.errors import InputError

SHIPPED_FOLDER = Path(__file__).parent / "shipped" / "deepsc"
DEFAULT_HEADS = 8
_MARKS = {"<PAD>": 0, "<START>": 1, "<END>": 2, "<UNK>": 3}
_MAX_VOCABULARY_BYTES = 256 << 20


def shipped_source() -> Source:
    model = import_deepsc(SHIPPED_FOLDER / "weights.safetensors", DEFAULT_HEADS)
    source = new_source(model, "bpe", (SHIPPED_FOLDER / TOKENIZER).read_text("utf-8"), SHIPPED)
    # It was trained to guess from the channel decoder's output, and with little weight decay.
    return source._replace(shortcuts=Shortcuts())


def read_vocabulary(path: Path) -> dict[str, int]:
    """The words and ids of a `vocab.json`."""
    if path.stat().st_size > _MAX_VOCABULARY_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_VOCABULARY_BYTES >> 20} MiB.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    ids = content.get("token_to_idx", content) if isinstance(content, dict) else None
    if not isinstance(ids, dict) or not all(type(index) is int for index in ids.values()):
        raise InputError(f'{path} is not a vocabulary. It must hold {{"token_to_idx": {{"word": id, ...}}}}.')
    if any(ids.get(mark) != index for mark, index in _MARKS.items()):
        raise InputError(f"{path} must give ids 0 to 3 to {', '.join(_MARKS)}.")
    if sorted(ids.values()) != list(range(len(ids))):
        raise InputError(f"{path} must use each id from 0 to {len(ids) - 1} once.")
    return ids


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
