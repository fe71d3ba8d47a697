"""The paper's protocol: train on one channel, adapt to another from a few samples, and test every method there."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bench.models.autoencoder.baselines import fine_tuned, pilot_based
from bench.models.autoencoder.optimal import optimal_detector
from bench.models.autoencoder.published import QAM_SAMPLES, QAM_SNR_DB, Pair
from reference.models.autoencoder.adapting import Adapted, Adapter
from reference.models.autoencoder.densities import per_class_gaussians
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.settings import Settings
from reference.models.autoencoder.tasks import collect
from reference.models.autoencoder.training import FIRST_FIT, Training
from reference.training import Run
from runtime import console
from runtime.channels.constellations import qam
from runtime.channels.table import name_of, named_symbol_channel
from runtime.channels.unequalized import SymbolChannel
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.gaussians import likeliest
from runtime.models.autoencoder.samples import Samples

MANY_SAMPLES = 100  # a class; beyond it a size is among the slow measurements
_MOST_STACKED = 10


class Protocol(NamedTuple):
    """`slow_trials` is for retraining on mixtures and for many samples. `tuned_sizes` are those to fine-tune at."""

    settings: Settings
    sizes: list[int]
    tuned_sizes: list[int]
    trials: int | None
    slow_trials: int
    test_symbols: int
    tuning_epochs: int


class TrainedLink(NamedTuple):
    """A trained network, with the seconds of its first channel fit and of all the rest, if it was trained here."""

    network: AutoencoderNetwork
    channel: SymbolChannel | None = None
    seconds: tuple[float, float] | None = None


@dataclass
class Outcome:
    """Each list has a value for each trial. Sizes are samples a class, and size 0 holds what needs none."""

    title: str
    system: TrainedLink
    test_symbols: int = 0
    rates: dict[str, dict[int, list[float]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    affine: dict[int, list[Adapted]] = field(default_factory=lambda: defaultdict(list))
    chosen: dict[int, list[Adapted]] = field(default_factory=lambda: defaultdict(list))
    seconds: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    first_samples: dict[int, Samples] = field(default_factory=dict)


class _TimedRun(Run):
    first_fit_s = 0.0

    def fit(self, phase: str, *arguments: Any, **options: Any) -> dict[str, float]:
        began = time.perf_counter()
        metrics = super().fit(phase, *arguments, **options)
        if phase == FIRST_FIT:
            self.first_fit_s = time.perf_counter() - began
        return metrics


def train_link(settings: Settings, channel: SymbolChannel, start: AutoencoderNetwork | None = None) -> TrainedLink:
    """Training on `channel`, whose constellation is the first that is sent."""
    console.note(f"Training on {channel}.")
    run = _TimedRun(settings.seed)
    began = time.perf_counter()
    run.reseed("start")
    messages, dimension = channel.points.shape
    network = copy.deepcopy(start) or AutoencoderNetwork(Config(bits=messages.bit_length() - 1, dimension=dimension))
    network = Training(settings, run, network, channel.points, channel).train().requires_grad_(False)
    seconds = run.first_fit_s, time.perf_counter() - began - run.first_fit_s
    return TrainedLink(network, channel.moved(network.trained().points), seconds)


def source_channel(pair: Pair, points: np.ndarray, seed: int, trial: int = 0) -> SymbolChannel:
    varied = {key: value for key, value in pair.options.items() if key == "components"}
    return named_symbol_channel(pair.source, points, None, seed, draw=_seed(seed, "source", trial), **varied)


def target_channel(pair: Pair, points: np.ndarray, seed: int, trial: int) -> SymbolChannel:
    own = _seed(seed, "target", trial)
    return named_symbol_channel(pair.target, points, seed=own, draw=own, **pair.options)


def _seed(seed: int, purpose: str, trial: int) -> int:
    return int(np.random.SeedSequence([seed, trial, *purpose.encode()]).generate_state(1)[0])


def error_rate(decided: np.ndarray, test: Samples) -> float:
    return float((decided != test.messages).mean())


def plain_error_rate(network: AutoencoderNetwork, test: Samples, rescaled: bool = False) -> float:
    adapter = Adapter(network)
    return float(adapter.wrong(adapter.rescaled(test) if rescaled else Adaptation(), test).mean())


Trial = Callable[[int], tuple[Samples, Samples]]


def compare(outcome: Outcome, protocol: Protocol, trials: int, draw: Trial) -> None:
    """`draw` gives a trial's pool of samples to adapt with, and its test samples."""
    network, rates = outcome.system.network, outcome.rates
    adapter = Adapter(network)
    for trial in range(trials):
        console.note(f"{outcome.title}: trial {trial + 1} of {trials}.")
        pool, test = draw(trial)
        outcome.test_symbols = len(test)
        known = {"plain": plain_error_rate(network, test)}
        rates["plain"][0].append(known["plain"])
        rates["rescaled"][0].append(plain_error_rate(network, test, rescaled=True))
        for size in (size for size in protocol.sizes if size <= MANY_SAMPLES or trial < protocol.slow_trials):
            few = pool.first(size)
            began = time.perf_counter()
            affine = adapter.affine(few)
            outcome.seconds[size].append(time.perf_counter() - began)
            chosen = adapter.choose(few, affine=affine)
            outcome.affine[size].append(affine)
            outcome.chosen[size].append(chosen)
            outcome.first_samples.setdefault(size, few)
            rates["affine"][size].append(float(adapter.wrong(affine.adaptation, test).mean()))
            rates["auto"][size].append(known.get(chosen.choice) or float(adapter.wrong(chosen.adaptation, test).mean()))
            gaussians = per_class_gaussians(few, network.config.messages)
            rates["per-class"][size].append(error_rate(likeliest(gaussians, test.values), test))
            rates["pilot"][size].append(error_rate(pilot_based(adapter, few, test.values), test))
    drawn = [draw(trial) for trial in range(min(trials, _MOST_STACKED))] if protocol.tuned_sizes else []
    for size in protocol.tuned_sizes:
        console.note(f"{outcome.title}: fine-tuning with {size} samples a class.")
        for method in ("fine-tune", "fine-tune-last"):
            sets = [pool.first(size) for pool, _ in drawn]
            tuned = fine_tuned(network, sets, protocol.settings, method != "fine-tune", protocol.tuning_epochs)
            rates[method][size] = [plain_error_rate(one, test) for one, (_, test) in zip(tuned, drawn, strict=True)]


