"""A model's sizes as the kernels see them: padded, and known when they compile."""

from dataclasses import dataclass
from typing import Self

from triton import cdiv, next_power_of_2

from runtime.bundle.config import EncoderDecoderConfig, LinkConfig

BLOCK_ELEMENTS = 128 * 128


@dataclass(frozen=True)
class Shape:
    """Every weight matrix is cut into blocks of `[block, lanes]`, padded with zeros.

    Attributes:
        lanes: The width, padded to 128, 256 or 512.
        head: A head's width, padded to a power of two of at least 16.
        inner: The width of all padded heads together, a multiple of `group`.
        group: How much of `inner` one attention program takes.
        span: A frame's positions, padded to a power of two of at least 32.
        values: Real numbers sent for each token.
        score_scale: Turns a product of query and key into an exponent of 2.
        overlap: Whether a kernel may launch while the one before it still runs (sm_90 and later).
    """

    width: int
    lanes: int
    block: int
    head: int
    inner: int
    group: int
    span: int
    steps: int
    values: int
    epsilon: float
    score_scale: float
    overlap: bool

    @classmethod
    def of(cls, config: EncoderDecoderConfig, overlap: bool) -> Self:
        layer = config.layer
        lanes = max(128, next_power_of_2(layer.width))
        head = max(16, next_power_of_2(layer.head_width))
        group = max(128, head)
        return cls(
            width=layer.width,
            lanes=lanes,
            block=BLOCK_ELEMENTS // lanes,
            head=head,
            inner=cdiv(layer.heads * head, group) * group,
            group=group,
            span=max(32, next_power_of_2(config.max_tokens)),
            steps=config.steps,
            values=2 * config.symbols_per_token if isinstance(config, LinkConfig) else 1,
            epsilon=layer.norm_epsilon,
            score_scale=layer.head_width**-0.5 * 1.4426950408889634,
            overlap=overlap,
        )

    @property
    def fits_one_program(self) -> bool:
        """Whether a whole frame, and each attention matrix, fits one multiprocessor."""
        return (self.lanes, self.inner, self.span) == (128, 128, 32)

    def pairs(self, features: int) -> int:
        """Pairs of blocks in a feed-forward network. Triton 3.6 miscompiles a loop of one for sm_90."""
        return max(2, self.blocks(features)) if features else 0

    def blocks(self, features: int) -> int:
        return int(cdiv(features, self.block))
