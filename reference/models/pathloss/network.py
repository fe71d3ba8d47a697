"""The path-loss networks: two predictors, the CVAE, and the distance behind the risk flag."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference.nn.network import Network
from reference.nn.stages import Stage
from runtime.models.pathloss.config import LATENT, Config
from runtime.models.pathloss.features import BIN_FEATURES, RAY_FEATURES

POWERS = 8
_EXAMPLE_ROWS = 64


class Perceptron(nn.Module):
    """Layers with ReLU between them. The scaling of its inputs is folded into the first, so it costs no time."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.first = nn.Linear(widths[0], widths[1])
        self.rest = nn.Sequential(*(part for pair in pairwise(widths[1:]) for part in (nn.ReLU(), nn.Linear(*pair))))
        self.register_buffer("mean", torch.zeros(widths[0]))
        self.register_buffer("deviation", torch.ones(widths[0]))

    def standardize(self, inputs: Tensor) -> None:
        self.mean.copy_(inputs.mean(0))
        self.deviation.copy_(inputs.std(0).clamp(min=0.05))

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.first.weight / self.deviation
        bias = self.first.bias - (weight * self.mean).sum(1)
        return self.rest(functional.linear(inputs.to(weight.dtype), weight, bias)).float()


class RayPredictor(nn.Module):
    """Gives each ray 8 powers and sums them over a user's rays, as real powers add up. A head corrects the first sum.

    Only the user's path loss trains it: no ray's gain is an input or a target.
    """

    inputs = POWERS

    def __init__(self, middle_db: float) -> None:
        super().__init__()
        self.middle_db = middle_db
        self.each = Perceptron(RAY_FEATURES, 64, 64, POWERS)
        self.head = Perceptron(POWERS, 32, 32, 1)

    def log_powers(self, features: Tensor) -> Tensor:
        return (3 * self.each(features)).clamp(-30, 30)

    def pool(self, features: Tensor, owners: Tensor, users: int) -> Tensor:
        """The logarithms of each user's summed powers. The runtime does the same between two stages."""
        powers = self.log_powers(features).exp()
        return powers.new_zeros(users, POWERS).index_add(0, owners, powers).log()

    def forward(self, pooled: Tensor) -> Tensor:
        return self.middle_db - 5 * pooled[:, 0] + 10 * self.head(pooled / 3)[:, 0]


class BinPredictor(nn.Module):
    """An MLP on the 60 mean delays."""

    inputs = BIN_FEATURES

    def __init__(self, middle_db: float) -> None:
        super().__init__()
        self.middle_db = middle_db
        self.head = Perceptron(BIN_FEATURES, 128, 64, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.middle_db + 20 * self.head(features)[:, 0]


class CVAE(nn.Module):
    """A conditional variational autoencoder of the 60 mean delays, scaled into [0, 1]. Labels are one-hot."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(BIN_FEATURES + classes, width + 10),
            nn.ELU(),
            nn.Linear(width + 10, width),
            nn.Tanh(),
            nn.Linear(width, 2 * LATENT),
        )
        self.decoder = nn.Sequential(
            nn.Linear(LATENT + classes, width),
            nn.Tanh(),
            nn.Linear(width, width),
            nn.ELU(),
            nn.Linear(width, BIN_FEATURES),
        )

    def loss(self, features: Tensor, label: Tensor) -> Tensor:
        """Bernoulli cross-entropy plus the divergence from a standard normal, for one draw, as a mean over samples."""
        mean, log_deviation = self.encoder(torch.cat([features, label], 1)).chunk(2, 1)
        latent = mean + log_deviation.exp() * torch.randn_like(mean)
        logits = self.decoder(torch.cat([latent, label], 1))
        entropy = functional.binary_cross_entropy_with_logits(logits, features, reduction="sum")
        divergence = ((mean**2 + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum()
        return (entropy + divergence) / len(features)

    def generate(self, latent: Tensor, label: Tensor) -> Tensor:
        inputs = torch.cat([latent, label], 1).to(next(self.decoder.parameters()).dtype)
        return self.decoder(inputs).float().sigmoid()


class PathLossNetwork(Network):
    """`references` are training users' scaled mean delays, of length 1, and `reference_db` their path losses."""

    config: Config
    references: Tensor
    reference_db: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        kind = RayPredictor if config.predictor == "rays" else BinPredictor
        self.predictor = kind((config.min_db + config.max_db) / 2)
        self.cvae = CVAE(len(config.classes_db), config.cvae_width) if config.generator else None
        self.register_buffer("references", torch.zeros(config.references, BIN_FEATURES))
        self.register_buffer("reference_db", torch.zeros(config.references))

    def distance(self, features: Tensor) -> Tensor:
        """The cosine distance to the nearest of the predictor's training users."""
        unit = (features / features.square().sum(1, keepdim=True).sqrt()).to(self.references.dtype)
        return 1 - (unit @ self.references[: self.config.risk_references].T).amax(1).float()

    def stages(self) -> dict[str, Stage]:
        predictor, cvae = self.predictor, self.cvae
        stages = {
            "predict": Stage(
                lambda features: (predictor(features),),
                {"features": ("batch", predictor.inputs)},
                {"path_loss_db": ("batch",)},
            ),
            "distance": Stage(
                lambda features: (self.distance(features),),
                {"features": ("batch", BIN_FEATURES)},
                {"distance": ("batch",)},
            ),
        }
        if isinstance(predictor, RayPredictor):
            stages["rays"] = Stage(
                lambda features: (predictor.log_powers(features),),
                {"features": ("batch", RAY_FEATURES)},
                {"log_powers": ("batch", POWERS)},
            )
        if cvae:
            stages["generate"] = Stage(
                lambda latent, label: (cvae.generate(latent, label),),
                {"latent": ("batch", LATENT), "label": ("batch", len(self.config.classes_db))},
                {"features": ("batch", BIN_FEATURES)},
            )
        return stages

    def examples(self) -> dict[str, dict[str, Tensor]]:
        def typical(layers: Perceptron) -> dict[str, Tensor]:
            return {"features": layers.mean + layers.deviation * torch.randn(_EXAMPLE_ROWS, len(layers.mean))}

        # High powers of uniform draws are nearly all small, as most of a user's bins are empty.
        binned = torch.rand(_EXAMPLE_ROWS, BIN_FEATURES) ** 8
        examples = {"predict": typical(self.predictor.head), "distance": {"features": binned}}
        if isinstance(self.predictor, RayPredictor):
            examples["rays"] = typical(self.predictor.each)
        if self.cvae:
            classes = len(self.config.classes_db)
            label = torch.eye(classes)[torch.arange(_EXAMPLE_ROWS) % classes]
            examples["generate"] = {"latent": torch.randn(_EXAMPLE_ROWS, LATENT), "label": label}
        return examples


NETWORK = PathLossNetwork
