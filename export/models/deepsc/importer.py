"""The public DeepSC code's tensors as our model."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor

from export.models.deepsc.statedict import LAYERS, read_tensors
from reference import DeepSC
from runtime.bundle.config import LayerConfig
from runtime.bundle.positions import sinusoids
from runtime.errors import InputError, explain
from runtime.models.deepsc.config import Config

PUBLIC_MAX_TOKENS = 31
_TABLES = {f"{side}.embedding.positions": f"{side}.pos_encoding.pe" for side in ("encoder", "decoder")}


def public_names(config: Config) -> dict[str, list[str]]:
    """For each of our modules, the public ones whose rows it stacks."""
    names = {
        "encoder.embedding.tokens": ["encoder.embedding"],
        "channel_encoder.up": ["channel_encoder.0"],
        "channel_encoder.down": ["channel_encoder.2"],
        "channel_decoder.widen": ["channel_decoder.linear1"],
        "channel_decoder.inner.up": ["channel_decoder.linear2"],
        "channel_decoder.inner.down": ["channel_decoder.linear3"],
        "channel_decoder.norm": ["channel_decoder.layernorm"],
        "decoder.embedding.tokens": ["decoder.embedding"],
        "output": ["dense"],
    }

    def layer(mha: str, last_norm: str) -> dict[str, list[str]]:
        return {
            "attention.inner.query_key_value": [f"{mha}.wq", f"{mha}.wk", f"{mha}.wv"],
            "attention.inner.out": [f"{mha}.dense"],
            "attention.norm": ["layernorm1"],
            "feed_forward.inner.up": ["ffn.w_1"],
            "feed_forward.inner.down": ["ffn.w_2"],
            "feed_forward.norm": [last_norm],
        }

    cross = {
        "cross.inner.query": ["src_mha.wq"],
        "cross.inner.key_value": ["src_mha.wk", "src_mha.wv"],
        "cross.inner.out": ["src_mha.dense"],
        "cross.norm": ["layernorm2"],
    }
    for side, layers, parts in (
        ("encoder", config.encoder_layers, layer("mha", "layernorm2")),
        ("decoder", config.decoder_layers, layer("self_mha", "layernorm3") | cross),
    ):
        for i in range(layers):
            for ours, theirs in parts.items():
                names[f"{side}.layers.{i}.{ours}"] = [f"{side}.{side[:3]}_layers.{i}.{t}" for t in theirs]
    return names


def _infer_config(tensors: Mapping[str, Tensor], heads: int, max_tokens: int) -> Config:
    """Read each size from several tensors by majority, so that a bad tensor is the one blamed."""

    def size(default: int, *sources: tuple[str, int]) -> int:
        found = [
            tensor.shape[axis]
            for pattern, axis in sources
            for name, tensor in tensors.items()
            if re.fullmatch(pattern, name) and tensor.dim() > axis
        ]
        return max(found, key=found.count, default=default)

    def layers(prefix: str) -> int:
        matches = (re.match(rf"{prefix}\.(\d+)\.", name) for name in tensors)
        return max((int(match[1]) + 1 for match in matches if match), default=1)

    def hidden(default: int, up: str, down: str) -> int:
        return size(default, (rf"{up}\.(weight|bias)", 0), (rf"{down}\.weight", 1))

    return Config(
        vocabulary=size(4, (r"dense\.(weight|bias)|..coder\.embedding\.weight", 0)),
        layer=LayerConfig(
            width=size(128, (r".*layernorm\d?\.weight", 0)),
            heads=heads,
            feed_forward=hidden(512, r".*ffn\.w_1", r".*ffn\.w_2"),
        ),
        max_tokens=max_tokens,
        encoder_layers=layers(r"encoder\.enc_layers"),
        decoder_layers=layers(r"decoder\.dec_layers"),
        channel_encoder_width=hidden(256, r"channel_encoder\.0", r"channel_encoder\.2"),
        channel_decoder_width=hidden(512, r"channel_decoder\.linear2", r"channel_decoder\.linear3"),
        symbols_per_token=hidden(16, r"channel_encoder\.2", r"channel_decoder\.linear1") // 2,
    )


def _state(path: Path, tensors: Mapping[str, Tensor], config: Config) -> dict[str, Tensor]:
    """Our state dict, without positions. Every faulty tensor is listed in one error."""
    with torch.device("meta"):
        (empty := DeepSC(config)).require_size()
        wanted = empty.state_dict()
    modules = public_names(config)
    sources: dict[str, list[str]] = {}
    shapes: dict[str, list[int]] = {}
    for ours, template in wanted.items():
        module, kind = ours.rsplit(".", 1)
        sources[ours] = [f"{theirs}.{kind}" for theirs in modules[module]]
        for name in sources[ours]:
            shapes[name] = [len(template) // len(sources[ours]), *template.shape[1:]]
    for name in _TABLES.values():
        if name in tensors:
            rows = max([1, *tensors[name].shape[:-1]])
            shapes[name] = [1, rows, config.layer.width]
    faults = []
    for name, shape in shapes.items():
        if name not in tensors:
            faults.append(f"{name} is missing")
        elif list(tensors[name].shape) != shape:
            faults.append(f"{name} has shape {list(tensors[name].shape)}, not {shape}")
        elif not tensors[name].is_floating_point() or not tensors[name].isfinite().all():
            faults.append(f"{name} holds NaN, infinity or integers")
    faults += [f"{name} is no part of DeepSC" for name in tensors if name not in shapes]
    if faults:
        raise InputError(f"{path} cannot be imported:\n  " + "\n  ".join(faults))
    return {ours: torch.cat([tensors[name] for name in names]) for ours, names in sources.items()}


def _is_sinusoid(table: Tensor) -> bool:
    """Whether `table[positions, width]` is, within the rounding of the coarsest type that holds it."""
    kinds = [kind for kind in (torch.float16, torch.bfloat16) if table.to(kind).float().equal(table)]
    rounding = max((torch.finfo(kind).eps / 2 for kind in kinds), default=0)
    error = (table - torch.tensor(sinusoids(*table.shape))).abs().max()
    return bool(error <= rounding + 2e-4)  # the public code computes its angles in fp32


def _own_positions(tensors: Mapping[str, Tensor], most: int) -> dict[str, Tensor]:
    """Up to `most` rows of each position table that is not the sinusoid, under our names."""
    tables = {ours: tensors[theirs][0, :most].float() for ours, theirs in _TABLES.items() if theirs in tensors}
    return {name: table for name, table in tables.items() if not _is_sinusoid(table)}


def import_deepsc(
    path: Path, heads: int, max_tokens: int | None = None, report: Callable[[str], None] = lambda message: None
) -> DeepSC:
    """The fp32 model in a public checkpoint, with `heads` taken on trust."""
    tensors = read_tensors(path, report)
    if not any(map(LAYERS.match, tensors)):
        held = ", ".join(list(tensors)[:3]) or "none"
        raise InputError(f"{path} is not a DeepSC checkpoint: it has no such layers (first tensors: {held}).")
    for name in _TABLES.values():
        if name in tensors and tensors[name].squeeze().dim() == 2:  # some scripts have the batch's axis second, or none
            tensors[name] = tensors[name].squeeze()[None]
    try:
        config = _infer_config(tensors, heads, max_tokens or PUBLIC_MAX_TOKENS)
        state = _state(path, tensors, config)
        if own := _own_positions(tensors, config.max_tokens):
            rows = min(map(len, own.values()))
            if max_tokens and rows < max_tokens:
                raise InputError(f"The position table in {path} has {rows} rows. Give --max-tokens {rows} or less.")
            report(f"Its position table is not the sinusoid, so the bundle holds the table's first {rows} rows.")
            usual = torch.tensor(sinusoids(rows, config.layer.width))
            state |= {name: own.get(name, usual)[:rows] for name in _TABLES}
            config = _with_layer(_infer_config(tensors, heads, rows), learned_positions=True)
    except ValidationError as error:
        raise InputError(f"{path} cannot be imported: {explain(error)}.") from None
    return _loaded(config, state)


def with_heads(model: DeepSC, heads: int) -> DeepSC:
    """The same weights, with attention cut into `heads`, which must divide the width."""
    return _loaded(_with_layer(model.config, heads=heads), model.state_dict())


def _with_layer(config: Config, **changes: object) -> Config:
    return config.model_copy(update={"layer": config.layer.model_copy(update=changes)})


def _loaded(config: Config, state: Mapping[str, Tensor]) -> DeepSC:
    model = DeepSC(config)
    model.load_state_dict(state)
    return model.eval().requires_grad_(False)
