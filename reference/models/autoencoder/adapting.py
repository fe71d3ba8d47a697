"""Few-shot adaptation: the paper's affine method, and the choice among receivers that is the default."""

import math
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import NamedTuple, get_args

import numpy as np
import torch

from reference.bundle.checkpoint import load_model
from reference.models.autoencoder import densities
from reference.models.autoencoder.affine import KL_WEIGHTS, fit_affine
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.settings import Method
from runtime.arrays import Array, to_numpy
from runtime.bundle import Bundle
from runtime.channels.messages import as_values, checked_messages, checked_symbols
from runtime.errors import InputError
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.gaussians import Affine, Mixture, log_softmax, terms
from runtime.models.autoencoder.samples import Samples, require_every_class

METHODS: tuple[Method, ...] = get_args(Method)

# A receiver displaces a simpler one if it makes this many standard deviations fewer errors on held-out samples.
_EVIDENCE = 1.75
_SIMULATED_MESSAGES = (1 << 13, 1 << 17)
_ENOUGH_ERRORS = 32
# Each step of the affine fit scores every sample under every Gaussian. `auto` gives it only as many as take seconds.
_AUTO_SCORES = 1 << 17
_MOST_SCORES = 1 << 26


class Adapted(NamedTuple):
    """
    Attributes:
        choice: `plain`, `rescaled`, `gaussian` or `affine`.
        kl_weight: The lambda of `adaptation.parameters`, which are kept whichever receiver is chosen.
        score: What that lambda was chosen by.
        errors: For each receiver that was weighed, its error rate on samples that it was not fitted to.
    """

    adaptation: Adaptation
    choice: str
    kl_weight: float | None = None
    score: float | None = None
    errors: dict[str, float] = {}


def transformed_likelihood(source: Mixture, affine: Affine, samples: Samples) -> float:
    """-mean log p(g(x) | message) under the source, where g knows the message."""
    adapted, own = source.adapted(affine), samples.messages

    def scores(mixture: Mixture, values: np.ndarray) -> np.ndarray:
        return np.einsum("nkt,nt->nk", mixture.table()[own], terms(values))

    values = samples.values.astype(np.float64)
    moved = (values[:, None] - adapted.means[own]) / np.abs(affine.widths) + source.means[own]
    values = np.einsum("nk,nkd->nd", np.exp(log_softmax(scores(adapted, values))), moved)
    return -float(np.logaddexp.reduce(scores(source, values), 1).mean())


