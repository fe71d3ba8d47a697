"""Opening an engine by name. A named engine never falls back; `auto` says what it passed over."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral

from runtime.architecture import Precision
from runtime.bundle import Bundle, graph_file
from runtime.chain import Chain
from runtime.errors import EngineUnavailableError, InputError
from runtime.staged import StagedChain

PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class EngineOptions:
    """What the caller has asked of an engine. `None` leaves the choice to it."""

    precision: Precision | None = None
    threads: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}.")
        if self.threads is not None and (not isinstance(self.threads, Integral) or self.threads < 1):
            raise InputError(f"threads must be a whole number of at least 1, not {self.threads!r}.")


def _open_onnx(bundle: Bundle, options: EngineOptions) -> Chain:
    from runtime.engines.onnx import OnnxEngine

    manifest = bundle.manifest
    if options.device not in (None, "cpu"):
        raise EngineUnavailableError(f"it runs on the CPU, not on {options.device}")
    precision = options.precision or next((p for p in PRECISIONS if p in manifest.graphs), "fp32")
    if precision not in manifest.graphs:
        raise EngineUnavailableError(
            f"the bundle has no {precision} graphs. Add them with: "
            f"python -m export {manifest.architecture.model} --bundle {bundle.path} --precision {precision}"
        )
    graphs = {stage: bundle.file(graph_file(precision, stage)).read_bytes() for stage in manifest.graphs[precision]}
    return StagedChain(OnnxEngine(graphs, precision, options.threads), manifest.architecture)


def _open_fused(bundle: Bundle, options: EngineOptions) -> Chain:
    from runtime.fused.support import require_driver, require_fit

    if options.precision not in (None, "fp16"):
        raise EngineUnavailableError(f"it computes in fp16, not in {options.precision}")
    require_fit(bundle.manifest.architecture)
    require_driver(options.device)  # before the slow imports, which a machine with no GPU is spared
    if not (find_spec("torch") and find_spec("triton")):
        raise EngineUnavailableError('it needs PyTorch and Triton. Install them with: pip install ".[fused]"')
    from runtime.fused.chain import FusedChain

    return FusedChain(bundle, options.device)


# Fastest first.
ENGINES: dict[str, Callable[[Bundle, EngineOptions], Chain]] = {"fused": _open_fused, "onnx": _open_onnx}


def open_engine(bundle: Bundle, name: str, options: EngineOptions) -> tuple[Chain, list[str]]:
    """The engine, and for `auto` the reason against each faster one."""
    if name != "auto" and name not in ENGINES:
        hint = " Pass reference.TorchEngine(bundle) to run PyTorch." if name == "torch" else ""
        raise InputError(f"There is no engine {name!r} here. Choose from auto, {', '.join(ENGINES)}.{hint}")
    reasons: list[str] = []
    for candidate in ENGINES if name == "auto" else [name]:
        try:
            return ENGINES[candidate](bundle, options), reasons
        except EngineUnavailableError as reason:
            reasons.append(f"The {candidate} engine cannot run: {reason}")
    raise EngineUnavailableError("\n".join(reasons))
