"""DeepSC's sweep: its settings, its data and its columns."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import zip_longest

import numpy as np

from bench.metrics.metric import Metric
from bench.metrics.tally import Tally
from bench.models.deepsc import protocol
from bench.models.deepsc.corpus import Corpus, read_corpora, require_text
from bench.models.deepsc.evaluator import Evaluator
from bench.models.deepsc.huffman import Huffman
from bench.models.deepsc.metrics import text_metrics
from bench.models.deepsc.similarity import Embedder, model_name
from bench.sweep.grid import Cell, System
from bench.sweep.settings import Settings
from bench.sweep.study import FADING_CHANNELS, Row, Study, require_extra
from bench.workload import SAMPLES
from runtime.bundle import Bundle
from runtime.bundle.manifest import digest
from runtime.channels import AnyChannel
from runtime.errors import InputError
from runtime.models.deepsc.config import Config
from runtime.process import available_cores
from runtime.text.corpus import read_frames

PART_FRAMES = 2048
MAX_CODED_BITS = 3840  # the most that 5G's base graph 2 holds
_MOST_PUBLIC_FRAMES = 1024  # in one batch, which cannot be divided


def _bounds(corpora: Sequence[Corpus], repeats: int, multiple: int) -> list[int]:
    """Where to cut the texts into parts of about equal work, at multiples of `multiple`."""
    frames = np.max([corpus.starts for corpus in corpora], axis=0)
    count = math.ceil(frames[-1] / (PART_FRAMES if repeats <= 8 else PART_FRAMES // 4))
    cuts = np.searchsorted(frames, np.arange(count) * frames[-1] / count, "right") - 1
    return sorted({*(cuts // multiple * multiple).tolist(), len(frames) - 1})


class DeepSCStudy(Study):
    options = frozenset(
        {"data", "samples", "beams", "length_penalty", "bits", "equalizer", "fading"}
        | {"similarity", "huffman_data", "protocol"}
    )
    baseline_labels = {"ldpc": "Huffman + 5G LDPC", "turbo": "Huffman + Turbo"}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._public = settings.protocol == "public"
        bundles = [Bundle(path, graphs=False) for path in self.bundles]
        data = settings.data or SAMPLES
        self._corpora = read_corpora(data, bundles, settings.samples)
        self._bounds = _bounds(self._corpora, settings.repeats, protocol.BATCH if self._public else 1)
        self._huffmans = list(map(self._huffman, bundles, self._corpora)) if self.baselines else []
        for starts in (corpus.starts for corpus in self._corpora if self._public):
            if np.diff(starts[:: protocol.BATCH], append=starts[-1]).max() > _MOST_PUBLIC_FRAMES:
                raise InputError(f"--protocol public is for sentences, and {data} has much longer lines. Split them.")
        content = hashlib.sha256()
        for array in (array for corpus in self._corpora for array in (corpus.tokens, corpus.starts)):
            content.update(array.data)
        self.parts = len(self._bounds) - 1
        self.identity = {
            "sentences": self._bounds[-1],
            "data": content.hexdigest()[:16],
            "huffman": [hashlib.sha256(huffman.lengths.data).hexdigest()[:16] for huffman in self._huffmans],
        }
        self._embedder = Embedder(settings.similarity) if settings.similarity else None
        self.contents = {"words": digest([corpus.words for corpus in self._corpora])[:16]}
        if self._embedder:
            self.contents |= {"similarity model": self._embedder.fingerprint()}
        self.caption = self._caption()
        if self._public:
            self.snr_label = "SNR as the public code labels it (dB)"
        self._evaluators: list[Evaluator] = []

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        baselines = cls.chosen_baselines(settings)
        if settings.protocol == "public":
            fixed = {"beams", "bits", "equalizer", "fading", "length_penalty"}
            asked = [name for name in settings.changed() if name in fixed] + ["baselines"] * bool(baselines)
            asked += ["channel of your own" for spec in settings.channels if spec.function][:1]
            if asked:
                raise InputError(f"--protocol public does as the public code does, and takes no {' or '.join(asked)}.")
        if settings.huffman_data and not baselines:
            raise InputError("--huffman-data is for the baselines. Add --baseline ldpc or --baseline turbo.")
        if baselines:
            require_extra("--baseline", "sionna", "sionna")
        if settings.similarity:
            require_extra("--similarity", "transformers", "similarity")
        for path in filter(None, (settings.data, settings.huffman_data)):
            require_text(path)

    @classmethod
    def check_models(cls, settings: Settings) -> None:
        if settings.similarity:
            Embedder(settings.similarity)

    def _huffman(self, bundle: Bundle, corpus: Corpus) -> Huffman:
        config, source = bundle.config(Config), self.settings.huffman_data
        counted = read_frames(source, config, bundle.tokenizer()) if source else corpus.tokens
        huffman = Huffman(counted, max(config.vocabulary, int(corpus.tokens.max()) + 1))
        if int(huffman.lengths.astype(np.uint8)[corpus.tokens].sum(1).max()) > MAX_CODED_BITS:
            raise InputError(f"A frame of {bundle.path.name} is over the baselines' limit of {MAX_CODED_BITS:,} bits.")
        return huffman

    def _caption(self) -> str:
        counts = sorted({corpus.scored for corpus in self._corpora})
        sentences = " or ".join(f"{count:,}" for count in counts) + " sentence" + "s" * (counts != [1])
        repeats = f", {self.settings.repeats} draws each" if self.settings.repeats > 1 else ""
        common = f"{sentences}{repeats}{', 95% intervals' * (counts != [1])}."
        if self._public:
            return f"Public code's protocol: the SNR is not Es/N0 and flatters by 3 dB or more. {common}"
        fitted = " The Huffman code is fitted on them." if self.baselines and not self.settings.huffman_data else ""
        return f"{common}{fitted} The receiver knows {self._known()}.{self._stage_remark()}"

    def _known(self) -> str:
        """Whether a channel of the caller's own undoes its gain is not known here."""
        named = [spec for spec in self.settings.channels if spec.kind is not None]
        if not named:
            return "each frame's length"
        by_symbol = self.settings.fading == "symbol" and any(spec.kind in FADING_CHANNELS for spec in named)
        gain = "each symbol's gain" if by_symbol else "gain"
        if where := self._where([spec.name for spec in named]):
            return f"each frame's length, and{where} also {gain if by_symbol else 'its gain'}"
        return f"each frame's length and {gain}"

    def metrics(self) -> Sequence[Metric]:
        similarity = self.settings.similarity
        return text_metrics(similarity and model_name(similarity), self._public)

    def remark(self, row: Row) -> str:
        return f"{row['symbols_per_word']:.1f} symbols/word"

    def load(self, system: System) -> tuple[str, str]:
        if not self._evaluators:
            self._evaluators = [
                Evaluator(self.settings, path, corpus, self._bounds, huffman, self._embedder)
                for path, corpus, huffman in zip_longest(self.bundles, self._corpora, self._huffmans)
            ]
        if system.baseline:
            import_module("bench.models.deepsc.baseline")
            return "sionna", "fp32"
        link = self._evaluators[system.bundle].open(system, self.threads)
        # Beside a GPU, one thread scores while the other waits. PyTorch on a CPU takes all cores by itself.
        self.lanes = available_cores() if link.engine_spec.arrays == "numpy" else 2 if link.device == "cuda" else 1
        return link.engine, link.precision

    def named_channel(self, name: str, snr_db: float, first_frame: int) -> AnyChannel:
        return super().named_channel(name, protocol.unit_snr_db(name, snr_db) if self._public else snr_db, first_frame)

    def measure(self, cell: Cell, part: int) -> Tally:
        return self._evaluators[cell.system.bundle].measure(cell, part, partial(self.channel, cell))

    def replay(self, cell: Cell, part: int) -> None:
        self._evaluators[cell.system.bundle].replay(cell, part, partial(self.channel, cell))


STUDY = DeepSCStudy
