"""Checkpoints in the public DeepSC code's format, and the network they describe, written plainly.

`plain_link` shares no code with `reference`, so it checks both the import and the model.
"""

import json
import math
import string
from itertools import islice, product

import torch
from torch.nn import functional


def position_table(width, rows=40, base=10000):
    waves = [
        [(math.cos if i % 2 else math.sin)(t / base ** (i // 2 * 2 / width)) for i in range(width)] for t in range(rows)
    ]
    return torch.tensor([waves])


def random_checkpoint(words=300, width=48, hidden=100, layers=(1, 2), values=6, coder=(40, 72), seed=0):
    generator = torch.Generator().manual_seed(seed)
    tensors = {}

    def linear(name, inputs, outputs, gain=1.0):
        tensors[f"{name}.weight"] = torch.randn(outputs, inputs, generator=generator) * gain / inputs**0.5
        tensors[f"{name}.bias"] = torch.randn(outputs, generator=generator) * 0.1

    def layer(name, attentions):
        for attention, part in product(attentions, ("wq", "wk", "wv", "dense")):
            linear(f"{name}.{attention}.{part}", width, width, 1.5 if attention == "src_mha" else 1.0)
        linear(f"{name}.ffn.w_1", width, hidden)
        linear(f"{name}.ffn.w_2", hidden, width)
        for i in range(len(attentions) + 1):
            norm(f"{name}.layernorm{i + 1}")

    def norm(name):
        tensors[f"{name}.weight"] = 1 + torch.randn(width, generator=generator) * 0.1
        tensors[f"{name}.bias"] = torch.randn(width, generator=generator) * 0.1

    for side in ("encoder", "decoder"):
        tensors[f"{side}.embedding.weight"] = torch.randn(words, width, generator=generator) * 2 / width**0.5
        tensors[f"{side}.pos_encoding.pe"] = position_table(width)
    for i in range(layers[0]):
        layer(f"encoder.enc_layers.{i}", ["mha"])
    for i in range(layers[1]):
        layer(f"decoder.dec_layers.{i}", ["self_mha", "src_mha"])
    linear("channel_encoder.0", width, coder[0])
    linear("channel_encoder.2", coder[0], values)
    linear("channel_decoder.linear1", values, width)
    linear("channel_decoder.linear2", width, coder[1])
    linear("channel_decoder.linear3", coder[1], width)
    norm("channel_decoder.layernorm")
    linear("dense", width, words, 3.0)
    # As after training with weight decay: ever shorter rows, and one shared by all unseen words.
    tensors["dense.weight"] *= (0.5 ** (torch.arange(words) / 100))[:, None]
    tensors["dense.weight"][words // 2 - 1 :] = 0.01
    tensors["dense.bias"][words // 2 - 1 :] = -0.02
    tensors["dense.bias"][:3] = torch.tensor([-9.0, -9.0, 3.0])  # so that frames end, after varied lengths
    return {name: tensor if name.endswith(".pe") else tensor.half().float() for name, tensor in tensors.items()}


def write_vocabulary(path, words=300):
    spelled = ["<PAD>", "<START>", "<END>", "<UNK>", "", "!", "the", "vote", "cafe", "end"]
    spelled += ["q" + "".join(w) for w in islice(product(string.ascii_lowercase, repeat=3), words - len(spelled))]
    path.write_text(json.dumps({"token_to_idx": {word: i for i, word in enumerate(spelled)}}))
    return path


def plain_link(tensors, heads, tokens, prefix):
    """The unit-energy values for one frame of `tokens`, and the logits behind `prefix` with no noise."""

    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(name, x):
        return functional.layer_norm(x, x.shape[1:], tensors[f"{name}.weight"], tensors[f"{name}.bias"], 1e-6)

    def embed(side, ids):
        x = tensors[f"{side}.embedding.weight"][ids]
        return x * x.shape[1] ** 0.5 + tensors[f"{side}.pos_encoding.pe"][0, : len(ids)]

    def attention(name, x, source, causal=False):
        parts = (linear(f"{name}.{w}", y).chunk(heads, 1) for w, y in (("wq", x), ("wk", source), ("wv", source)))
        mask = torch.full((len(x), len(source)), -math.inf).triu(1) if causal else 0
        mixed = [(q @ k.T / q.shape[1] ** 0.5 + mask).softmax(1) @ v for q, k, v in zip(*parts, strict=True)]
        return x + linear(f"{name}.dense", torch.cat(mixed, 1))

    def feed_forward(name, x):
        return x + linear(f"{name}.ffn.w_2", linear(f"{name}.ffn.w_1", x).relu())

    def layers(stem):
        return sorted({".".join(name.split(".")[:3]) for name in tensors if name.startswith(stem)})

    x = embed("encoder", tokens)
    for name in layers("encoder.enc_layers"):
        x = norm(f"{name}.layernorm1", attention(f"{name}.mha", x, x))
        x = norm(f"{name}.layernorm2", feed_forward(name, x))
    values = linear("channel_encoder.2", linear("channel_encoder.0", x).relu())
    values = values / values.square().mean().sqrt()
    a = linear("channel_decoder.linear1", values)
    inner = linear("channel_decoder.linear3", linear("channel_decoder.linear2", a.relu()).relu())
    memory = norm("channel_decoder.layernorm", a + inner)
    x = embed("decoder", prefix)
    for name in layers("decoder.dec_layers"):
        x = norm(f"{name}.layernorm1", attention(f"{name}.self_mha", x, x, causal=True))
        x = norm(f"{name}.layernorm2", attention(f"{name}.src_mha", x, memory))
        x = norm(f"{name}.layernorm3", feed_forward(name, x))
    return values / 2**0.5, linear("dense", x)
