"""What a sweep asks of a model. `bench/models/<model>/sweep.py` defines a subclass and calls it `STUDY`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from bench.metrics.metric import Metric
from bench.metrics.tally import Tally
from bench.sweep.delivery import watched
from bench.sweep.grid import Cell, System
from bench.sweep.settings import Settings
from bench.sweep.turns import in_turn
from runtime.bundle.manifest import read_manifest
from runtime.catalog import parts
from runtime.channels import AWGN, AnyChannel, Channel
from runtime.channels.table import channels_of
from runtime.errors import InputError

Row = dict[str, Any]

FADING_CHANNELS = [name for name, kind in channels_of(Channel).items() if kind is not AWGN]

_ALWAYS_READ = {"bundles", "channels", "snr_db", "precisions", "baselines", "repeats", "seed", "engine"}
_REPEAT_STRIDE = 1 << 40  # frame numbers set aside for each repeat


class Study(ABC):
    """One model's measurements. The data is cut into parts, and each cell is measured on each part.

    `__init__` gets settings that have passed `check`. It reads the data, but loads no engine. The study is then
    pickled to wherever it runs, with `bundles` pointing at local copies. There `load` is called for each system,
    and after that `measure`, from several threads. A tally must depend on nothing but the cell and the part.

    Attributes:
        options: The fields of `Settings` that it reads, beyond those that all do. Others are refused.
        baseline_labels: The baselines' names, and what a legend calls them.
        parts: How many parts there are. One cell on one part should take seconds.
        identity: Facts about the data, as JSON values. A sweep resumes only if they are the same.
        contents: More such facts, which are compared only where a journal has them. Those of 0.3.0 have none.
        caption: Conditions that the reader of a result must know.
        lanes: How many calls of `measure` are worth running at once; known after `load`.
        threads: The cores for one engine call. With more, rounding would depend on the machine.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    channel_names: ClassVar[Sequence[str]] = (*channels_of(Channel), "none")
    baseline_labels: ClassVar[Mapping[str, str]] = {}
    default_baselines: ClassVar[Sequence[str]] = ()

    parts = 1
    identity: Mapping[str, Any] = {}
    contents: Mapping[str, str] = {}
    caption = ""
    snr_label = "Es/N0 (dB)"
    lanes = 1
    threads = 1

    def __init__(self, settings: Settings) -> None:
        self.settings, self.bundles = settings, list(settings.bundles)
        self.model = read_manifest(self.bundles[0]).architecture.model
        self.baselines = self.chosen_baselines(settings)
        self._channel_specs = {spec.name: spec for spec in settings.channels}

    @classmethod
    def chosen_baselines(cls, settings: Settings) -> list[str]:
        asked = cls.default_baselines if settings.baselines is None else settings.baselines
        return [name for name in asked if name != "none"]

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse whatever can be refused without opening a bundle."""
        if unread := [name for name in settings.changed() if name not in _ALWAYS_READ | cls.options]:
            raise InputError(f"A sweep of this model takes no {' and no '.join(unread)}.")
        named = [spec.kind for spec in settings.channels if spec.kind is not None]
        _require("channel", named, cls.channel_names)
        _require("baseline", cls.chosen_baselines(settings), [*cls.baseline_labels, "none"])

    @classmethod  # noqa: B027
    def check_models(cls, settings: Settings) -> None:
        """Refuse any other model that the settings name and that cannot be loaded. It may take seconds."""

    @classmethod
    def refuse_idle(cls, settings: Settings) -> None:
        """Refuse a setting that the others leave with no effect on any cell."""
        kinds = {spec.kind for spec in settings.channels}
        needs = {
            "snr_db": ("a channel other than none", kinds != {"none"} or settings.snr_db == (math.inf,)),
            "equalizer": ("the channel awgn, rayleigh or rician", bool(kinds & set(channels_of(Channel)))),
            "fading": ("the channel rayleigh or rician", bool(kinds & set(FADING_CHANNELS))),
            "length_penalty": ("a beam above 1", max(settings.beams) > 1),
        }
        for name, (need, met) in needs.items():
            if name in settings.changed() and not met:
                raise InputError(f"{name} has no effect without {need}. Add that, or leave {name} out.")

    @abstractmethod
    def metrics(self) -> Sequence[Metric]:
        """The columns of the results."""

    @abstractmethod
    def load(self, system: System) -> tuple[str, str]:
        """Get ready to measure `system`. Returns the name of its engine, and its precision."""

    @abstractmethod
    def measure(self, cell: Cell, part: int) -> Tally:
        """All repeats of `cell`, on one part of the data."""

    def replay(self, cell: Cell, part: int) -> None:
        """Make the calls of the channel that `measure` makes. A study may spare itself the rest."""
        self.measure(cell, part)

    def baseline_label(self, name: str) -> str:
        return self.baseline_labels[name]

    def remark(self, row: Row) -> str:
        """What a legend says of the curve that `row` is on, beyond its name."""
        return ""

    def named_channel(self, name: str, snr_db: float, first_frame: int) -> AnyChannel:
        """The channel for one of `channel_names`. `none` comes with an infinite SNR."""
        settings, kind = self.settings, channels_of(Channel)["awgn" if name == "none" else name]
        return kind(
            snr_db, settings.seed, equalizer=settings.equalizer, fading=settings.fading, first_frame=first_frame
        )

    def channel(self, cell: Cell, repeat: int, first_frame: int) -> AnyChannel:
        """The channel for the frames from `first_frame` on. All cells meet the same draws, scaled to their SNR."""
        spec = self._channel_specs[cell.channel]
        first_frame = repeat * _REPEAT_STRIDE + first_frame
        if spec.kind is not None:
            return self.named_channel(spec.kind, cell.snr_db, first_frame)
        channel = watched(spec.custom(cell.snr_db, self.settings.seed, first_frame))
        return channel if spec.seeded else in_turn(channel, last=repeat == self.settings.repeats - 1)

    def _where(self, names: Sequence[str]) -> str:
        """For a caption's claim that holds only in the channels with these names."""
        return "" if len(names) == len(self._channel_specs) else f" in {', '.join(names)}"

    def _stage_remark(self) -> str:
        stages = [spec.name for spec in self.settings.channels if spec.is_stage]
        return f" Es is the energy before the stage{self._where(stages)}." if stages else ""


def _require(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r} for this model. Choose from {', '.join(known)}.")


def require_extra(feature: str, package: str, extra: str) -> None:
    if not find_spec(package):
        raise InputError(f'{feature} needs the {extra} extra. Install it with: pip install ".[{extra}]"')


def find_study(bundles: Sequence[Path]) -> type[Study]:
    """The study of the model that all of `bundles` hold."""
    models = sorted({read_manifest(path).architecture.model for path in bundles})
    if len(models) > 1:
        raise InputError(f"A sweep takes bundles of one model, not of {' and '.join(models)}.")
    studies: dict[str, type[Study]] = {model: module.STUDY for model, module in parts("bench", "sweep")}
    if models[0] not in studies:
        raise InputError(f"The {models[0]} model has no sweep. These have one: {', '.join(studies)}.")
    return studies[models[0]]
