"""Symbol error rate against SNR, beside QAM."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from bench.engines import open_model
from bench.metrics.metric import Metric, ratio
from bench.metrics.tally import Tally
from bench.models.autoencoder.optimal import Detector, optimal_detector
from bench.sweep.grid import Cell, System
from bench.sweep.settings import Settings
from bench.sweep.study import Study
from runtime.arrays import from_pairs, to_numpy, to_pairs
from runtime.bundle import Bundle
from runtime.bundle.manifest import WEIGHTS
from runtime.channels import AnyChannel
from runtime.channels.constellations import energy, qam
from runtime.channels.table import channels_of, named_symbol_channel
from runtime.channels.unequalized import ScaledAWGN, SymbolChannel, levelled_deviation
from runtime.errors import InputError
from runtime.frames import Frames
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.model import Autoencoder
from runtime.process import available_cores

DEFAULT_MESSAGES = 1_000_000
_PART = 1 << 22
_SLAB = 1 << 15
_MOST_PARTS, _MOST_MESSAGES = 4096, 10**12


def _through_frames(channel: AnyChannel, points: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """A channel for frames expects symbols of unit energy, so they are scaled on the way in and out."""
    size = math.sqrt(energy(points) / symbols.shape[1])
    return to_numpy(channel(Frames(symbols / size, np.full(len(symbols), symbols.shape[1]))).symbols) * size


class AutoencoderStudy(Study):
    """Every message is sent equally often. The baselines know a named channel's law, but not its draws."""

    options = frozenset({"samples"})
    channel_names = (*channels_of(SymbolChannel, aliases=True), "none")
    baseline_labels = {"qam": "QAM, optimal detector", "optimal": "Same constellation, optimal detector"}
    default_baselines = ("qam",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._count = settings.samples or DEFAULT_MESSAGES
        if self._count * settings.repeats > _MOST_MESSAGES:
            raise InputError(f"A point takes at most {_MOST_MESSAGES:,} messages.")
        self._size = max(_PART // settings.repeats, -(-self._count // _MOST_PARTS))
        self.parts = -(-self._count // self._size)
        self.identity = {"messages": self._count}
        self._configs = []
        self._points = []
        self._energies = []
        for path in self.bundles:
            weights = (bundle := Bundle(path, graphs=False)).tensors(WEIGHTS)
            self._configs.append(bundle.config(Config))
            self._points.append(weights["points"].astype(np.float32))
            self._energies.append(float(weights["adapted_energy"]))
        self._own = [spec.name for spec in settings.channels if spec.kind is None]
        self.caption = self._caption()
        self._models: dict[System, Autoencoder] = {}

    def _caption(self) -> str:
        caption = f"{self._count * self.settings.repeats:,} messages a point, with 95% intervals."
        named = {
            spec.name: self._channel(Cell(System(0), spec.name, spec.kind, None, self.settings.snr_db[-1]))
            for spec in self.settings.channels
            if spec.kind is not None
        }
        if fading := [name for name, channel in named.items() if channel.spread or channel.scattered]:
            caption += (
                f" The receiver does not know the gain{self._where(fading)}; its mean input energy is held fixed."
            )
        if self._own and self.baselines:
            caption += f" Baselines take the nearest point{self._where(self._own)}"
            caption += ", and elsewhere detect optimally." if named else "."
        return caption + self._stage_remark()

    def baseline_label(self, name: str) -> str:
        """No detector is known to be optimal in a channel of the caller's own."""
        label = super().baseline_label(name)
        return label.removesuffix(", optimal detector") if self._own else label

    def metrics(self) -> Sequence[Metric]:
        return [Metric("ser", "Symbol error rate", ratio("errors", "symbols"), "share", scale="log", printed=True)]

    def load(self, system: System) -> tuple[str, str]:
        self._detector = lru_cache(64)(self._new_detector)
        if system.baseline:
            return "numpy", "fp32"
        model = open_model(
            Autoencoder, self.bundles[system.bundle], self.settings.engine, system.precision, self.threads
        )
        self._models[system] = model
        self.lanes = available_cores() if model.engine_spec.arrays == "numpy" else 1
        return model.engine, model.precision

    def _constellation(self, system: System) -> np.ndarray:
        config = self._configs[system.bundle]
        return qam(config.bits, config.dimension) if system.baseline == "qam" else self._points[system.bundle]

    def _channel(self, cell: Cell, first: int = 0) -> SymbolChannel:
        assert cell.kind is not None
        points = self._constellation(cell.system)
        name = "awgn" if cell.kind == "none" else cell.kind
        deviation = levelled_deviation(self._energies[cell.system.bundle], points.shape[1], cell.snr_db)
        return named_symbol_channel(
            name, points, cell.snr_db, self.settings.seed, noise_deviation=deviation, first_frame=first
        )

    def _new_detector(self, cell: Cell) -> Detector:
        unknown = ScaledAWGN(self._constellation(cell.system), 0, 0)
        return optimal_detector(unknown if cell.kind is None else self._channel(cell))

    def _errors(self, cell: Cell, repeat: int, start: int, count: int) -> int:
        points = self._constellation(cell.system)
        first = repeat * self._count + start
        channel = (
            partial(_through_frames, self.channel(cell, repeat, start), points)
            if cell.kind is None
            else self._channel(cell, first)
        )
        if not cell.system.baseline:
            return self._models[cell.system].count_errors(channel, count)
        detect, errors = self._detector(cell), 0
        for done in range(0, count, _SLAB):
            messages = (first + np.arange(done, min(done + _SLAB, count))) % len(points)
            errors += int((detect(to_pairs(channel(from_pairs(points)[messages]))) != messages).sum())
        return errors

    def measure(self, cell: Cell, part: int) -> Tally:
        start, repeats = part * self._size, self.settings.repeats
        count = min(self._size, self._count - start)
        errors = sum(self._errors(cell, repeat, start, count) for repeat in range(repeats))
        sent = count * repeats
        sums, products = np.array([errors, sent], float), np.array([[errors, errors], [errors, sent]], float)
        return Tally(sent, ["errors", "symbols"], sums, products, {}, [])


STUDY = AutoencoderStudy