class Adapter:
    """Fits receivers for one trained network."""

    def __init__(self, network: AutoencoderNetwork, generative: bool = False, hard: bool = False) -> None:
        self._network = network
        self._generative = generative
        self._hard = hard
        self.trained = network.trained()
        config = network.config
        self._scaled = config.estimates_symbols or config.scale_inputs
        self._affine_per_class = _AUTO_SCORES // (config.messages**2 * config.components)  # in `auto`
        if hard and config.type != "standard":
            raise InputError(f"Only the standard type has a hard input transformation, and this is {config.type}.")

    def decide(self, adaptation: Adaptation, values: np.ndarray) -> np.ndarray:
        parts = self._network.scores(values, self.trained.call(adaptation))
        return np.concatenate([scores.argmax(1) for scores in parts])

    def _cross_entropy(self, adaptation: Adaptation, samples: Samples) -> float:
        scores = np.concatenate(list(self._network.scores(samples.values, self.trained.call(adaptation))))
        return -float(log_softmax(scores)[np.arange(len(samples)), samples.messages].mean())

    def wrong(self, adaptation: Adaptation, samples: Samples) -> np.ndarray:
        return self.decide(adaptation, samples.values) != samples.messages

    def rescaled(self, samples: Samples) -> Adaptation:
        """The trained receiver, with its scale estimated again."""
        wanted = self.trained.mixture.energy() if self._network.config.estimates_symbols else 1.0
        return Adaptation(scale=math.sqrt(wanted / max(samples.energy(), 1e-30)) if self._scaled else None)

    def _with_scale(self, parameters: np.ndarray, samples: Samples) -> Adaptation:
        adaptation, trained = Adaptation("affine", parameters, 1.0, self._hard), self.trained
        if trained.config.estimates_symbols:
            wanted = trained.mixture.adapted(trained.affine(parameters)).energy()
            found = samples.energy()
        elif trained.config.type == "standard" and self._scaled:
            inputs = {name: torch.from_numpy(x) for name, x in trained.call(adaptation).inputs.items()}
            parts = torch.from_numpy(samples.values).split(1024)
            moved = torch.cat([self._network.transformed(part, **inputs) for part in parts])
            wanted, found = 1.0, samples.energy(moved.numpy())
        else:
            return replace(adaptation, scale=None)
        return replace(adaptation, scale=math.sqrt(wanted / max(found, 1e-30)))

    def _affine_at(self, samples: Samples, kl_weight: float, generative: bool) -> Adaptation:
        return self._with_scale(fit_affine(self.trained.mixture, samples, kl_weight, generative), samples)

    def affine(self, samples: Samples, kl_weight: float | None = None, channel_model: bool = False) -> Adapted:
        """The paper's method. With `channel_model`, lambda is chosen for the mixture alone, without the decoder."""
        config, found = self.trained.config, []
        if len(samples) > (most := _MOST_SCORES // (config.messages * config.components)):
            raise InputError(f"The affine method takes {most:,} samples for this model at most, not {len(samples):,}.")
        for weight in KL_WEIGHTS[::-1] if kl_weight is None else [kl_weight]:
            adaptation = self._affine_at(samples, weight, self._generative or channel_model)
            if channel_model:
                trained = self.trained
                score = transformed_likelihood(trained.mixture, trained.affine(adaptation.parameters), samples)
            else:
                score = self._cross_entropy(adaptation, samples)
            found.append(Adapted(adaptation, "affine", weight, score))
        return min(found, key=lambda adapted: np.nan_to_num(adapted.score or 0.0, nan=math.inf))

    def gaussian(self, samples: Samples) -> Adaptation:
        return Adaptation("gaussian", gaussians=densities.fit_gaussians(self.trained.points, samples)[0])

    def _held_out(self, fit: Callable[[Samples], Adaptation], samples: Samples) -> np.ndarray:
        wrong = np.zeros(len(samples), bool)
        for out in densities.folds(samples):
            wrong[out] = self.wrong(fit(samples[~out]), samples[out])
        return wrong

    def _far_better(self, receiver: Adaptation, rival: Adaptation, samples: Samples) -> bool:
        """On a simulation of the fitted channel. The fewer the samples, the more that flatters a fitted receiver."""
        points, factor = self.trained.points, 2 + 25 * len(self.trained.points) / len(samples)
        for count in _SIMULATED_MESSAGES:
            simulated = densities.simulate(points, samples, -(-count // max(len(points), len(points) ** 2 // 16)))
            if (errors := self.wrong(rival, simulated).sum()) >= _ENOUGH_ERRORS:
                break
        return bool(errors > factor * (self.wrong(receiver, simulated).sum() + 1))

    def choose(self, samples: Samples, kl_weight: float | None = None, affine: Adapted | None = None) -> Adapted:
        """Start from the plain receiver, and let each other one in turn displace the best so far.

        Where errors are too rare to count, a receiver that is no worse on the samples may also win by being far
        better in simulation. `affine` spares fitting that to the same samples again.
        """
        points = self.trained.points
        table, decided = densities.fit_gaussians(points, samples)
        receivers = {"plain": Adaptation(), "rescaled": self.rescaled(samples)}
        receivers["gaussian"] = Adaptation("gaussian", gaussians=table)
        wrong = {"plain": self.wrong(receivers["plain"], samples), "rescaled": self._held_out(self.rescaled, samples)}
        wrong["gaussian"] = decided != samples.messages
        choice = "plain"
        for name in ("rescaled", "gaussian"):
            if _beats(wrong[name], wrong[choice]) or (
                wrong[name].sum() <= wrong[choice].sum()
                and self._far_better(receivers[name], receivers[choice], samples)
            ):
                choice = name
        chosen = Adapted(receivers[choice], choice)
        if (few := samples.ranks() < self._affine_per_class).any():
            part = samples[few]
            rival = wrong[choice][few]
            affine = affine if affine and few.all() else self.affine(part, kl_weight)
            adaptation = replace(chosen.adaptation, parameters=affine.adaptation.parameters)
            chosen = affine._replace(adaptation=adaptation, choice=choice)
            weight = affine.kl_weight or 0.0
            # Its folds are slow, and it will not win on them if it does not on the very samples it was fitted to.
            if _beats(self.wrong(affine.adaptation, part), rival):
                wrong["affine"] = self._held_out(lambda rest: self._affine_at(rest, weight, self._generative), part)
                chosen = affine if _beats(wrong["affine"], rival) else chosen
        return chosen._replace(errors={name: float(mistakes.mean()) for name, mistakes in wrong.items()})

    def adapt(self, samples: Samples, method: Method = "auto", kl_weight: float | None = None) -> Adapted:
        """`samples` must hold every message."""
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
        if kl_weight is not None and not 0 <= kl_weight < math.inf:
            raise InputError(f"lambda must be a finite number of at least 0, not {kl_weight!r}.")
        varied = kl_weight is not None or self._generative or self._hard
        if varied and method in ("rescale", "gaussian"):
            raise InputError(f"The method {method} has no lambda, objective or hard variant.")
        if varied and method == "auto" and not self._affine_per_class:
            raise InputError(
                "For a model of this size auto tries no affine fit, so it has no lambda, objective or hard variant. "
                "Choose the method affine."
            )
        if method == "rescale" and not self._scaled:
            raise InputError("This model was trained with --no-scale-inputs and has no scale. Choose another method.")
        if method == "rescale":
            adapted = Adapted(self.rescaled(samples), "rescaled")
        elif method == "gaussian":
            adapted = Adapted(self.gaussian(samples), "gaussian")
        elif method == "auto":
            adapted = self.choose(samples, kl_weight)
        else:
            adapted = self.affine(samples, kl_weight, channel_model=method == "channel-model")
        if adapted.choice == "plain":
            return adapted
        return adapted._replace(adaptation=replace(adapted.adaptation, energy=samples.energy()))


def _beats(wrong: np.ndarray, rival: np.ndarray) -> bool:
    """A sign test on the samples where two receivers differ."""
    wins, losses = int((rival & ~wrong).sum()), int((wrong & ~rival).sum())
    return wins - losses > _EVIDENCE * math.sqrt(wins + losses)


def adapt(
    bundle: str | PathLike[str],
    symbols: Array,
    messages: Array,
    method: Method = "auto",
    *,
    kl_weight: float | None = None,
    generative: bool = False,
    hard: bool = False,
) -> Adapted:
    """Adapt the bundle's receiver to complex `symbols` `[n, symbols]` that were received for `messages` `[n]`."""
    network = load_model(Bundle(bundle, graphs=False, model="autoencoder"))
    config = network.config
    values = as_values(checked_symbols(symbols, config.symbols))
    labels = checked_messages(messages, config.messages)
    if len(values) != len(labels):
        raise InputError(f"There are {len(values):,} rows of symbols, but {len(labels):,} messages.")
    samples = Samples(to_numpy(values).copy(), to_numpy(labels))
    require_every_class("messages", samples.messages, config.messages)
    return Adapter(network, generative, hard).adapt(samples, method, kl_weight)
