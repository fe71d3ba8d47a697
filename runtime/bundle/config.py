"""The sizes that describe a model. Bundles store them; PyTorch and the kernels are built from them."""

from typing import ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_BEAM = 32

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


class Architecture(Frozen):
    """A model's sizes. A model's own subclass fixes `model` to the name of its folder.

    A model's identity is a hash of these fields in their order, so a field may be neither added nor moved.
    """

    family: ClassVar[str] = "a model"

    model: str

    @classmethod
    def name(cls) -> str:
        """The model's name, or for a base that several models share, what they are."""
        field = cls.model_fields["model"]
        return cls.family if field.is_required() else str(field.default)

    def largest_sizes(self) -> list[dict[str, int]]:
        """The ranges that the GPU engines build stages for, with the largest batch last."""
        return [{"batch": 1 << 16}]


class SequenceConfig(Architecture):
    """A model with a Transformer decoder, whose sequences hold `max_tokens`, BOS and EOS included.

    The decoder's `source` is received symbols, an encoder's tokens, or a prompt in its own sequence.
    """

    source: ClassVar[Literal["symbols", "tokens", "prompt"]]

    vocabulary: int = Field(ge=4, le=1 << 20)
    layer: LayerConfig = LayerConfig()
    decoder_layers: int = Field(default=4, ge=1, le=64)
    max_tokens: int = Field(default=31, ge=2, le=1024)

    @property
    def steps(self) -> int:
        """The most tokens that decoding makes: all but the first."""
        return self.max_tokens - 1

    def largest_sizes(self) -> list[dict[str, int]]:
        """Few frames with wide windows or beams, and many with narrow ones.

        One range with both would need room for the logits of 32,768 tokens.
        """
        length = self.max_tokens
        return [
            {"batch": batch, "window": window, "length": length, "cached": length * window}
            for batch, window in ((32, MAX_BEAM), (max(32, 1 << (32768 // length).bit_length() - 1), 4))
        ]


class EncoderDecoderConfig(SequenceConfig):
    """A decoder that attends to what came of an encoder's output."""

    family = "an encoder and a decoder"

    encoder_layers: int = Field(default=4, ge=1, le=64)
    max_tokens: int = Field(default=31, ge=3, le=1024)


class LinkConfig(EncoderDecoderConfig):
    """An encoder and a decoder with a channel between them, and a small network on either side of the channel."""

    family = "a link"
    source = "symbols"

    channel_encoder_width: int = Field(default=256, ge=1, le=65536)
    channel_decoder_width: int = Field(default=512, ge=1, le=65536)
    symbols_per_token: int = Field(default=8, ge=1, le=256)


class Shortcuts(Frozen):
    """What `export` found to make decoding faster. Neither changes a result.

    `shortlist` is how many of the output layer's longest rows usually suffice to prove which token
    is best, or 0 where all are needed. `guess_width` is the draft head's hidden size, or 0 where
    the output layer drafts straight from the channel decoder's output.
    """

    shortlist: int = Field(default=0, ge=0, multiple_of=256)
    guess_width: int = Field(default=0, ge=0, le=65536)


# The draft head reads this many tokens' symbols, from half as many before its own.
DRAFT_WINDOW = 8
# A token whose received values pass this, 36 dB over the signal, is scaled down to fit fp16.
PEAK_VALUE = 64.0
