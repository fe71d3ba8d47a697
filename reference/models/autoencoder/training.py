"""Train a constellation and its decoder through a learned model of a simulated or measured channel."""

import copy
import math
from itertools import count

import numpy as np
import torch
from torch import Tensor

from reference.bundle.checkpoint import Checkpoint, load_model, new_checkpoint
from reference.models.autoencoder.layers import MDN
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.settings import PRESETS, Settings
from reference.models.autoencoder.tasks import ChannelFit, LinkFit, collect
from reference.training import Run, Schedule
from runtime.arrays import to_numpy
from runtime.bundle import Bundle
from runtime.channels.constellations import energy, qam
from runtime.channels.table import channels_of, named_symbol_channel
from runtime.channels.unequalized import RandomMixture, SymbolChannel
from runtime.errors import InputError
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.measured import Measurement
from runtime.models.autoencoder.samples import Samples

__all__ = ["PRESETS", "Settings", "train"]

FIRST_FIT = "channel-0"
ADAM_EPSILON = 1e-7
FINAL_TEMPERATURE = 0.05
_STAGES, _LAST_STAGE_ROUNDS = 10, 5
_LEAST_PAIRS_A_CLASS = 100
_FRAMES_A_FIT = 1 << 32
_SIZES = ("bits", "dimension", "components", "hidden")


