"""What can be set in training and adapting an autoencoder."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from reference.training import TrainingSettings
from runtime.channels.table import channels_of
from runtime.channels.unequalized import SymbolChannel
from runtime.models.autoencoder.config import Type

Method = Literal["auto", "affine", "channel-model", "gaussian", "rescale"]

_CHANNEL_FIELDS = ("channel", "snr", "draw", "iq_imbalance", "iq_phase")
_MAX_BATCH = 1 << 16


class Settings(TrainingSettings):
    seed: int = Field(default=123, ge=0, lt=2**63, description="Decides the weights and every draw.")
    type: Type = Field(default="standard", description="How the receiver uses the channel model.")
    bits: int = Field(default=4, description="Bits in a message.")
    dimension: int = Field(default=2, description="Real values for a message: twice its complex symbols.")
    components: int = Field(default=5, description="Gaussians in the channel model.")
    hidden: int = Field(default=100, description="The width of every hidden layer.")
    scale_inputs: bool = Field(default=True, description="Scale the decoder's input to unit energy.")

    data: Path | None = Field(default=None, description="Measured symbols, in place of a simulated channel.")
    channel: str = Field(default="awgn", description=f"One of {', '.join(channels_of(SymbolChannel))}.")
    snr: float | None = Field(default=None, description="Es/N0 in dB; by default 17.01, or a mixture's own.")
    draw: int = Field(default=0, ge=0, description="Which random mixture.")
    iq_imbalance: float = Field(default=0.0, description="The transmitter scales I by 1 + this, and Q by 1 - this.")
    iq_phase: float = Field(default=0.0, description="Degrees by which its I and Q axes are not at right angles.")

    start: Path | None = Field(default=None, description="A bundle to start from, whose sizes are kept.")
    freeze: Literal["none", "encoder", "decoder"] = Field(
        default="none", description="With no start, a frozen encoder sends QAM or the measured symbols."
    )
    steps: int = Field(default=3600, ge=1, description="Steps of the encoder and decoder, over all rounds.")
    rounds: int = Field(default=12, ge=1, le=1000, description="Turns of the link and the channel model.")
    batch: int = Field(default=512, ge=1, le=_MAX_BATCH, description="Messages a step, and one of each at least.")
    optimizer: Literal["adam", "sgd"] = Field(default="adam", description="For the encoder and decoder.")
    learning_rate: float = Field(default=1e-2, gt=0, description="Theirs in the first round.")
    final_rate: float = Field(default=1e-3, gt=0, description="Theirs in the last round.")
    centring: float = Field(default=0.0, ge=0, description="The weight of a loss on the constellation's mean.")
    anneal: bool = Field(default=True, description="Lower the temperature of symbol_estimation_map in stages.")
    validate_on: Literal["channel", "model"] = Field(default="channel", description="What picks the best round.")
    polish: bool = Field(default=True, description="End by fitting the channel model, then the decoder alone.")

    pairs: int = Field(
        default=25_000,
        ge=1,
        le=10**7,
        description="Channel samples for each fit of its model. Unset: 100 a message at least, or all of --data.",
    )
    refit: bool | None = Field(
        default=None, description="Fit the channel model again each round; by default not for a mixture."
    )
    channel_steps: int | None = Field(default=None, ge=1, description="For the first fit; by default steps / 3.")
    refit_steps: int | None = Field(default=None, ge=1, description="For each later fit; by default a round's.")
    channel_batch: int = Field(default=512, ge=1, le=_MAX_BATCH, description="Samples a step of those fits.")
    channel_rate: float = Field(default=3e-3, gt=0, description="Adam's rate at the start of a fit.")
    channel_final_rate: float = Field(default=1e-4, gt=0, description="Its rate at the end.")
    balance: float = Field(default=0.02, ge=0, description="The weight of a loss that keeps all components in use.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        simulated = [name for name in _CHANNEL_FIELDS if getattr(self, name) != Settings.model_fields[name].default]
        if self.data and (simulated or self.refit):
            raise ValueError(f"{[*simulated, 'refit'][0]} is for a simulated channel, and cannot go with data")
        if self.freeze == "decoder" and not self.start:
            raise ValueError("a frozen decoder must be a trained one, so give its bundle as start")
        return self


# 20 epochs of 320,000 messages, and 100 epochs of 22,500 pairs, in batches of 128.
_PAPER: dict[str, Any] = {"rounds": 20, "steps": 50_000, "batch": 128, "validate_on": "model", "polish": False}
_PAPER |= {"channel_steps": 17_600, "refit_steps": 17_600, "channel_batch": 128, "balance": 0.0}
_PAPER |= {"channel_rate": 1e-3, "channel_final_rate": 1e-3}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": _PAPER | {"optimizer": "sgd", "learning_rate": 0.1, "final_rate": 0.005},
    "paper-adam": _PAPER | {"learning_rate": 1e-3, "final_rate": 1e-4},
}
