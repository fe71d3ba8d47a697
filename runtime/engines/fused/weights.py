"""A bundle's weights, laid out in the order that the kernels read them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from runtime.arrays import resized
from runtime.bundle.config import EncoderDecoderConfig, Shortcuts
from runtime.bundle.positions import sinusoids
from runtime.decoding.vocabulary import NO_MASS, sort_vocabulary
from runtime.engines.fused.shape import Shape


class Embedding(NamedTuple):
    """An embedding: fp16 `tokens[vocabulary, lanes]` and fp32 `positions[span, lanes]`."""

    tokens: Tensor
    positions: Tensor


class Vocabulary(NamedTuple):
    """`SortedVocabulary` without its matrix, padded to whole blocks."""

    ids: Tensor
    bias: Tensor
    reach: Tensor
    ceiling: Tensor
    left_out: Tensor


class _Packer:
    """Collects `[block, lanes]` matrices, each with three vectors: a bias, and a norm's gain and shift.

    A block that reads the residual stream holds `block` outputs as its rows. One that writes to the
    stream holds `block` inputs as its rows, and the last such block of a sublayer has its vectors.
    Square blocks all hold outputs as rows, so that the frame tier can treat them alike.
    """

    def __init__(self, weights: Mapping[str, np.ndarray], config: EncoderDecoderConfig, shape: Shape) -> None:
        self.weights = weights
        self.layer = config.layer
        self.shape = shape
        self.matrices: list[np.ndarray] = []
        self.vectors: list[np.ndarray] = []

    def _cut(self, matrix: np.ndarray) -> list[np.ndarray]:
        count = self.shape.blocks(len(matrix))
        return np.split(resized(resized(matrix, self.shape.lanes), count * self.shape.block, axis=0), count)

    def _vectors(self, *vectors: np.ndarray) -> np.ndarray:
        return resized(resized(np.stack(vectors).astype(np.float32), self.shape.lanes), 3, axis=0)

    def _by_head(self, rows: np.ndarray) -> np.ndarray:
        """Pad each head's rows, and then the heads."""
        heads = resized(rows.reshape(self.layer.heads, self.layer.head_width, -1), self.shape.head)
        return resized(heads.reshape(-1, heads.shape[2]), self.shape.inner, axis=0)

    def _reading(self, weight: np.ndarray, bias: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        biases = self._cut(bias.reshape(-1, 1))
        return [(w, self._vectors(b[:, 0])) for w, b in zip(self._cut(weight), biases, strict=True)]

    def _writing(
        self, name: str, norm: str | None, pad: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        weight = self.weights[f"{name}.weight"].T
        blocks = self._cut(pad(weight))
        if self.shape.block == self.shape.lanes:
            blocks = [block.T for block in blocks]
        affine = [self.weights[f"{norm}.{part}"] for part in ("weight", "bias")] if norm else []
        last = self._vectors(self.weights[f"{name}.bias"], *affine)
        return [(block, last if block is blocks[-1] else np.zeros_like(last)) for block in blocks]

    def _add(self, blocks: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self.matrices += [matrix for matrix, _ in blocks]
        self.vectors += [vectors for _, vectors in blocks]

    def heads(self, name: str, *order: int) -> None:
        """The parts of a joined projection to heads, in the given order."""
        weight, bias = (np.split(self.weights[f"{name}.{part}"], len(order)) for part in ("weight", "bias"))
        for i in order:
            self._add(self._reading(self._by_head(weight[i]), self._by_head(bias[i])))

    def linear(self, name: str) -> None:
        self._add(self._writing(name, None))

    def feed_forward(self, name: str, norm: str | None = None) -> None:
        hidden = self.shape.pairs(len(self.weights[f"{name}.up.bias"])) * self.shape.block
        up = self._reading(*(resized(self.weights[f"{name}.up.{part}"], hidden, 0) for part in ("weight", "bias")))
        down = self._writing(f"{name}.down", norm, partial(resized, size=hidden, axis=0))
        self._add([block for pair in zip(up, down, strict=True) for block in pair])

    def transformer_layer(self, name: str, cross: bool) -> None:
        self.heads(f"{name}.attention.inner.query_key_value", 1, 2, 0)
        self._add(self._writing(f"{name}.attention.inner.out", f"{name}.attention.norm", self._by_head))
        if cross:
            self.heads(f"{name}.cross.inner.query", 0)
            self._add(self._writing(f"{name}.cross.inner.out", f"{name}.cross.norm", self._by_head))
        self.feed_forward(f"{name}.feed_forward.inner", f"{name}.feed_forward.norm")


class PackedWeights:
    """The encoder from block 0, then any channel encoder, `receiver` and `decoder` (block numbers)."""

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        config: EncoderDecoderConfig,
        shortcuts: Shortcuts,
        shape: Shape,
        device: torch.device,
    ) -> None:
        def upload(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(array).to(device, dtype).contiguous()

        def descriptor(matrix: np.ndarray) -> TensorDescriptor:
            return TensorDescriptor.from_tensor(upload(matrix, torch.float16), [shape.block, shape.lanes])

        def table(side: str) -> Embedding:
            fixed = sinusoids(config.max_tokens, shape.width)
            positions = resized(weights.get(f"{side}.embedding.positions", fixed), shape.span, axis=0)
            tokens = weights[f"{side}.embedding.tokens.weight"]
            return Embedding(
                upload(resized(tokens, shape.lanes), torch.float16), upload(resized(positions, shape.lanes))
            )

        packer = _Packer(weights, config, shape)
        for i in range(config.encoder_layers):
            packer.transformer_layer(f"encoder.layers.{i}", cross=False)
        if coded := config.source == "symbols":
            packer.feed_forward("channel_encoder")
        self.receiver = len(packer.matrices)
        if coded:
            packer.linear("channel_decoder.widen")
            packer.feed_forward("channel_decoder.inner", "channel_decoder.norm")
        for i in range(config.decoder_layers):
            packer.heads(f"decoder.layers.{i}.cross.inner.key_value", 0, 1)
        if shortcuts.guess_width:
            packer.linear("guess.window")
            packer.feed_forward("guess.inner")
        self.decoder = len(packer.matrices)
        for i in range(config.decoder_layers):
            packer.transformer_layer(f"decoder.layers.{i}", cross=True)
        self.blocks = descriptor(np.concatenate(packer.matrices))
        self.vectors = upload(np.stack(packer.vectors))
        self.encoder_table, self.decoder_table = table("encoder"), table("decoder")

        vocabulary = sort_vocabulary(weights["output.weight"], weights["output.bias"], centre=shortcuts.shortlist > 0)
        self.vocabulary_blocks = shape.blocks(len(vocabulary.ids))
        padding = (0, self.vocabulary_blocks * shape.block - len(vocabulary.ids))
        self.output_matrix = descriptor(np.pad(vocabulary.weight, (padding, (0, shape.lanes - shape.width))))
        self.vocabulary = Vocabulary(
            upload(np.pad(vocabulary.ids, padding), torch.int32),
            upload(np.pad(vocabulary.bias, padding, constant_values=NO_MASS)),
            upload(vocabulary.reach),
            upload(vocabulary.ceiling),
            upload(np.array([vocabulary.left_out])),
        )
