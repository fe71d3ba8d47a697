"""Learning a tokenizer from texts."""

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL_TOKENS = ["<PAD>", "<START>", "<END>"]
_MOST_TEXTS = 500_000  # more change a vocabulary little


def train_tokenizer(texts: Sequence[str], vocabulary: int, whole_words: bool = False) -> str:
    """The definition of a byte-level tokenizer of at most `vocabulary` tokens: byte pairs, or words and <UNK>."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="<UNK>") if whole_words else models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    options: dict[str, Any] = {"vocab_size": vocabulary, "min_frequency": 2, "show_progress": False}
    if whole_words:
        trainer: trainers.Trainer = trainers.WordLevelTrainer(special_tokens=[*SPECIAL_TOKENS, "<UNK>"], **options)
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, **options)
    tokenizer.train_from_iterator(texts[:: len(texts) // _MOST_TEXTS + 1], trainer)
    definition = json.loads(tokenizer.to_str())
    definition["added_tokens"] = definition["added_tokens"][: len(SPECIAL_TOKENS)]  # so that decoding shows <UNK>
    return json.dumps(definition, ensure_ascii=False)


def vocabulary_size(definition: str) -> int:
    return len(json.loads(definition)["model"]["vocab"])
