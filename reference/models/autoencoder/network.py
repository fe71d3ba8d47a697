"""The autoencoder in PyTorch: its networks, what they settle to after training, and its receivers as stages."""

import copy
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor

from reference.models.autoencoder.layers import MDN, Decoder, Encoder
from reference.nn.network import Network, seeded
from reference.nn.stages import Axes, Stage
from runtime.arrays import to_numpy
from runtime.channels.unequalized import NOISE_DEVIATION
from runtime.io.arrayfiles import mat_file, npy_file
from runtime.models.autoencoder.adaptation import RECEIVERS, Adaptation, Call, Trained
from runtime.models.autoencoder.config import FITTED_COMPONENTS, LEAST_PROBABILITY, Config
from runtime.models.autoencoder.gaussians import Affine, Mixture, term_indices

_OUTCOME_DRAWS = 100
_EXAMPLES = 32
_VALUES_AT_ONCE = 1 << 19


def _decided(scores: Tensor) -> tuple[Tensor, Tensor]:
    return scores.argmax(1).int(), scores


def _from_probabilities(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    return _decided(probabilities.clamp(min=LEAST_PROBABILITY).log())


class AutoencoderNetwork(Network):
    """Buffers hold what `settle` derives from the networks, and an adaptation, which no graph contains.

    Attributes:
        points: The constellation, `[messages, dimension]`.
        means, deviations, logits: The channel model at those points.
        scale: The factor on the decoder's input, or for the estimation types on the received values.
        outcomes: For the types that weigh them, the decoder's probabilities for each sent message.
    """

    config: Config
    points: Tensor
    scale: Tensor
    noise_deviation: Tensor
    outcomes: Tensor
    _factors: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.mdn = MDN(config)
        m = config.messages
        k = config.components
        d = config.dimension
        shapes = {"points": (m, d), "means": (m, k, d), "deviations": (m, k, d), "logits": (m, k), "scale": ()}
        shapes |= {"adapted_scale": (), "adapted_energy": (), "adapted_gaussians": (m, FITTED_COMPONENTS, config.terms)}
        for name, shape in (shapes if config.transforms else shapes | {"outcomes": (m, m)}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("noise_deviation", torch.tensor(NOISE_DEVIATION, dtype=torch.float64))
        self.register_buffer("adapted_choice", torch.zeros(2, dtype=torch.int32))
        self.register_buffer("adapted_parameters", torch.from_numpy(Affine.identity(k, d).flat()))
        factors = torch.eye(d + 1)[torch.from_numpy(np.stack(term_indices(d)))].mT
        self.register_buffer("_factors", factors.contiguous(), persistent=False)

    def settle(self, points: Tensor) -> Self:
        """Fix the constellation and all that follows from it, and drop any adaptation."""
        with seeded(0):
            self.cpu()
            mixtures, config = self.mdn(points := points.cpu()), self.config
            scaled = config.scale_inputs and not config.estimates_symbols
            found = {"points": points, "scale": mixtures.energy().rsqrt() if scaled else torch.ones(())}
            if config.type == "adapt_generative":
                draws = mixtures.sample(_OUTCOME_DRAWS).mT * found["scale"]
                found["outcomes"] = torch.stack([self.decoder(own).softmax(1).mean(0) for own in draws])
            elif not config.transforms:
                found["outcomes"] = self.decoder(points).softmax(1)
            self.load_state_dict(found | mixtures._asdict(), strict=False)
        self.store(Adaptation())
        return self

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: to_numpy(buffer) for name, buffer in self.named_buffers(recurse=False)}

    def trained(self) -> Trained:
        return Trained(self.config, self._arrays())

    def adaptation(self) -> Adaptation:
        return Adaptation.stored(self._arrays())

    def store(self, adaptation: Adaptation) -> None:
        """Make this the adaptation that the bundle runs with."""
        trained = self.trained()
        trained.call(adaptation)
        values = {
            "choice": [RECEIVERS.index(adaptation.receiver), adaptation.hard],
            "scale": adaptation.scale or trained.scale,
            "energy": adaptation.energy or trained.mixture.energy(),
            "parameters": trained.identity if adaptation.parameters is None else np.ravel(adaptation.parameters),
            "gaussians": 0.0 if adaptation.gaussians is None else adaptation.gaussians,
        }
        for name, value in values.items():
            self.get_buffer(f"adapted_{name}").copy_(torch.from_numpy(np.array(value)))

    def typed(self, dtype: torch.dtype) -> Self:
        """The Gaussians' quadratics need fp32, so only the decoder changes."""
        other = copy.deepcopy(self)
        other.decoder.to(dtype)
        return other

    def _shares(self, values: Tensor, table: Tensor) -> Tensor:
        """Each Gaussian's share of each row, `[batch, gaussians]`. Products with 0 and 1 pick the terms' factors."""
        left, right = (torch.addmm(factor[-1], values, factor[:-1]) for factor in self._factors)
        return ((left * right) @ table.T).softmax(1)

    def _posterior(self, values: Tensor, table: Tensor) -> Tensor:
        return self._shares(values, table).unflatten(1, (self.config.messages, -1)).sum(2)

    def transformed(self, values: Tensor, table: Tensor, moves: Tensor) -> Tensor:
        """The decoder's input. `moves` holds each Gaussian's slopes, then its offsets."""
        slopes, offsets = (self._shares(values, table) @ moves).chunk(2, 1)
        return slopes * values + offsets

    def _decode(self, values: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        return _decided(self.decoder(values * scale))

    def _estimate(self, values: Tensor, table: Tensor, moves: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if moves is not None:
            return _decided(self.decoder(self.transformed(values, table, moves)))
        posterior = self._posterior(values, table)
        weighs = self.config.type == "adapt_generative"
        return _from_probabilities(posterior @ self.outcomes if weighs else self.outcomes[posterior.argmax(1)])

    def _classify(self, values: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        return _from_probabilities(self._posterior(values, table))

    def stages(self) -> dict[str, Stage]:
        """Each gives the decided `messages`, and `scores` whose softmax is each message's probability."""
        config = self.config
        values = {"values": ("batch", config.dimension)}
        gaussians = config.messages * config.components
        outputs = {"messages": ("batch",), "scores": ("batch", config.messages)}
        moves: dict[str, Axes] = {"moves": (gaussians, 2 * config.dimension)} if config.transforms else {}
        stages: dict[str, tuple[Callable[..., tuple[Tensor, ...]], dict[str, Axes]]] = {
            "decode": (self._decode, {"scale": (1, 1)}),
            "estimate": (self._estimate, {"table": (gaussians, config.terms)} | moves),
            "classify": (self._classify, {"table": (config.messages * FITTED_COMPONENTS, config.terms)}),
        }
        if config.estimates_symbols:
            del stages["decode"]
        return {name: Stage(run, {**values, **inputs}, {**outputs}) for name, (run, inputs) in stages.items()}

    def scores(self, values: np.ndarray, call: Call) -> Iterator[np.ndarray]:
        """A receiver's scores, for some rows at a time."""
        function, inputs = self.stages()[call.stage].function, _tensors(call)
        for part in torch.from_numpy(values).split(max(16, _VALUES_AT_ONCE // self.config.widest)):
            yield to_numpy(function(part, **inputs)[1])

    def examples(self) -> dict[str, dict[str, Tensor]]:
        """Made-up adaptations of a wide channel, in which several Gaussians share each row."""
        config, trained = self.config, self.trained()
        spread = 0.2 * (trained.mixture.energy() / config.dimension) ** 0.5
        means = trained.mixture.means
        trained.mixture = trained.mixture._replace(deviations=np.full_like(means, spread))
        parameters = trained.identity * (1 + 0.1 * torch.randn(len(trained.identity)).numpy())
        centres = means[:, :1] + spread * torch.randn(config.messages, FITTED_COMPONENTS, config.dimension).numpy()
        fitted = Mixture(centres, np.full_like(centres, spread), np.zeros(centres.shape[:2])).table()
        adaptations = Adaptation(), Adaptation("affine", parameters), Adaptation("gaussian", gaussians=fitted)
        examples = {}
        for call in map(trained.call, adaptations):
            values = torch.from_numpy(means[:, 0]).float()[torch.randint(config.messages, (8 * _EXAMPLES,))]
            values = values + spread * torch.randn(values.shape)
            inputs = _tensors(call)
            scores = self.stages()[call.stage].function(values, **inputs)[1]
            if call.stage == "estimate" and config.type == "symbol_estimation_map":
                scores = self._posterior(values, inputs["table"])
            clearest = scores.topk(2).values.diff()[:, 0].argsort(stable=True)[: 4 * _EXAMPLES : 4]
            examples[call.stage] = {"values": values[clearest]} | inputs
        return examples

    def files(self) -> dict[str, bytes]:
        """What MATLAB and FPGA users read."""
        points = to_numpy(self.points)
        return {
            "constellation_autoencoder.npy": npy_file(points),
            "symbols.mat": mat_file(SYMBOLS=points),
            "labels.mat": mat_file(Labels=np.eye(len(points), dtype=np.float32)),
            "adaptation_params.npy": npy_file(self._arrays()["adapted_parameters"]),
        }


def _tensors(call: Call) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in call.inputs.items()}


NETWORK = AutoencoderNetwork
