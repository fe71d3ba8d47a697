"""Train DeepSC on a text corpus, through a differentiable channel."""

from reference.bundle.checkpoint import Checkpoint, new_checkpoint, read_checkpoint
from reference.models.deepsc.corpus import Vocabulary, read_corpus, sample_folder
from reference.models.deepsc.network import DeepSC
from reference.models.deepsc.settings import PRESETS, Settings
from reference.models.deepsc.task import Transmission
from reference.training import Run
from runtime.models.deepsc.config import Config

__all__ = ["PRESETS", "Settings", "prepare", "train"]


def prepare(settings: Settings, run: Run) -> tuple[Transmission, Vocabulary]:
    """The task, with a new model or the one to fine-tune. A draft head is left behind, as it would no longer fit."""
    start = read_checkpoint(settings.start, "deepsc") if settings.start else None
    config = start.model.config if start else settings.sizes(Config)
    known = Vocabulary(start.tokenizer, start.definition, config.vocabulary) if start and start.tokenizer else None
    path = settings.data or sample_folder()
    corpus = read_corpus(path, settings.tokenizer, settings.vocabulary, config.max_tokens, run.seed, known, run.note)
    model = DeepSC.within_limit(config.model_copy(update={"vocabulary": corpus.vocabulary.size}), settings.dropout)
    if start:
        start.model.guess = None
        model.load_state_dict(start.model.state_dict())
    return Transmission(model, corpus, settings), corpus.vocabulary


def train(settings: Settings, run: Run) -> Checkpoint:
    task, vocabulary = prepare(settings, run)
    companion = next(((critic, critic.schedule(settings.steps)) for critic in task.critics), None)
    run.fit("deepsc", task, settings.schedule(), companion)
    return new_checkpoint(
        task.model, vocabulary.kind, vocabulary.definition, "fine-tuned" if settings.start else "trained"
    )
