"""The sizes and the type of a channel autoencoder."""

from typing import Literal, Self

from pydantic import Field, model_validator

from runtime.bundle.config import Architecture

Type = Literal["standard", "adapt_generative", "symbol_estimation_mmse", "symbol_estimation_map"]

FITTED_COMPONENTS = 12  # Gaussians for each message in a receiver that is fitted straight to samples
LEAST_PROBABILITY = 1e-12  # keeps a logarithm finite
MAX_ESTIMATION_BITS = 10
_MAX_TABLE = 2**24
_GPU_BATCH_VALUES = 2**27


class Config(Architecture):
    """A message of `bits` bits is sent as `dimension` real values. `components` Gaussians model its channel."""

    model: Literal["autoencoder"] = "autoencoder"
    type: Type = "standard"
    bits: int = Field(default=4, ge=1, le=12)
    dimension: int = Field(default=2, ge=2, le=64, multiple_of=2)
    components: int = Field(default=5, ge=1, le=32)
    hidden: int = Field(default=100, ge=1, le=4096)
    scale_inputs: bool = True

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.messages * max(self.components, FITTED_COMPONENTS) * self.terms > _MAX_TABLE:
            raise ValueError("the channel model would be too large; lower bits, dimension or components")
        if self.estimates_symbols and self.bits > MAX_ESTIMATION_BITS:
            raise ValueError(f"the type {self.type} takes at most {MAX_ESTIMATION_BITS} bits")
        return self

    @property
    def messages(self) -> int:
        return 1 << self.bits

    @property
    def symbols(self) -> int:
        """Complex symbols for each message."""
        return self.dimension // 2

    @property
    def terms(self) -> int:
        """The coefficients of a quadratic in `dimension` values."""
        return (self.dimension + 1) * (self.dimension + 2) // 2

    @property
    def estimates_symbols(self) -> bool:
        """Whether the decoder reads an estimate of the sent symbols in place of the received ones."""
        return self.type.startswith("symbol_estimation")

    @property
    def transforms(self) -> bool:
        """Whether the channel model moves the decoder's input. Otherwise it weighs fixed outputs of the decoder."""
        return self.type in ("standard", "symbol_estimation_mmse")

    @property
    def widest(self) -> int:
        """The most values that any stage holds for one message."""
        return max(self.hidden, self.terms, self.messages * max(self.components, FITTED_COMPONENTS))

    def largest_sizes(self) -> list[dict[str, int]]:
        return [{"batch": min(1 << 18, 1 << (_GPU_BATCH_VALUES // self.widest).bit_length() - 1)}]
