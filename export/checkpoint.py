"""Reading the checkpoints that the public DeepSC code saves."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import Tensor

from reference import DeepSC
from runtime.architecture import DeepSCConfig, LayerConfig
from runtime.errors import InputError, explain
from runtime.files import parsing, require_size

MAX_CHECKPOINT_BYTES = 4 << 30
_SUFFIXES = (".pth", ".pt", ".safetensors")
_LAYERS = re.compile(r"encoder\.enc_layers\.|decoder\.dec_layers\.")


def find_checkpoint(path: Path) -> Path:
    """`path` itself or, for a folder, its checkpoint with the highest number."""
    if not path.is_dir():
        return path
    files = [file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES]
    if not files:
        raise InputError(f"{path} holds no .pth or .safetensors file.")
    return max(files, key=lambda file: ([int(n) for n in re.findall(r"\d+", file.stem)], file.name))


def _load(path: Path) -> object:
    require_size(path, path.stat().st_size, MAX_CHECKPOINT_BYTES)
    with parsing(path, "a checkpoint of safetensors, or of torch.save with its default pickle protocol") as file:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if _is_before_zip(path):
                raise InputError(
                    "is in the format of PyTorch before 1.6, which PyTorch can no longer load without running the "
                    "code in it. If you trust the file, convert it: "
                    "torch.save(torch.load(OLD, map_location='cpu', weights_only=False), NEW)"
                ) from None
            if named := re.search(r"GLOBAL (\S+)", str(error)):
                raise InputError(
                    f"holds code or objects ({named[1]}) and was not loaded. "
                    "Save only the weights: torch.save(model.state_dict(), file)."
                ) from None
            raise


def _is_before_zip(path: Path) -> bool:
    """Such a file starts with PyTorch's magic number, pickled."""
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _holds_deepsc(content: object) -> bool:
    return isinstance(content, Mapping) and any(_LAYERS.search(str(name)) for name in content)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The named tensors of a checkpoint, unwrapped. No code in the file is run."""
    content = _load(path)
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict.")
    models = {str(name): inner for name, inner in content.items() if _holds_deepsc(inner)}
    if models and not _holds_deepsc(content):
        if len(models) > 1:
            raise InputError(f"{path} holds several models ({', '.join(models)}). Save the one to export by itself.")
        (content,) = models.values()
    return {
        re.sub(r"^(module\.|_orig_mod\.|model\.)+", "", str(name)): tensor
        for name, tensor in content.items()
        if isinstance(tensor, Tensor) and not str(name).endswith("pos_encoding.pe")
    }


def public_names(config: DeepSCConfig) -> dict[str, list[str]]:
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


def _infer_config(tensors: Mapping[str, Tensor], heads: int) -> DeepSCConfig:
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

    return DeepSCConfig(
        vocabulary=size(4, (r"dense\.(weight|bias)|..coder\.embedding\.weight", 0)),
        layer=LayerConfig(
            width=size(128, (r".*layernorm\d?\.weight", 0)),
            heads=heads,
            feed_forward=hidden(512, r".*ffn\.w_1", r".*ffn\.w_2"),
        ),
        encoder_layers=layers(r"encoder\.enc_layers"),
        decoder_layers=layers(r"decoder\.dec_layers"),
        channel_encoder_width=hidden(256, r"channel_encoder\.0", r"channel_encoder\.2"),
        channel_decoder_width=hidden(512, r"channel_decoder\.linear2", r"channel_decoder\.linear3"),
        symbols_per_token=hidden(16, r"channel_encoder\.2", r"channel_decoder\.linear1") // 2,
    )


def import_deepsc(path: Path, heads: int) -> DeepSC:
    """The fp32 model in a public checkpoint. Every faulty tensor is listed in one error."""
    tensors = read_tensors(path)
    if not any(map(_LAYERS.match, tensors)):
        held = ", ".join(list(tensors)[:3]) or "none"
        raise InputError(f"{path} is not a DeepSC checkpoint: it has no such layers (first tensors: {held}).")
    try:
        config = _infer_config(tensors, heads)
    except ValidationError as error:
        raise InputError(f"{path} cannot be imported with --heads {heads}: {explain(error)}.") from None
    with torch.device("meta"):
        (empty := DeepSC(config)).require_size()
        wanted = empty.state_dict()
    modules = public_names(config)
    sources: dict[str, list[str]] = {}
    faults = []
    for ours, template in wanted.items():
        module, kind = ours.rsplit(".", 1)
        sources[ours] = [f"{theirs}.{kind}" for theirs in modules[module]]
        shape = [len(template) // len(sources[ours]), *template.shape[1:]]
        for name in sources[ours]:
            if name not in tensors:
                faults.append(f"{name} is missing")
            elif list(tensors[name].shape) != shape:
                faults.append(f"{name} has shape {list(tensors[name].shape)}, not {shape}")
            elif not tensors[name].is_floating_point() or not tensors[name].isfinite().all():
                faults.append(f"{name} holds NaN, infinity or integers")
    used = {name for names in sources.values() for name in names}
    faults += [f"{name} is no part of DeepSC" for name in tensors if name not in used]
    if faults:
        raise InputError(f"{path} cannot be imported:\n  " + "\n  ".join(faults))
    model = DeepSC(config)
    model.load_state_dict({ours: torch.cat([tensors[n] for n in names]) for ours, names in sources.items()})
    return model.eval().requires_grad_(False)
