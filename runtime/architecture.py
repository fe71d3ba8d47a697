"""The sizes that describe a model. Bundles store them; PyTorch and the kernels are built from them."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

PAD, START, END = 0, 1, 2

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


class Frozen(BaseModel):
    """An immutable record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class LayerConfig(Frozen):
    """What the layers of one Transformer share."""

    width: int = Field(default=128, ge=2, le=8192, multiple_of=2)
    heads: int = Field(default=8, ge=1)
    feed_forward: int = Field(default=512, ge=1, le=65536)
    pre_norm: bool = False
    activation: Literal["relu", "gelu"] = "relu"
    learned_positions: bool = False
    norm_epsilon: float = Field(default=1e-6, gt=0)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide the width of {self.width}")
        return self

    @property
    def head_width(self) -> int:
        return self.width // self.heads


class DeepSCConfig(Frozen):
    """A DeepSC link. `max_tokens` counts a frame's start and end marks."""

    model: Literal["deepsc"] = "deepsc"
    vocabulary: int = Field(ge=4, le=1 << 20)
    layer: LayerConfig = LayerConfig()
    encoder_layers: int = Field(default=4, ge=1, le=64)
    decoder_layers: int = Field(default=4, ge=1, le=64)
    channel_encoder_width: int = Field(default=256, ge=1, le=65536)
    channel_decoder_width: int = Field(default=512, ge=1, le=65536)
    symbols_per_token: int = Field(default=8, ge=1, le=256)
    max_tokens: int = Field(default=31, ge=3, le=1024)

    @property
    def steps(self) -> int:
        """The most tokens that decoding makes: all but the start mark."""
        return self.max_tokens - 1


class Shortcuts(Frozen):
    """What `export` found to make decoding faster. Neither changes a result.

    `shortlist` is how many of the output layer's longest rows usually suffice to prove which word
    is best, or 0 where all are needed. `guess_width` is the guess head's hidden size, or 0 where
    the output layer guesses straight from the channel decoder's output.
    """

    shortlist: int = Field(default=0, ge=0, multiple_of=256)
    guess_width: int = Field(default=0, ge=0, le=65536)


# The guess head reads this many tokens' symbols, from half as many before its own.
GUESS_WINDOW = 8
# A token whose received values pass this, 36 dB over the signal, is scaled down to fit fp16.
PEAK_VALUE = 64.0
