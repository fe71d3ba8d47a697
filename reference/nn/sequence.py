"""What the models that decode tokens share: a decoder, its stages, and their golden outputs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reference.nn.network import Network, seeded
from reference.nn.output import OutputLayer, output_layer
from reference.nn.stages import Axes, Stage
from reference.nn.transformer import KeysValues, Transformer, additive_mask, prefix_mask
from runtime.bundle.config import PRECISIONS, SequenceConfig
from runtime.bundle.golden import Golden
from runtime.decoding.search import Search
from runtime.engines.checks import check_pipeline
from runtime.engines.graphs import PRUNED, UPDATED
from runtime.engines.staged import StageEngine
from runtime.text.tokens import EOS, PAD

FRAME = ("batch", "length")
WINDOW = ("batch", "window")
_CERTAIN = 0.6  # a half, and room for rounding


def _keys_values(tensors: Mapping[str, Tensor], names: Sequence[str]) -> list[KeysValues]:
    return [KeysValues(tensors[k], tensors[v]) for k, v in zip(names[::2], names[1::2], strict=True)]


class SequenceNetwork(Network):
    """A decoder behind a source, which is received symbols, another language's tokens, or its own prompt.

    With a `shortlist`, the stages prune the output layer.
    """

    config: SequenceConfig
    decoder: Transformer
    output: nn.Linear
    precisions = PRECISIONS
    shortlist = 0

    @property
    def dtype(self) -> torch.dtype:
        return self.output.weight.dtype

    def cross_attention(self, source: Tensor) -> list[KeysValues]:
        """What each decoder layer attends to."""
        return []

    def synthetic_inputs(self, wide: bool) -> tuple[Tensor, Tensor]:
        """Made-up tokens and the source that they give: short ones first, or if `wide`, the whole range of use."""
        raise NotImplementedError

    def sent(self, tokens: Tensor) -> Tensor:
        """What the `transmit` stage gives, where there is one."""
        return torch.zeros(len(tokens), 0)

    def hidden(self, tokens: Tensor, memory: Sequence[KeysValues], lengths: Tensor) -> Tensor:
        """The decoder's last states behind each of `tokens[batch, length]`, with no cache."""
        batch, length = tokens.shape
        positions = torch.arange(length, device=tokens.device)
        causal = additive_mask((positions <= positions[:, None]).expand(batch, -1, -1), self.dtype)
        return self.decoder(tokens, positions, causal, memory, self._memory_mask(memory, lengths))

    def forward(self, source: Tensor, lengths: Tensor, tokens: Tensor) -> Tensor:
        """Logits `[batch, length, vocabulary]` behind `tokens`, for sources of `lengths` tokens."""
        return self.output(self.hidden(tokens, self.cross_attention(source), lengths)).unflatten(0, tokens.shape)

    def _memory_mask(self, memory: Sequence[KeysValues], lengths: Tensor | None) -> Tensor | None:
        return prefix_mask(lengths, memory[0].keys.shape[2], self.dtype) if memory and lengths is not None else None

    def layer_axes(self, kind: str, slots: str) -> dict[str, Axes]:
        """`kind_i` is the keys (even `i`) or values of decoder layer `i // 2`."""
        axes = "batch", self.config.layer.heads, slots, self.config.layer.head_width
        return {f"{kind}_{i}": axes for i in range(2 * self.config.decoder_layers)}

    def decoder_stages(self) -> dict[str, Stage]:
        """`decode`, and behind an encoder `extend`."""
        prompted = self.config.source == "prompt"
        output = output_layer(self.output, self.shortlist)
        memory = {} if prompted else self.layer_axes("memory", "length")
        cache = self.layer_axes("cache", "cached")

        def advance(tokens: Tensor, positions: Tensor, slots: Tensor, visible: Tensor, **state: Tensor) -> Tensor:
            cross_attention = _keys_values(state, list(memory))
            mask = additive_mask(visible, self.dtype)
            memory_mask = self._memory_mask(cross_attention, state.get("lengths"))
            return self.decoder(
                tokens, positions, mask, cross_attention, memory_mask, _keys_values(state, list(cache)), slots
            )

        def decode(output: OutputLayer, **inputs: Tensor) -> tuple[Tensor, ...]:
            return output.pick(advance(**inputs)).reshape(inputs["tokens"].shape), *(inputs[name] for name in cache)

        def extend(**inputs: Tensor) -> tuple[Tensor, ...]:
            batch, beam = inputs["tokens"].shape
            ranked = (x.reshape(batch, beam, beam) for x in output.rank(advance(**inputs), beam))
            return *ranked, *(inputs[name] for name in cache)

        updated = {UPDATED + name: axes for name, axes in cache.items()}
        inner = (*memory, *cache)
        step: dict[str, Axes] = {
            **dict.fromkeys(("tokens", "positions", "slots"), WINDOW),
            "visible": (*WINDOW, "cached"),
            **({} if prompted else {"lengths": ("batch",)}),
            **memory,
            **cache,
        }
        ranked: dict[str, Axes] = dict.fromkeys(("log_probabilities", "words"), (*WINDOW, "window"))
        stages = {"decode": Stage(partial(decode, OutputLayer(self.output)), step, {"words": WINDOW, **updated}, inner)}
        if not prompted:
            stages["extend"] = Stage(extend, step, ranked | updated, inner)
        if self.shortlist:
            stages["decode" + PRUNED] = stages["decode"]._replace(function=partial(decode, output))
        return stages

    def golden(self) -> dict[str, np.ndarray]:
        """Three of the synthetic frames, decoded with no KV cache and no draft, as no engine does.

        They are the last two and the likeliest of the others, in the hope that it is certain.
        """
        with seeded(1):
            tokens, source = self.synthetic_inputs(wide=False)
            memory = self.cross_attention(source)
            prompted = self.config.source == "prompt"
            decoded = tokens if prompted else tokens[:, :1]
            margin = torch.full(decoded.shape, torch.inf)
            score = torch.zeros(len(tokens))
            while decoded.shape[1] < self.config.max_tokens:
                hidden = self.hidden(decoded, memory, (tokens != PAD).sum(1)).unflatten(0, decoded.shape)
                logits, ranked = self.output(hidden[:, -1]).log_softmax(1).topk(2)
                ended = (decoded == EOS).any(1, keepdim=True)
                decoded = torch.cat([decoded, ranked[:, :1].int().masked_fill(ended, PAD)], 1)
                margin = torch.cat([margin, (logits[:, :1] - logits[:, 1:]).masked_fill(ended, torch.inf)], 1)
                score += logits[:, 0].masked_fill(ended[:, 0], 0)
            kept = [int(score[:-2].argmax()), -2, -1]
            fields = tokens, self.sent(tokens), source, decoded, margin, score.exp() > _CERTAIN
            return Golden(*(field[kept].contiguous().numpy() for field in fields))._asdict()

    def check(self, engine: StageEngine, expected: Mapping[str, np.ndarray]) -> None:
        check_pipeline(engine.pipeline(self.config), Golden(**expected), len(expected["tokens"]))

    def sample_runs(self, engine: StageEngine, expected: Mapping[str, np.ndarray]) -> Iterator[None]:
        """A batch first, and then one frame of the least length."""
        tokens = expected["tokens"]
        source = expected["received"]
        least = tokens.shape[1] if self.config.source == "prompt" else 2
        for part in np.s_[:, :], np.s_[:1, :least]:
            yield from self._uses(engine, tokens[part], source[part], 1)

    def calibrate(self, engine: StageEngine) -> None:
        with seeded(2):
            tokens, source = self.synthetic_inputs(wide=True)
        for _ in self._uses(engine, tokens.numpy(), source.numpy(), 3):
            pass

    def _uses(self, engine: StageEngine, tokens: np.ndarray, source: np.ndarray, stride: int) -> Iterator[None]:
        pipeline = engine.pipeline(self.config)
        lengths = (tokens != PAD).sum(1, dtype=np.int32)
        if self.config.source == "symbols":
            pipeline.transmit(tokens)
        pipeline.receive(source, lengths, Search())
        yield
        if self.config.source != "prompt":
            pipeline.receive(source[::stride], lengths[::stride], Search(3))
            yield
