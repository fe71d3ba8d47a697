"""Finding a checkpoint file, and reading its named tensors without running any code in it."""

import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from runtime.errors import InputError
from runtime.io.files import parsing, refuse_lfs_pointer, require_size

MAX_CHECKPOINT_BYTES = 4 << 30
LAYERS = re.compile(r"encoder\.enc_layers\.|decoder\.dec_layers\.")
_SUFFIXES = (".pth", ".pt", ".safetensors")
_WRAPPERS = ("state_dict", "model_state_dict", "model")
# What training scripts save beside the weights: NumPy's numbers and arrays, their arguments, and paths.
_BOOKKEEPING = (
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    "argparse.Namespace",
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("PosixPath", "WindowsPath")),
)


class _Unread:
    """Stands in for a piece of bookkeeping, so that nothing that the file names is called."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def find_checkpoint(path: Path) -> Path:
    """`path` itself or, for a folder whose checkpoints differ only in their numbers, the last of them."""
    if not path.is_dir():
        return path
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in _SUFFIXES and file.name[0] != "."]
    if not files:
        raise InputError(f"{path} holds no .pth or .safetensors file.")
    if len({re.sub(r"\d+", "0", file.name) for file in files}) == 1:
        numbers = {file: [int(n) for n in re.findall(r"\d+", file.stem)] for file in files}
        highest = [max(column) for column in zip(*numbers.values(), strict=True)]
        if len(last := [file for file in files if numbers[file] == highest]) == 1:
            return last[0]
    names = ", ".join(file.name for file in files)
    raise InputError(f"The names in {path} do not tell which checkpoint is the last. Give --checkpoint one of: {names}")


def _load(path: Path) -> object:
    require_size(path, path.stat().st_size, MAX_CHECKPOINT_BYTES)
    refuse_lfs_pointer(path)
    with parsing(path, "a checkpoint of safetensors, or of torch.save with its default pickle protocol") as file:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        try:
            with torch.serialization.safe_globals([(_Unread, name) for name in _BOOKKEEPING]):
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
    return isinstance(content, Mapping) and any(LAYERS.search(str(name)) for name in content)


def _unwrapped(path: Path, content: object) -> tuple[Mapping[object, object], list[object]]:
    """The state dict, and the keys of what lay beside it."""
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds no state dict. Save one: torch.save(model.state_dict(), file).")
    beside: list[object] = []
    for wrapper in _WRAPPERS:
        if isinstance(content.get(wrapper), Mapping) and not _holds_deepsc(content):
            beside += [key for key in content if key != wrapper]
            content = content[wrapper]
    models = [key for key, inner in content.items() if _holds_deepsc(inner)]
    if not models or _holds_deepsc(content):
        return content, beside
    if len(models) > 1:
        names = ", ".join(map(str, models))
        raise InputError(f"{path} holds several models ({names}). Save the one to export by itself.")
    return content[models[0]], beside + [key for key in content if key != models[0]]


def _apply_masks(tensors: dict[str, Tensor]) -> None:
    """`torch.nn.utils.prune` saves NAME as NAME_orig and NAME_mask, and computes with their product."""
    for name in [name.removesuffix("_orig") for name in tensors if name.endswith("_orig")]:
        original = f"{name}_orig"
        mask = f"{name}_mask"
        if name not in tensors and mask in tensors and tensors[mask].shape == tensors[original].shape:
            tensors[name] = tensors.pop(original) * tensors.pop(mask)


def read_tensors(path: Path, report: Callable[[str], None] = lambda message: None) -> dict[str, Tensor]:
    """The tensors of a checkpoint's state dict, under their plain names. `report` hears what else the file holds."""
    state, beside = _unwrapped(path, _load(path))
    tensors: dict[str, Tensor] = {}
    for key, value in state.items():
        name = re.sub(r"^(module\.|_orig_mod\.|model\.)+", "", str(key))
        if not isinstance(value, Tensor):
            beside.append(key)
        elif name in tensors:
            raise InputError(f"{path} holds {name} twice, under two prefixes. Save the model to export by itself.")
        else:
            tensors[name] = value
    if beside:
        report(f"Not read, as they lie beside the model's tensors: {', '.join(map(str, beside))}.")
    _apply_masks(tensors)
    return tensors