def annealing(config: Config, rounds: int, anneal: bool) -> list[tuple[float, int]]:
    """The stages of training: each one's temperature and rounds."""
    if config.type != "symbol_estimation_map":
        return [(1.0, rounds)]
    if not anneal:
        return [(FINAL_TEMPERATURE, rounds)]
    earlier = min(rounds, _STAGES) - 1
    each = -(-rounds // _STAGES)
    stages = [(FINAL_TEMPERATURE ** (stage / earlier), each) for stage in range(earlier)]
    return [*stages, (FINAL_TEMPERATURE, max(each, _LAST_STAGE_ROUNDS))]


def falling(steps: int, rate: float, final_rate: float) -> Schedule:
    """Adam, at a rate that falls by a constant factor."""
    return Schedule(
        steps, rate, "adam", decay=1.0, final_rate=final_rate, geometric=True, epsilon=ADAM_EPSILON, validations=1
    )


def _pairs_a_class(settings: Settings, messages: int) -> int:
    """The default grows with a large constellation. A number that was asked for does not."""
    least = 1 if "pairs" in settings.model_fields_set else _LEAST_PAIRS_A_CLASS
    return max(least, settings.pairs // messages)


def _refits(settings: Settings, mixture: bool) -> bool:
    """Whether the model of a simulated channel is fitted again in each round."""
    wanted = not mixture if settings.refit is None else settings.refit
    return wanted and settings.freeze != "encoder"


class Training:
    """One training of `network`, which first sends `points`. Without a `channel`, `measured` holds all its samples."""

    def __init__(
        self,
        settings: Settings,
        run: Run,
        network: AutoencoderNetwork,
        points: np.ndarray,
        channel: SymbolChannel | None,
        measured: Samples | None = None,
    ) -> None:
        self._settings = settings
        self._run = run
        self._network = network
        self._channel = channel
        self._first_points, self._measured = torch.from_numpy(points), measured
        self._warm = bool(network.points.any())
        self._fixed = network.points.clone() if self._warm else self._first_points
        self._moving = settings.freeze != "encoder"
        self._refits = channel is not None and _refits(settings, isinstance(channel, RandomMixture))
        self._rounds = min(settings.rounds, settings.steps)
        self._round_steps = settings.steps // self._rounds
        self._fits = count()

    def _points(self) -> Tensor:
        return self._network.encoder()[0].detach() if self._moving else self._fixed

    def _fit_channel(self, points: Tensor, steps: int) -> None:
        """Starts from the current weights or from fresh ones, whichever explain the new samples better."""
        settings = self._settings
        mdn = self._network.mdn
        number = next(self._fits)
        if self._channel:
            channel = self._channel.moved(to_numpy(points), (number + 1) * _FRAMES_A_FIT)
            samples = collect(channel, _pairs_a_class(settings, len(points)))
        else:
            assert self._measured is not None
            samples = self._measured
        fresh = MDN(self._network.config).to(self._run.device)
        fresh.unit.fill_(8.0 ** round(math.log(samples.energy(), 64)))
        task = ChannelFit(mdn, points, samples, settings.channel_batch, settings.balance).to(self._run.device)
        if not (number or self._warm) or task.loss_of(fresh) < task.loss_of(mdn):
            mdn.load_state_dict(fresh.state_dict())
        self._run.fit(f"channel-{number}", task, falling(steps, settings.channel_rate, settings.channel_final_rate))

    def _link(self, temperature: float, moving: bool) -> LinkFit:
        settings, network = self._settings, self._network
        network.encoder.requires_grad_()
        network.decoder.requires_grad_(settings.freeze != "decoder")
        true = settings.validate_on == "channel" and (self._refits or not self._moving)
        return LinkFit(
            network.config, network.encoder if moving else self._points(), network.mdn, network.decoder,
            settings.batch, temperature, settings.centring, self._channel if true else None,
        )  # fmt: skip

    def train(self) -> AutoencoderNetwork:
        settings = self._settings
        network = self._network.to(self._run.device)
        run = self._run
        long_steps = -(-settings.steps // 3)
        refit_steps = settings.refit_steps or self._round_steps
        self._fit_channel(self._first_points, settings.channel_steps or long_steps)
        each_round = Schedule(self._round_steps, 0, settings.optimizer, epsilon=ADAM_EPSILON, validations=1)
        stages = annealing(network.config, self._rounds, settings.anneal)
        rates = enumerate(np.geomspace(settings.learning_rate, settings.final_rate, sum(n for _, n in stages)))
        for temperature, rounds in stages:
            lowest, best = math.inf, {}
            for _ in range(rounds):
                number, rate = next(rates)
                if number and self._refits:
                    self._fit_channel(self._points(), refit_steps)
                schedule = each_round._replace(learning_rate=float(rate))
                loss = run.fit(f"link-{number + 1}", self._link(temperature, self._moving), schedule)["validation_loss"]
                if loss < lowest:
                    lowest, best = loss, copy.deepcopy(network.state_dict())
            network.load_state_dict(best)
        if settings.polish and self._refits:
            self._fit_channel(self._points(), 2 * refit_steps)
        if settings.polish and settings.freeze != "decoder":
            highest = min(settings.learning_rate, 1e-2)
            run.fit("decoder", self._link(stages[-1][0], False), falling(long_steps, highest, highest / 100))
        return network.settle(self._points())


def _network(settings: Settings) -> AutoencoderNetwork:
    given = settings.model_dump(include=set(Config.model_fields), exclude_unset=settings.start is not None)
    if not settings.start:
        return AutoencoderNetwork(Config(**given))
    start = load_model(Bundle(settings.start, graphs=False, model="autoencoder"))
    old = start.config.model_dump()
    if changed := [name for name in _SIZES if given.get(name, old[name]) != old[name]]:
        raise InputError(f"{settings.start} has {changed[0]} {old[changed[0]]}, not {given[changed[0]]}.")
    network = AutoencoderNetwork(Config(**old | given))
    network.load_state_dict(start.state_dict(), strict=False)
    return network


def _refuse_idle_settings(settings: Settings, config: Config) -> None:
    """Refuse a setting that the others leave with nothing to do. A preset's value is no request of the user's."""
    mixture = channels_of(SymbolChannel, aliases=True).get(settings.channel.lower()) is RandomMixture
    frozen = settings.freeze == "encoder"
    refits = not settings.data and _refits(settings, mixture)
    idle = {
        "draw": (not mixture, "without --channel mixture"),
        "refit": (frozen and settings.refit, "with --freeze encoder"),
        "refit_steps": (not refits, "where the channel model is fitted only once"),
        "centring": (frozen, "with --freeze encoder"),
        "anneal": (config.type != "symbol_estimation_map", "without --type symbol_estimation_map"),
        "scale_inputs": (config.estimates_symbols, f"on the type {config.type}"),
        "rounds": (settings.rounds > settings.steps, "above --steps"),
        "final_rate": (settings.rounds == 1 and config.type != "symbol_estimation_map", "with one round"),
    }
    for name, (without_effect, when) in idle.items():
        usual = [Settings.model_fields[name].default, *(preset[name] for preset in PRESETS.values() if name in preset)]
        if without_effect and getattr(settings, name) not in usual:
            raise InputError(f"The setting {name.replace('_', '-')} has no effect {when}. Leave it out.")
    asked_for_channel = "validate_on" in settings.model_fields_set and settings.validate_on == "channel"
    if asked_for_channel and (settings.data or not (refits or frozen)):
        raise InputError("--validate-on channel needs a simulated channel, and --refit or --freeze encoder.")


def _measured(settings: Settings, network: AutoencoderNetwork, run: Run) -> tuple[np.ndarray, Samples]:
    assert settings.data is not None
    points, samples, factor = Measurement(settings.data, network.config).for_training()
    if factor != 1:
        run.note(f"The sent and the received symbols are multiplied by {factor:.4g}, for messages of unit energy.")
    deviation = math.sqrt(energy(samples.values - points[samples.messages]) / points.shape[1])
    samples = samples.shuffled(np.random.default_rng(settings.seed))
    if "pairs" in settings.model_fields_set:
        samples = samples.first(_pairs_a_class(settings, len(points)))
    run.note(f"{len(samples):,} measured samples, with a noise deviation of {deviation:.4g}.")
    network.noise_deviation.fill_(min(max(deviation, 1e-6), 1e6))
    return points, samples


def train(settings: Settings, run: Run) -> Checkpoint:
    network = _network(settings)
    if not run.resumed:  # a run that is under way must be given the settings that it began with
        _refuse_idle_settings(settings, network.config)
    if settings.data:
        points, samples = _measured(settings, network, run)
        training, origin = Training(settings, run, network, points, None, samples), "measured data"
    else:
        config = network.config
        points = to_numpy(network.points).copy() if settings.start else qam(config.bits, config.dimension)
        channel = named_symbol_channel(
            settings.channel, points, settings.snr, settings.seed, noise_deviation=float(network.noise_deviation),
            draw=settings.draw, iq_imbalance=settings.iq_imbalance, iq_phase_deg=settings.iq_phase,
        )  # fmt: skip
        training = Training(settings, run, network, points, channel)
        origin = repr(channel)
    return new_checkpoint(training.train(), None, "", f"trained on {origin}")