class Experiments:
    """Runs pairs. Those that share a source or a target share its training."""

    def __init__(self, protocol: Protocol, given: AutoencoderNetwork | None = None) -> None:
        self._protocol = protocol
        self._seed = protocol.settings.seed
        self._given = given
        self._systems: dict[str, TrainedLink] = {}

    def _trained(self, channel: SymbolChannel) -> TrainedLink:
        key = repr([name_of(channel), channel.snr_db, channel.iq_imbalance])
        if key not in self._systems:
            self._systems[key] = train_link(self._protocol.settings, channel)
        return self._systems[key]

    def _test(self, channel: SymbolChannel) -> Samples:
        """From frames that neither training nor adaptation reaches."""
        return collect(channel.moved(channel.points, 1 << 60), -(-self._protocol.test_symbols // len(channel.points)))

    def simulated(self, pair: Pair) -> Outcome:
        protocol, random = self._protocol, pair.target == "mixture"
        system = TrainedLink(self._given) if self._given else self._trained(source_channel(pair, qam(4), self._seed))
        outcome, points = Outcome(pair.title, system), system.network.trained().points
        trials = protocol.trials or (50 if random else 10)
        targets = [target_channel(pair, points, self._seed, trial) for trial in range(trials)]
        most = max(protocol.sizes + protocol.tuned_sizes)
        compare(outcome, protocol, trials, lambda i: (collect(targets[i].moved(points), most), self._test(targets[i])))
        for target in targets if random else targets[:1]:
            test = self._test(target)
            outcome.rates["optimal"][0].append(error_rate(optimal_detector(target)(test.values), test))
        for target in targets[: protocol.slow_trials] if random else targets:
            if random:
                retrained = train_link(protocol.settings.model_copy(update={"refit": True}), target, system.network)
            else:
                retrained = self._trained(targets[0].moved(qam(system.network.config.bits, points.shape[1])))
            test = self._test(target.moved(retrained.network.trained().points))
            outcome.rates["retrain"][0].append(plain_error_rate(retrained.network, test))
        return outcome

    def measured(self, samples: Samples, points: np.ndarray) -> Outcome:
        """With no given model, the source is AWGN under the constellation that was measured."""
        frozen = self._protocol.settings.model_copy(update={"freeze": "encoder"})
        system = (
            TrainedLink(self._given)
            if self._given
            else train_link(frozen, named_symbol_channel("awgn", points, None, self._seed))
        )
        outcome = Outcome("Measured channel", system)
        (pool, test) = samples.split(0.5)
        test = test.first(-(-self._protocol.test_symbols // len(points)))
        random = [np.random.default_rng([self._seed, trial]) for trial in range(self._protocol.trials or 20)]
        compare(outcome, self._protocol, len(random), lambda i: (pool.shuffled(copy.deepcopy(random[i])), test))
        return outcome

    def qam_optimal(self, name: str) -> list[float]:
        channels = [named_symbol_channel(name, qam(4), snr_db, self._seed) for snr_db in QAM_SNR_DB]
        tests = [self._test(channel) for channel in channels]
        return [error_rate(optimal_detector(c)(test.values), test) for c, test in zip(channels, tests, strict=True)]

    def qam_gaussian(self, pair: Pair) -> list[list[float]]:
        """For each of `QAM_SAMPLES`, and last for the optimal detector, each trial's error rate."""
        rows = []
        for trial in range(self._protocol.trials or 30):
            target = target_channel(pair, qam(4), self._seed, trial)
            source = collect(source_channel(pair, qam(4), self._seed, trial), QAM_SAMPLES[-1])
            pool = collect(target, QAM_SAMPLES[-1])
            test = self._test(target).first(QAM_SAMPLES[-1])
            fits = [per_class_gaussians(pool.first(size) if size else source, 16) for size in QAM_SAMPLES]
            decided = [*(likeliest(fit, test.values) for fit in fits), optimal_detector(target)(test.values)]
            rows.append([error_rate(messages, test) for messages in decided])
        return list(map(list, zip(*rows, strict=True)))
