"""An adaptation, and the call of a stage that carries it out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.models.autoencoder.config import FITTED_COMPONENTS, Config
from runtime.models.autoencoder.gaussians import Affine, Mixture, term_indices

Receiver = Literal["plain", "affine", "gaussian"]
RECEIVERS: tuple[Receiver, ...] = get_args(Receiver)

_SHARPNESS = 2.0**20  # makes a softmax pick its largest score


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What a receiver has learned of a new channel. The default is none.

    Attributes:
        receiver: `plain` is the trained receiver, `affine` puts `parameters` to use, and `gaussian` `gaussians`.
        parameters: The affine adaptation of the channel model, in the order of `adaptation_params.npy`.
        scale: The factor on the decoder's input, or for the estimation types on the received symbols. `None` keeps
            the trained one.
        hard: Whether the input transformation follows the likeliest component alone.
        gaussians: A table `[messages, 12, terms]` of what each message becomes.
        energy: The mean energy of the samples that it was fitted to.
    """

    receiver: Receiver = "plain"
    parameters: np.ndarray | None = None
    scale: float | None = None
    hard: bool = False
    gaussians: np.ndarray | None = None
    energy: float | None = None

    @classmethod
    def stored(cls, weights: Mapping[str, np.ndarray]) -> Self:
        """The adaptation among a bundle's weights."""
        receiver, hard = weights["adapted_choice"].tolist()
        parameters, gaussians = (weights[f"adapted_{name}"].astype(np.float64) for name in ("parameters", "gaussians"))
        scale, energy = float(weights["adapted_scale"]), float(weights["adapted_energy"])
        return cls(RECEIVERS[receiver], parameters, scale, bool(hard), gaussians, energy)


class Call(NamedTuple):
    """A stage, and its inputs other than the received `values`."""

    stage: str
    inputs: dict[str, Array]


def _checked(name: str, value: object, *shape: int) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or array.squeeze().shape != shape or not np.isfinite(array).all():
        wanted = f"{list(shape)} finite real numbers for this model" if shape else "a finite number"
        raise InputError(f"An adaptation's {name} must be {wanted}.")
    return array.reshape(shape).astype(np.float64)


class Trained:
    """What training has fixed: the constellation `points`, their `mixture` in the source channel, and the `scale`."""

    def __init__(self, config: Config, weights: Mapping[str, np.ndarray]) -> None:
        self.config = config
        self.points = weights["points"].astype(np.float32)
        self.scale = float(weights["scale"])
        self.mixture = Mixture(*(weights[name].astype(np.float64) for name in Mixture._fields))
        self.identity = Affine.identity(config.components, config.dimension).flat()

    def affine(self, parameters: np.ndarray | None) -> Affine:
        flat = _checked("parameters", parameters, len(self.identity))
        affine = Affine.from_flat(flat, self.config.components, self.config.dimension)
        if not affine.widths.all():
            raise InputError("An adaptation's parameters must not scale a deviation by 0.")
        return affine

    def call(self, adaptation: Adaptation) -> Call:
        """The adapted parameters as a graph's inputs."""
        config = self.config
        if adaptation.receiver not in RECEIVERS:
            raise InputError(f"receiver must be one of {', '.join(RECEIVERS)}, not {adaptation.receiver!r}.")
        scale = self.scale if adaptation.scale is None else float(_checked("scale", adaptation.scale))
        if scale <= 0:
            raise InputError("An adaptation's scale must be above 0.")
        if adaptation.receiver == "gaussian":
            gaussians = _checked("gaussians", adaptation.gaussians, config.messages, FITTED_COMPONENTS, config.terms)
            return _call("classify", table=gaussians)
        if adaptation.receiver == "plain" and not config.estimates_symbols:
            return _call("decode", scale=np.array([[scale]]))
        affine = self.affine(self.identity if adaptation.receiver == "plain" else adaptation.parameters)
        adapted = self.mixture.adapted(affine)
        table = adapted.table()
        if config.estimates_symbols:
            i, j = np.append(np.full(config.dimension, scale), 1)[np.stack(term_indices(config.dimension))]
            table *= i * j
        if config.type == "standard":
            slopes = np.broadcast_to(1 / np.abs(affine.widths), adapted.means.shape)
            moves = scale * np.concatenate([slopes, self.mixture.means - slopes * adapted.means], -1)
            return _call("estimate", table=table * (_SHARPNESS if adaptation.hard else 1), moves=moves)
        if config.transforms:
            points = np.broadcast_to(self.points[:, None], adapted.means.shape)
            return _call("estimate", table=table, moves=np.concatenate([0 * points, points], -1))
        return _call("estimate", table=table)


def _call(stage: str, **inputs: np.ndarray) -> Call:
    return Call(stage, {name: x.reshape(-1, x.shape[-1]).astype(np.float32, order="C") for name, x in inputs.items()})
