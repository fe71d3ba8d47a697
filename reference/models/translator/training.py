"""Train a translator on parallel text."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from reference.bundle.checkpoint import Checkpoint, new_checkpoint
from reference.models.translator import corpus
from reference.models.translator.network import TranslatorNetwork
from reference.nn.losses import token_loss
from reference.training import ByLength, Run, Step, Task
from reference.training.sequences import TransformerSettings, trimmed, validate_tokens
from reference.training.settings import content_hash
from reference.training.splits import listed
from reference.training.tokenizer import train_tokenizer, vocabulary_size
from runtime.errors import InputError
from runtime.models.translator.config import Config
from runtime.text import framing
from runtime.text.corpus import encode_all
from runtime.text.tokenizer import Tokenizer, load_tokenizer
from runtime.text.tokens import PAD

_MOST_VALIDATION_PAIRS = 2000

Sides = tuple[np.ndarray, np.ndarray]


class Settings(TransformerSettings):
    data: Path | None = Field(default=None, description="A folder with train.de and train.en, or one such file.")
    source: str = Field(default="de", min_length=1, description="The ending of the source language's files.")
    target: str = Field(default="en", min_length=1, description="The ending of the target language's files.")
    smoothing: float = Field(default=0.1, ge=0, lt=1, description="Label smoothing.")
    tied: bool = Field(default=True, description="One matrix for both embeddings and the output layer.")

    def files(self) -> tuple[list[corpus.Pair], list[corpus.Pair]]:
        """The files to train on, and those beside them to validate on, which may be none."""
        if self.data is None:
            raise InputError("The translator needs --data: a folder with train.de and train.en, or one such file.")
        if not (training := corpus.find_pairs(self.data, self.source, self.target, corpus.TRAINING)):
            raise InputError(
                f"There is no pair of files such as train.{self.source} and train.{self.target} at {self.data}. "
                "Those named as test or validation data are not trained on. "
                "For other endings, set --source and --target."
            )
        found = corpus.find_pairs(training[0][0].parent, self.source, self.target, corpus.VALIDATION)
        return training, [pair for pair in found if pair not in training]

    def fingerprint(self) -> dict[str, Any]:
        files = [file for kind in self.files() for pair in kind for file in pair]
        return self.model_dump(mode="json") | {"data": content_hash(*files)}


PRESETS: dict[str, dict[str, Any]] = {
    "default": dict(
        steps=5000, batch=128, learning_rate=2e-3, warmup=0.08, decay=0.85, weight_decay=0.1, dropout=0.2,
        vocabulary=6000, max_tokens=64, encoder_layers=3, decoder_layers=3, width=192, heads=6, feed_forward=512,
    ),
    "classic": dict(
        steps=100_000, batch=32, optimizer="adam", learning_rate=1e-4, warmup=0, decay=0, weight_decay=0, clip=0,
        dropout=0.1, tokenizer="words", vocabulary=32_000, tied=False, max_tokens=128,
        encoder_layers=6, decoder_layers=6, width=512, heads=8, feed_forward=2048,
    ),
}  # fmt: skip


class Translation(Task):
    """The state that predicts the most validation tokens is kept, since that follows BLEU better than the loss."""

    mixed_precision = True

    def __init__(self, model: TranslatorNetwork, training: Sides, validation: Sides, settings: Settings) -> None:
        super().__init__()
        self.model = model
        self._training = training
        self._validation = validation
        self._smoothing = settings.smoothing
        longer = np.maximum(*((side != PAD).sum(1) for side in training))
        self._batches = ByLength(longer, settings.batch, settings.seed)

    def _hidden(self, sides: Sides, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        source, target = (trimmed(side[rows], self.model.output.weight.device) for side in sides)
        hidden = self.model.hidden(target[:, :-1], self.model.cross_attention(source), (source != PAD).sum(1))
        return hidden, target[:, 1:].flatten()

    def forward(self, step: Step) -> Tensor:
        return token_loss(self.model.output, *self._hidden(self._training, self._batches.rows(step)), self._smoothing)

    def validate(self) -> dict[str, float]:
        error, loss = validate_tokens(self.model.output, self._validation[1], partial(self._hidden, self._validation))
        return {"token_error": error, "validation_loss": loss}


def _framed(pairs: list[tuple[str, str]], tokenizer: Tokenizer, most: int) -> Sides:
    """The pairs that fit, as frames."""
    encoded = [encode_all(tokenizer, [pair[side] for pair in pairs]) for side in (0, 1)]
    fits = np.maximum(encoded[0][1], encoded[1][1]) <= most - 2
    source, target = (framing.split(ids[fits.repeat(counts)], counts[fits], most)[0] for ids, counts in encoded)
    return source, target


def _usable(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [pair for pair in pairs if all(any(map(str.isalnum, side)) for side in pair)]


def train(settings: Settings, run: Run) -> Checkpoint:
    files, validation_files = settings.files()
    read = corpus.read_pairs(files)
    pairs, held = _usable(read), _usable(corpus.read_pairs(validation_files))
    generator = np.random.default_rng(settings.seed)
    blank = len(read) - len(pairs)
    pool = held or pairs
    count = min(_MOST_VALIDATION_PAIRS, len(held) or -(-len(pairs) // 20))
    held = [pool[i] for i in generator.permutation(len(pool))[:count]]
    unseen = {source for source, _ in held}
    pairs = [pair for pair in pairs if pair[0] not in unseen]
    definition = train_tokenizer(
        [side for pair in pairs for side in pair], settings.vocabulary, settings.tokenizer == "words"
    )
    config = settings.sizes(Config, vocabulary=vocabulary_size(definition))
    training, validation = (_framed(own, load_tokenizer("bpe", definition), config.max_tokens) for own in (pairs, held))
    if validation_files:
        run.note(f"Read {listed([file for pair in validation_files for file in pair])} to validate on.")
    run.note(
        f"Read {len(read):,} pairs from {listed([file for pair in files for file in pair])}. Left out: {blank:,} with "
        f"no word on one side, {len(pairs) - len(training[0]):,} of over {config.max_tokens} tokens, and "
        f"{len(read) - blank - len(pairs):,} whose source is among the {len(held):,} validation pairs."
    )
    if not (len(training[0]) and len(validation[0])):
        raise InputError(
            f"{files[0][0]} has too few usable pairs. Training needs two different ones, with a word and at most "
            f"{config.max_tokens} tokens on each side."
        )
    model = TranslatorNetwork.within_limit(config, settings.dropout)
    run.fit("translator", Translation(model, training, validation, settings), settings.schedule())
    return new_checkpoint(model, "bpe", definition, f"trained, {settings.source} to {settings.target}")
