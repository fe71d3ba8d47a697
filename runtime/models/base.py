"""What every loaded model shares: opening a bundle on an engine, and checking that engine."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from os import PathLike
from typing import Any, ClassVar, Self

from runtime import console
from runtime.arrays import Array, like, namespace
from runtime.bundle import Bundle
from runtime.bundle.config import Architecture, Precision, SequenceConfig
from runtime.bundle.golden import Golden
from runtime.bundle.manifest import GOLDEN, IDENTITY
from runtime.engines.base import Engine, EngineOptions
from runtime.engines.checks import check_pipeline, check_stages
from runtime.engines.registry import open_engine
from runtime.errors import BundleError, InputError
from runtime.process import available_cores, visible_cores

_PARTS_AT_ONCE = 256


class Model[Config: Architecture]:
    """A trained model on one engine. Threads may share it, and a pickled one loads its bundle again.

    Attributes:
        engine: The engine's name.
        engine_spec: What that engine can do.
        precision: What it computes in.
        device: `cpu` or `cuda`.
        passed_over: For `engine="auto"`, why each faster engine was not chosen.
        identity: A hash of the model's weights, sizes and tokenizer, which exporting again does not change.
    """

    config_type: ClassVar[type[Any]]

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        self.config: Config = bundle.config(self.config_type)
        self.engine = engine.name
        self.engine_spec = engine.spec
        self.precision = engine.precision
        self.device = engine.device
        self.passed_over = list(passed_over)
        self.identity = bundle.manifest.provenance.get(IDENTITY, "")
        self._reopen: partial[Self] | None = None

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        engine: str | Engine = "auto",
        *,
        precision: Precision | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> Self:
        """Open the bundle at `path`, and check the engine against its golden outputs.

        Args:
            engine: `auto`, an engine's name, or an object such as `reference.TorchEngine`.
            precision: Allow only engines that compute in `fp32`, `fp16` or `int8`.
            threads: The most CPU cores that the engine may use; by default all that the process may.
            device: Allow only engines that run on `cpu`, `cuda` or `cuda:N`.
        """
        options = EngineOptions(precision, threads, None if device is None else str(device))
        bundle = Bundle(path, model=cls.config_type.name())
        if isinstance(engine, str):
            model = open_engine(bundle, engine, options, partial(cls, bundle))
            engine, precision = model.engine, model.precision
        elif options != EngineOptions():
            raise InputError("precision, threads and device go with an engine's name. Give them to the object.")
        else:
            model = cls(bundle, engine)
        if threads or available_cores() < visible_cores():
            model._limit_threads()
        model._reopen = partial(cls.load, bundle.path, engine, precision=precision, threads=threads, device=device)
        return model

    def _limit_threads(self) -> None:
        """Keep whatever runs beside the engine to the caller's thread."""

    def announce(self, *details: object) -> Self:
        """For a command: say on standard error which engine it runs on, with any `details`, and why no faster one."""
        summary = ", ".join(map(str, [f"Engine {self.engine} ({self.precision})", *details]))
        console.note("\n".join([f"{summary}.", *self.passed_over]))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reopen is None:
            raise TypeError("Only a model that `load` has opened can be pickled.")
        return _reopened, (self._reopen, self.identity)


def _reopened(reopen: "partial[Model[Any]]", identity: str) -> Model[Any]:
    if (model := reopen()).identity != identity:
        raise BundleError(f"{reopen.args[0]} holds another model than when it was loaded. Load it again.")
    return model


class StageModel[Config: Architecture](Model[Config]):
    """A model whose stages each take a batch of rows and need no search."""

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, engine, passed_over)
        self._engine = engine
        # Starting threads costs as much as a small batch. A forked process inherits none, and so gets its own pool.
        self._pools: dict[int, ThreadPoolExecutor] = {}
        check_stages(engine, bundle.tensors(GOLDEN))

    def run(self, stage: str, **inputs: Array) -> Sequence[Array]:
        """The outputs of a stage for at least one row, in the library and on the device of its first input."""
        outputs = self._engine.run(stage, **{name: self._engine.asarray(x) for name, x in inputs.items()})
        return [like(output, next(iter(inputs.values()))) for output in outputs]

    def _spread[Part, Result](self, work: Callable[[Engine, Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
        """What `work(engine, part)` gives for each part in turn, with a core for each where there are several."""
        for wave in batched(parts, _PARTS_AT_ONCE):
            if self._engine.workers == 1 or len(wave) == 1:
                yield from map(partial(work, self._engine), wave)
            else:
                pool = self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self._engine.workers))
                yield from pool.map(partial(work, self._engine.worker), wave)

    @staticmethod
    def _in_rows(engine: Engine, stage: str, rows: int, by_row: Mapping[str, Array], **fixed: Array) -> Sequence[Array]:
        """A stage's outputs in the engine's library, for at least one row of `by_row` and some `rows` at a time."""
        by_row = {name: engine.asarray(x) for name, x in by_row.items()}
        if (count := len(next(iter(by_row.values())))) <= rows:
            return engine.run(stage, **by_row, **fixed)
        parts = ({name: x[start : start + rows] for name, x in by_row.items()} for start in range(0, count, rows))
        pieces = [engine.run(stage, **part, **fixed) for part in parts]
        return [namespace(output[0]).concat(output) for output in zip(*pieces, strict=True)]


class SequenceModel[Config: SequenceConfig](Model[Config]):
    """A model that searches for a sequence of tokens."""

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, engine, passed_over)
        self._pipeline = engine.pipeline(self.config)
        self._golden = Golden(**bundle.tensors(GOLDEN))
        self._checked_buckets: set[tuple[int, int]] = set()
        self._check_bucket(1, 1)

    def _check_bucket(self, frames: int, beam: int) -> None:
        """A GPU runs other code for another batch size or beam, and a compiler may have got any of it wrong."""
        bucket = self._pipeline.batch_bucket(frames, beam)
        if (bucket, beam) not in self._checked_buckets:
            check_pipeline(self._pipeline, self._golden, bucket, beam)
            self._checked_buckets.add((bucket, beam))


class TextModel[Config: SequenceConfig](SequenceModel[Config]):
    """A model whose sequences are text."""

    def __init__(self, bundle: Bundle, engine: Engine, passed_over: Iterable[str] = ()) -> None:
        super().__init__(bundle, engine, passed_over)
        self._tokenizer = bundle.tokenizer()
        self._spare_threads = True

    def _limit_threads(self) -> None:
        self._spare_threads = False
        self._tokenizer.parallel = False
