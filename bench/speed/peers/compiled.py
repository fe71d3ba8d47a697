"""Compiled PyTorch on a GPU, the strongest peer there.

It has fp16, a static cache, a vocabulary padded to a multiple of 128, `torch.compile` on the front
and on the step, and the whole pipeline in one CUDA graph. It is charged for no host copy, no fading
and only the mean frame's steps.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bench.speed.systems import Case, Send
from reference import load_model
from reference.nn.sequence import SequenceNetwork
from reference.nn.transformer import CrossAttention, KeysValues, SelfAttention, additive_mask, prefix_mask
from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.errors import EngineUnavailableError
from runtime.text.tokens import BOS, PAD


def summed_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """For a query or a few, the compiler fuses this into faster kernels than PyTorch's own attention."""
    weights = ((queries[:, :, :, None] * keys[:, :, None]).sum(4) * scale + mask).softmax(3)
    return (weights[..., None] * values[:, :, None]).sum(3)


def with_summed_attention(model: SequenceNetwork) -> SequenceNetwork:
    model = copy.deepcopy(model)
    for module in model.decoder.modules():
        if isinstance(module, SelfAttention | CrossAttention):
            module.mix = summed_attention
    return model


class StaticPipeline:
    """The pipeline at fixed shapes. Hypotheses share one cache through a mask, so a beam never copies it."""

    def __init__(
        self, model: SequenceNetwork, prepare: Callable[[Callable], Callable] = lambda function: function
    ) -> None:
        self._model = model
        padding = -model.config.vocabulary % 128
        self._weight = functional.pad(model.output.weight, (0, 0, 0, padding))
        self._bias = functional.pad(model.output.bias, (0, padding), value=-1e4)
        self._front, self._step = prepare(self._front_half), prepare(self._one_step)

    def _front_half(self, tokens: Tensor, deviation: Tensor) -> tuple[list[KeysValues], Tensor]:
        model = self._model
        sent = model.sent(tokens)
        memory = model.cross_attention(sent + deviation * torch.randn_like(sent) if sent.numel() else tokens)
        mask = prefix_mask((tokens != PAD).sum(1), tokens.shape[1], model.dtype)
        return [KeysValues(keys.contiguous(), values.contiguous()) for keys, values in memory], mask

    def _one_step(
        self, history: Tensor, scores: Tensor, ancestry: Tensor, position: Tensor,
        memory: list[KeysValues], memory_mask: Tensor, cache: list[KeysValues],
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
        (batch, beam, length), device = history.shape, history.device
        slots = position * beam + torch.arange(beam, device=device)
        ancestry = ancestry | (torch.arange(ancestry.shape[2], device=device) == slots[:, None])
        tokens = history.index_select(2, position)[:, :, 0]
        mask = additive_mask(ancestry, self._model.dtype)
        hidden = self._model.decoder(tokens, position, mask, memory, memory_mask, cache, slots.expand(batch, -1))
        logits = functional.linear(hidden, self._weight, self._bias)
        if beam == 1:
            predicted = logits.argmax(1, keepdim=True)
        else:
            best, predicted = logits.topk(beam)
            totals = scores.reshape(-1, 1) + best - logits.float().logsumexp(1, keepdim=True)
            scores, chosen = totals.view(batch, -1).topk(beam)
            parents = torch.arange(batch, device=device)[:, None], chosen // beam
            predicted = predicted.view(batch, -1).gather(1, chosen)
            history = history[parents]
            ancestry = ancestry[parents]
        history = torch.where(torch.arange(length, device=device) == position + 1, predicted[:, :, None], history)
        return history, scores, ancestry, position + 1

    @torch.no_grad()
    def __call__(self, tokens: Tensor, deviation: Tensor, beam: int, steps: int) -> Tensor:
        """The best hypothesis of each frame after `steps` steps."""
        memory, memory_mask = self._front(tokens, deviation)
        batch, heads, _, head_width = memory[0].keys.shape
        length = self._model.config.max_tokens
        slots = -(-length * beam // 8) * 8
        cache = [
            KeysValues(*(x.new_zeros(batch, heads, slots, head_width) for x in cross_attention))
            for cross_attention in memory
        ]
        history = torch.full((batch, beam, length), BOS, device=tokens.device)
        scores = torch.full((batch, beam), -torch.inf, device=tokens.device)
        scores[:, 0].zero_()
        ancestry = torch.zeros(batch, beam, slots, dtype=torch.bool, device=tokens.device)
        state = history, scores, ancestry, torch.zeros(1, dtype=torch.long, device=tokens.device)
        for _ in range(steps):
            state = self._step(*state, memory, memory_mask, cache)
        return state[0][:, 0, : steps + 1]


class CompiledPeer:
    """Small batches try PyTorch's own attention too, which is several times slower on large ones."""

    precision: Precision = "fp16"
    device = "cuda"

    def __init__(self, bundle: Path, precision: Precision | None = None) -> None:
        if not torch.cuda.is_available():
            raise EngineUnavailableError("The compiled peer needs a GPU, and PyTorch sees none.")
        torch._dynamo.config.recompile_limit = 256
        model = load_model(Bundle(bundle, graphs=False)).to("cuda", torch.float16)
        compiled = partial(torch.compile, dynamic=False, fullgraph=True)
        self._length = model.config.max_tokens
        self._pipelines = StaticPipeline(with_summed_attention(model), compiled), StaticPipeline(model, compiled)

    def variants(self, case: Case, batch: int, steps: int) -> Sequence[Send]:
        channel = case.make_channel()
        deviation = torch.tensor((channel.noise_variance / 2) ** 0.5 if channel else 0.0, device="cuda")
        tokens = torch.zeros(batch, self._length, dtype=torch.int32, device="cuda")
        graphs: dict[StaticPipeline, torch.cuda.CUDAGraph] = {}

        def send(pipeline: StaticPipeline, first: np.ndarray) -> None:
            if pipeline not in graphs:
                tokens[:, : first.shape[1]] = torch.tensor(first)
                pipeline(tokens, deviation, case.beam, steps)
                graphs[pipeline] = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graphs[pipeline]):
                    pipeline(tokens, deviation, case.beam, steps)
            graphs[pipeline].replay()
            torch.cuda.synchronize()

        return [partial(send, pipeline) for pipeline in self._pipelines[: 2 if batch <= 8 else 1]]
