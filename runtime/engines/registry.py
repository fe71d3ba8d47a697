"""Opening an engine by name. A named engine never falls back; `auto` says what it passed over."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from pkgutil import resolve_name
from typing import Any

from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, Architecture, Precision, SequenceConfig
from runtime.engines.base import Runner, StageEngine, portable
from runtime.engines.fused.support import interpreted
from runtime.engines.pipeline import Pipeline
from runtime.engines.staged import StagedPipeline
from runtime.errors import BundleError, EngineUnavailableError, InputError


@dataclass(frozen=True)
class EngineOptions:
    """What the caller has asked of an engine. `None` leaves the choice to it."""

    precision: Precision | None = None
    threads: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}.")
        if self.threads is not None and (not isinstance(self.threads, int | Integral) or self.threads < 1):
            raise InputError(f"threads must be a whole number of at least 1, not {self.threads!r}.")


def _graphs(bundle: Bundle, asked: Precision | None, *allowed: Precision) -> tuple[dict[str, bytes], Precision]:
    """The graphs in the precision that was asked for, or else in the first allowed one that the bundle has."""
    manifest = bundle.manifest
    precision = asked or next((p for p in allowed if p in manifest.graphs), allowed[0])
    if precision not in allowed:
        raise EngineUnavailableError(f"it computes in {' or '.join(allowed)}, not in {precision}.")
    if precision not in manifest.graphs:
        raise EngineUnavailableError(
            f"the bundle has no {precision} graphs. Add them with: "
            f"python -m export {manifest.architecture.model} --bundle {bundle.path} --precision {precision}"
        )
    return bundle.graphs(precision), precision


def _require_gpu(device: str | None, *packages: str, extra: str) -> None:
    """Checked before the slow imports, which a machine with no GPU is spared."""
    if device is not None and not device.startswith("cuda"):
        raise EngineUnavailableError(f"it runs on a CUDA device, not on {device}.")
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise EngineUnavailableError("no NVIDIA GPU driver was found. The onnx engine needs none.") from None
    if not all(map(find_spec, packages)):
        raise EngineUnavailableError(f'it needs {" and ".join(packages)}. Install with: pip install "{extra}"')


def on_stages(engine: StageEngine, config: Architecture) -> Pipeline | Runner:
    """The engine, with the shared search around it where the model needs one."""
    return StagedPipeline(engine, config) if isinstance(config, SequenceConfig) else engine


def _open_onnx(bundle: Bundle, options: EngineOptions) -> Pipeline | Runner:
    from runtime.engines.onnx.engine import OnnxEngine

    if options.device not in (None, "cpu"):
        raise EngineUnavailableError(f"it runs on the CPU, not on {options.device}.")
    graphs, precision = _graphs(bundle, options.precision, *PRECISIONS)
    return on_stages(OnnxEngine(graphs, precision, options.threads), bundle.manifest.architecture)


def _open_fused(bundle: Bundle, options: EngineOptions) -> Pipeline | Runner:
    if options.precision not in (None, "fp16"):
        raise EngineUnavailableError(f"it computes in fp16, not in {options.precision}.")
    engine = bundle.manifest.architecture.fused_engine()
    if not interpreted():
        _require_gpu(options.device, "torch", "triton", extra=".[fused]")
    return resolve_name(engine)(bundle, options.device)


def _open_on_device(name: str, bundle: Bundle, options: EngineOptions) -> Pipeline | Runner:
    _require_gpu(options.device, "torch", "onnx", extra=".")
    from runtime.engines.cuda.opening import open_device_engine

    graphs, precision = _graphs(bundle, options.precision, "fp32", "fp16")
    return open_device_engine(name, portable(graphs), precision, bundle.manifest.architecture, options.device)


# Fastest first.
ENGINES: dict[str, Callable[[Bundle, EngineOptions], Pipeline | Runner]] = {
    "fused": _open_fused,
    "trt": partial(_open_on_device, "trt"),
    "onnx-cuda": partial(_open_on_device, "onnx-cuda"),
    "onnx": _open_onnx,
}


def open_engine[Model](
    bundle: Bundle, name: str, options: EngineOptions, start: Callable[[Any, list[str]], Model]
) -> Model:
    """What `start` makes of the engine and, for `auto`, of the reasons against each faster one.

    `start` is expected to run the engine, so that `auto` can pass over one that fails at its first launch.
    """
    if name != "auto" and name not in ENGINES:
        hint = " Pass reference.TorchEngine.load(bundle) to run PyTorch." if name == "torch" else ""
        raise InputError(f"There is no engine {name!r} here. Choose from auto, {', '.join(ENGINES)}.{hint}")
    refused: dict[str, list[str]] = {}
    candidates = list(ENGINES) if name == "auto" else [name]
    for candidate in candidates:
        try:
            return start(ENGINES[candidate](bundle, options), _explained(refused))
        except EngineUnavailableError as reason:
            refused.setdefault(str(reason), []).append(candidate)
        except Exception as failure:  # GPU libraries raise all kinds
            if candidate == candidates[-1] or isinstance(failure, InputError | BundleError):
                raise
            cause = f"{type(failure).__name__}: {failure}".splitlines()[0]
            refused.setdefault(f"it failed to start ({cause})", []).append(candidate)
    raise EngineUnavailableError("\n".join(_explained(refused)))


def _explained(refused: dict[str, list[str]]) -> list[str]:
    return [f"Cannot use {' or '.join(names)}: {reason}" for reason, names in refused.items()]
