"""Building TensorRT plans with TensorRT or TensorRT-RTX, and keeping them in a cache."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from runtime.bundle.config import Architecture, Precision
from runtime.engines.cuda.signature import Sizes, least_sizes, read_signature
from runtime.errors import EngineUnavailableError

RTX = "tensorrt_rtx"
_INSTALL = 'pip install ".[trt]", or ".[trt-rtx]" for an RTX card'


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "semlink" / "tensorrt"


def load_library(has_gpu: bool) -> Any:
    """TensorRT where it is installed and has a GPU to build on, and else TensorRT-RTX."""
    installed = [name for name in ("tensorrt", RTX) if find_spec(name)]
    if not installed:
        raise EngineUnavailableError(f"TensorRT is not installed. Install it with: {_INSTALL}.")
    if not has_gpu and RTX not in installed:
        raise EngineUnavailableError(
            'TensorRT needs a GPU even to build. TensorRT-RTX does not: pip install ".[trt-rtx]"'
        )
    try:
        return import_module(installed[0] if has_gpu else RTX)
    except (ImportError, OSError) as error:
        raise EngineUnavailableError(f"TensorRT does not load ({error}). Install it again: {_INSTALL}.") from None


def require_supported(library: Any, gpu: str, capability: tuple[int, int]) -> None:
    """A portable TensorRT-RTX plan runs on compute capability 8.0, 8.6, 8.9, and 12.0 or later."""
    if library.__name__ == RTX and capability not in ((8, 0), (8, 6), (8, 9)) and capability < (12, 0):
        raise EngineUnavailableError(
            f'TensorRT-RTX does not support the {gpu}. Use TensorRT (pip install ".[trt]") or --engine fused.'
        )


class Plans:
    """Plans for one library and `gpu`, each named by a hash of all that it depends on."""

    def __init__(self, library: Any, gpu: str, precision: Precision, ranges: Sequence[Sizes]) -> None:
        self.library = library
        self._precision = precision
        self.ranges = ranges
        self._portable = library.__name__ == RTX
        self.logger = library.Logger(library.Logger.ERROR)
        target = f"{library.__name__} {library.__version__} {'portable' if self._portable else gpu}"
        self.folder = cache_folder() / "".join(c if c.isalnum() or c == "." else "-" for c in target)

    def path(self, stage: str, graph: bytes) -> Path:
        key = hashlib.sha256(graph + repr(self.ranges).encode()).hexdigest()[:24]
        return self.folder / f"{stage}-{self._precision}-{key}.plan"

    def get(self, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
        """Each stage's plan, built first if it is missing or damaged."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            plans = {stage: _read_checked(self.path(stage, graph)) for stage, graph in graphs.items()}
            stale = [stage for stage, plan in plans.items() if not plan]
            console = Console(stderr=True)
            for stage in track(stale, "Building TensorRT plans", console=console, disable=not stale):
                plans[stage] = self._build(stage, graphs[stage])
                _write_checked(self.path(stage, graphs[stage]), plans[stage])
        return plans

    def _build(self, stage: str, graph: bytes) -> bytes:
        trt = self.library
        builder = trt.Builder(self.logger)
        # Strong typing takes the precision from the graph.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse(graph):
            faults = "\n".join(f"  {parser.get_error(i)}" for i in range(parser.num_errors))
            raise EngineUnavailableError(f"TensorRT refused the graph of stage {stage}:\n{faults}")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # it is on by default, and would make fp32 inexact
        for largest in self.ranges:
            least = least_sizes(largest)
            profile = builder.create_optimization_profile()
            for name, spec in read_signature(graph).inputs.items():
                profile.set_shape(name, spec.shape(least), spec.shape(_usual(largest)), spec.shape(largest))
            config.add_optimization_profile(profile)
        timings = self.folder / "timings.cache"
        if self._portable:  # it times nothing while it builds
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # needed to capture CUDA graphs
        else:
            cache = config.create_timing_cache(_read_checked(timings))
            config.set_timing_cache(cache, False)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise EngineUnavailableError(f"TensorRT could not build stage {stage}. Its own message is above.")
        if not self._portable:
            _write_checked(timings, bytes(config.get_timing_cache().serialize()))
        return bytes(plan)


def _usual(largest: Sizes) -> Sizes:
    """What a range is tuned for: one frame where windows are wide, and else a full batch."""
    return {**largest, "batch": 1} if largest.get("window", 0) > 4 else largest


def _read_checked(path: Path) -> bytes:
    """The file, or nothing if it is missing or is not what was written."""
    try:
        content = path.read_bytes()
        return content if path.with_suffix(".sha256").read_bytes() == _seal(path, content) else b""
    except FileNotFoundError:
        return b""


def _write_checked(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    path.with_suffix(".sha256").write_bytes(_seal(path, content))


def _seal(path: Path, content: bytes) -> bytes:
    """Covers the folder's name too, so that a plan copied from another version or GPU is stale."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).hexdigest().encode()


def plans_for(config: Architecture, precision: Precision, gpu: torch.device | None) -> Plans:
    """The plans for `gpu`, or with none, portable ones."""
    return Plans(
        load_library(gpu is not None), torch.cuda.get_device_name(gpu) if gpu else "", precision, config.largest_sizes()
    )
