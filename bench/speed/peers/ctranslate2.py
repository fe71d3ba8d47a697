"""CTranslate2 on the CPU, with the model's own Transformer layers and vocabulary.

It cannot run a link's channel coder, so it is spared that work. Its output then means nothing, and it
is held to the mean frame's steps. Its input is turned into strings outside the timing.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from ctranslate2.specs import TransformerSpec

from bench.speed.systems import Case, Send
from runtime.bundle import Bundle
from runtime.bundle.config import EncoderDecoderConfig, Precision
from runtime.bundle.manifest import WEIGHTS
from runtime.bundle.positions import sinusoids
from runtime.errors import EngineUnavailableError
from runtime.process import available_cores
from runtime.text.tokens import BOS, EOS, PAD


def convert(bundle: Bundle, folder: str) -> None:
    """Save the bundle's encoder, decoder and output layer as a CTranslate2 model, with ids for tokens."""
    config = bundle.config(EncoderDecoderConfig)
    weights = {name: array.astype(np.float32) for name, array in bundle.tensors(WEIGHTS).items()}
    spec = TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers), config.layer.heads, pre_norm=False
    )

    def linear(target: Any, name: str) -> None:
        target.weight = weights[f"{name}.weight"]
        target.bias = weights[f"{name}.bias"]

    def sublayer(target: Any, linears: Sequence[Any], name: str, *parts: str) -> None:
        target.layer_norm.gamma = weights[f"{name}.norm.weight"]
        target.layer_norm.beta = weights[f"{name}.norm.bias"]
        for part, module in zip(parts, linears, strict=True):
            linear(module, f"{name}.inner.{part}")

    fixed = sinusoids(config.max_tokens + 1, config.layer.width)
    for side, stack, table in (
        ("encoder", spec.encoder, spec.encoder.embeddings[0]),
        ("decoder", spec.decoder, spec.decoder.embeddings),
    ):
        table.weight = weights[f"{side}.embedding.tokens.weight"]
        stack.position_encodings.encodings = weights.get(f"{side}.embedding.positions", fixed)
        for i, layer in enumerate(stack.layer):
            name = f"{side}.layers.{i}"
            own = layer.self_attention
            ffn = layer.ffn
            sublayer(own, own.linear, f"{name}.attention", "query_key_value", "out")
            sublayer(ffn, (ffn.linear_0, ffn.linear_1), f"{name}.feed_forward", "up", "down")
            if side == "decoder":
                sublayer(layer.attention, layer.attention.linear, f"{name}.cross", "query", "key_value", "out")
    linear(spec.decoder.projection, "output")
    spellings = list(map(str, range(config.vocabulary)))
    spec.register_source_vocabulary(spellings)
    spec.register_target_vocabulary(spellings)
    spec.config.bos_token = spec.config.decoder_start_token = str(BOS)
    spec.config.eos_token, spec.config.unk_token = str(EOS), str(PAD)
    spec.config.layer_norm_epsilon = config.layer.norm_epsilon
    spec.validate()
    spec.optimize()
    spec.save(folder)


class CTranslate2Peer:
    """Every way of dividing the cores, and several batch sizes, are tried for each measurement."""

    device = "cpu"

    def __init__(self, bundle: Path, precision: Precision | None = None) -> None:
        self.precision = precision or "fp32"
        if self.precision == "fp16":
            raise EngineUnavailableError("The ctranslate2 peer computes in fp32 or int8 on a CPU.")
        cores = available_cores()
        kind = "int8" if self.precision == "int8" else "float32"
        with tempfile.TemporaryDirectory() as folder:
            convert(Bundle(bundle, graphs=False), folder)
            self.workers = ctranslate2.Translator(folder, compute_type=kind, inter_threads=cores, intra_threads=1)
            self.team = ctranslate2.Translator(folder, compute_type=kind, inter_threads=1, intra_threads=cores)
        self._cores = cores

    @staticmethod
    def prepare(tokens: np.ndarray) -> list[list[str]]:
        return [[str(token) for token in frame if token != PAD] for frame in tokens.tolist()]

    def variants(self, case: Case, batch: int, steps: int) -> Sequence[Send]:
        options = {"beam_size": case.beam, "min_decoding_length": steps, "max_decoding_length": steps}
        sizes = {min(size // case.beam + 1, -(-batch // self._cores)) for size in (31, 63, 127)}
        variants = [(self.workers, size) for size in sorted(sizes)] + [(self.team, min(batch, 64))]
        return [partial(runner.translate_batch, max_batch_size=size, **options) for runner, size in variants]
