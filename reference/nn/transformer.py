"""The one Transformer: encoder, decoder or decoder-only, post-norm or pre-norm.

Activations are `[rows, width]`, with the rows of a batch's sequences one after another. Only
attention needs to know the sequences apart, and it reads their number from its mask.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.bundle.config import LayerConfig
from runtime.bundle.positions import sinusoids
from runtime.text.tokens import PAD

MASK_VALUE = -32000.0  # a score that gets no weight: half of fp16's range, so that adding another to it cannot overflow


class KeysValues(NamedTuple):
    """What attention reads: keys and values, each `[batch, heads, slots, head width]`."""

    keys: Tensor
    values: Tensor

    def write(self, slots: Tensor, new: "KeysValues") -> None:
        """Put `new` at `slots[batch, positions]`, in place."""
        batch, heads = new.keys.shape[:2]
        index = torch.broadcast_tensors(
            torch.arange(batch, device=slots.device)[:, None, None],
            torch.arange(heads, device=slots.device)[None, :, None],
            slots[:, None, :].long(),
        )
        self.keys.index_put_(index, new.keys)
        self.values.index_put_(index, new.values)


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn `visible[batch, queries or 1, slots]` into what attention adds to its scores."""
    return ((~visible).to(dtype) * MASK_VALUE)[:, None]


def prefix_mask(lengths: Tensor, slots: int, dtype: torch.dtype) -> Tensor:
    """The mask that shows each sequence its first `lengths[batch]` slots."""
    return additive_mask(torch.arange(slots, device=lengths.device) < lengths[:, None, None], dtype)


class Dropout(nn.Dropout):
    """On a CPU it cuts each 64-bit draw into eight, which rounds the share to 256ths and saves most of the time."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        dropped = max(1, round(256 * self.p))
        count = input.numel()
        draws = torch.empty(-(-count // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)[:count]
        return input * draws.view_as(input).to(input.dtype).ge_(dropped).mul_(256 / (256 - dropped))


class Embedding(nn.Module):
    """Token vectors, scaled by the root of the width, plus position vectors."""

    positions: Tensor

    def __init__(self, config: LayerConfig, vocabulary: int, positions: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, config.width)
        self.scale = config.width**0.5
        if config.learned_positions:
            self.positions = nn.Parameter(torch.randn(positions, config.width) * 0.02)
        else:
            self.register_buffer("positions", torch.tensor(sinusoids(positions, config.width)), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.tokens(tokens) * self.scale + functional.embedding(positions, self.positions)
        return x.reshape(-1, self.tokens.embedding_dim)


class FeedForward(nn.Module):
    """Two linear maps with an activation between them."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: str = "relu") -> None:
        super().__init__()
        self.up = nn.Linear(inputs, hidden)
        self.activation = nn.ReLU() if activation == "relu" else nn.GELU("tanh")
        self.down = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


class _Attention(nn.Module):
    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.config = config
        self.out = nn.Linear(config.width, config.width)
        self.mix: Callable[..., Tensor] = functional.scaled_dot_product_attention

    def split(self, x: Tensor, batch: int, parts: int) -> Sequence[Tensor]:
        """Cut `[rows, parts * width]` into `parts` of `[batch, heads, positions, head width]`."""
        heads = self.config.heads
        x = x.reshape(batch, -1, parts * heads, self.config.head_width).transpose(1, 2)
        return x.split(heads, 1) if parts > 1 else (x,)

    def attend(self, queries: Tensor, keys_values: KeysValues, mask: Tensor) -> Tensor:
        mixed = self.mix(queries, *keys_values, mask, scale=self.config.head_width**-0.5)
        return self.out(mixed.transpose(1, 2).reshape(-1, self.config.width))


class SelfAttention(_Attention):
    """Attention within a sequence, or to a cache that the sequence is first written to."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__(config)
        self.query_key_value = nn.Linear(config.width, 3 * config.width)

    def forward(self, x: Tensor, mask: Tensor, cache: KeysValues | None, slots: Tensor | None) -> Tensor:
        queries, keys, values = self.split(self.query_key_value(x), mask.shape[0], 3)
        if cache is None or slots is None:
            return self.attend(queries, KeysValues(keys, values), mask)
        cache.write(slots, KeysValues(keys, values))
        return self.attend(queries, cache, mask)


class CrossAttention(_Attention):
    """Attention to another sequence, whose entries are computed once."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__(config)
        self.query = nn.Linear(config.width, config.width)
        self.key_value = nn.Linear(config.width, 2 * config.width)

    def keys_values(self, memory: Tensor, batch: int) -> KeysValues:
        return KeysValues(*self.split(self.key_value(memory), batch, 2))

    def forward(self, x: Tensor, memory: KeysValues, mask: Tensor) -> Tensor:
        return self.attend(self.split(self.query(x), mask.shape[0], 1)[0], memory, mask)


class Residual(nn.Module):
    """A sublayer with its skip connection, dropout and norm."""

    def __init__(self, config: LayerConfig, inner: nn.Module, dropout: float) -> None:
        super().__init__()
        self.inner = inner
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.pre_norm = config.pre_norm

    def forward(self, x: Tensor, *context: object) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(self.inner(self.norm(x), *context))
        return self.norm(x + self.dropout(self.inner(x, *context)))


class Layer(nn.Module):
    """Self-attention, cross-attention if asked for, and a feed-forward network."""

    def __init__(self, config: LayerConfig, cross: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        mlp = FeedForward(config.width, config.feed_forward, config.width, config.activation)
        self.attention = Residual(config, SelfAttention(config), dropout)
        self.cross = Residual(config, CrossAttention(config), dropout) if cross else None
        self.feed_forward = Residual(config, mlp, dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        memory: KeysValues | None = None,
        memory_mask: Tensor | None = None,
        cache: KeysValues | None = None,
        slots: Tensor | None = None,
    ) -> Tensor:
        x = self.attention(x, mask, cache, slots)
        if self.cross is not None:
            x = self.cross(x, memory, memory_mask)
        return self.feed_forward(x)


class Transformer(nn.Module):
    """An embedding and a stack of layers. The masks decide whether it encodes or decodes."""

    def __init__(
        self,
        config: LayerConfig,
        layers: int,
        vocabulary: int,
        positions: int,
        cross: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = Embedding(config, vocabulary, positions)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(Layer(config, cross, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon) if config.pre_norm else nn.Identity()

    def encode(self, tokens: Tensor) -> Tensor:
        """Hidden states `[batch * length, width]` where each token sees all others but padding."""
        mask = additive_mask((tokens != PAD)[:, None], self.embedding.tokens.weight.dtype)
        return self(tokens, torch.arange(tokens.shape[1], device=tokens.device), mask)

    def cross_keys_values(self, memory: Tensor, batch: int) -> list[KeysValues]:
        """Each layer's keys and values for `memory[rows, width]`."""
        return [m.keys_values(memory, batch) for m in self.modules() if isinstance(m, CrossAttention)]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor,
        memory: Sequence[KeysValues] = (),
        memory_mask: Tensor | None = None,
        cache: Sequence[KeysValues] = (),
        slots: Tensor | None = None,
    ) -> Tensor:
        """Hidden states `[batch * length, width]` for `tokens[batch, length]`.

        With a cache, the tokens' entries are written at `slots` and `mask` spans the cache's slots.
        """
        x = self.dropout(self.embedding(tokens, positions))
        for i, layer in enumerate(self.layers):
            x = layer(x, mask, memory[i] if memory else None, memory_mask, cache[i] if cache else None, slots)
        return self.norm(x)
