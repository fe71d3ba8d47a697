"""The engines by name. A named engine never falls back; `auto` says what it passed over."""

from collections.abc import Callable

from runtime.bundle import Bundle
from runtime.bundle.config import Precision
from runtime.engines import cuda, fused, onnx
from runtime.engines.base import Engine, EngineOptions, EngineSpec
from runtime.errors import BundleError, EngineUnavailableError, InputError

# Fastest first. A new engine is registered here, and nowhere else.
ENGINES = {spec.name: spec for spec in (fused.FUSED, cuda.TRT, cuda.ONNX_CUDA, onnx.ONNX)}

_DEVICE_NAMES = {"cpu": "the CPU", "cuda": "a CUDA device"}


def open_engine[Model](
    bundle: Bundle, name: str, options: EngineOptions, start: Callable[[Engine, list[str]], Model]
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
            return start(_open(ENGINES[candidate], bundle, options), _explained(refused))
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


def _open(spec: EngineSpec, bundle: Bundle, options: EngineOptions) -> Engine:
    if options.device is not None and options.device.partition(":")[0] not in spec.devices:
        devices = " or ".join(_DEVICE_NAMES[device] for device in spec.devices)
        raise EngineUnavailableError(f"it runs on {devices}, not on {options.device}.")
    if options.precision not in (None, *spec.precisions):
        raise EngineUnavailableError(f"it computes in {' or '.join(spec.precisions)}, not in {options.precision}.")
    return spec.open(bundle, options.precision or offered_precisions(spec, bundle)[0], options)


def offered_precisions(spec: EngineSpec, bundle: Bundle) -> list[Precision]:
    """Those of the engine's precisions that the bundle is ready for, or with none, the one to export it in."""
    ready = [precision for precision in spec.precisions if not spec.runs_graphs or precision in bundle.manifest.graphs]
    return ready or [spec.precisions[0]]


def engine_choices() -> str:
    """The engines' names by device, for a command's help."""
    names = {device: [spec.name for spec in ENGINES.values() if device in spec.devices] for device in _DEVICE_NAMES}
    return "; ".join(f"{', '.join(names[device])} on {place}" for device, place in _DEVICE_NAMES.items())
