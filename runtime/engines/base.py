"""The engine interface: what an engine states of itself, and what a model may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, Self

from runtime.arrays import Array
from runtime.bundle import Bundle
from runtime.bundle.config import PRECISIONS, Precision, SequenceConfig
from runtime.channels import AnyChannel, Channel
from runtime.decoding.search import Search
from runtime.errors import EngineUnavailableError, InputError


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


@dataclass(frozen=True)
class EngineSpec:
    """What an engine can do. It is known without importing the engine's libraries.

    Attributes:
        open: Loads a bundle in a precision, or raises `EngineUnavailableError` with the reason.
        devices: The kinds of device that it computes on.
        precisions: What it computes in, the most exact first.
        arrays: The library that it computes with. An engine on NumPy arrays keeps to the `threads` that it is given.
        runs_graphs: Whether it runs the stages that export wrote, and so any model, in the precisions of the bundle.
        own_pipeline: Whether a whole link, channel and search included, runs in kernels of its own.
    """

    name: str
    open: Callable[[Bundle, Precision, EngineOptions], "Engine"]
    devices: tuple[Literal["cpu", "cuda"], ...]
    precisions: tuple[Precision, ...]
    arrays: Literal["numpy", "torch"] = "torch"
    runs_graphs: bool = True
    own_pipeline: bool = False


class Engine(ABC):
    """A model loaded on an engine. One that decodes tokens asks for a `pipeline`, and any other calls `run`.

    Attributes:
        device: `cpu` or `cuda`.
        workers: How many batches are worth running at once, each on a thread of its own.
    """

    spec: EngineSpec
    precision: Precision
    device: str
    workers = 1

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def worker(self) -> Self:
        """This engine as one of several threads should use it."""
        return self

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """`array` in the library and on the device that this engine computes with."""

    def run(self, stage: str, **inputs: Array) -> Sequence[Array]:
        """The outputs of a stage, which is a named function from arrays to arrays. It updates no input."""
        raise EngineUnavailableError(f"The {self.name} engine runs this model only as a whole.")

    def pipeline(self, config: SequenceConfig) -> "Pipeline":
        """The transmitter, the receiver and the search of a model that decodes tokens."""
        raise EngineUnavailableError(f"The {self.name} engine has no search for this model.")


class Pipeline(ABC):
    """Works on checked input, with no empty frame except in `send`. Results come in the input's library and device.

    Tokens are int32 `[frames, length]`. Values are float32 `[frames, length, 2 * symbols_per_token]`, zero past each
    frame's length, which is counted in tokens here. A model whose source is tokens or a prompt has no transmitter, and
    receives those tokens as its values.

    Attributes:
        shows_ranking: Whether it has `leads`.
    """

    engine: Engine
    shows_ranking = False

    @abstractmethod
    def transmit(self, tokens: Array) -> Array:
        """The values for `tokens`."""

    @abstractmethod
    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        """The tokens `[frames, max_tokens]` in `values`."""

    def can_send(self, tokens: Array, channel: AnyChannel | None) -> bool:
        """Whether `send` takes these. If not, the caller transmits, carries and receives in three steps."""
        return False

    def send(self, tokens: Array, channel: Channel | None, search: Search) -> Array:
        """The tokens that are received over `channel`, in one run."""
        raise NotImplementedError

    def leads(self, values: Array, lengths: Array, sequences: Array) -> Array:
        """By how much each token of `sequences` leads all others in a beam's ranking, in log-probability."""
        raise NotImplementedError

    def resident(self, array: Array) -> Array:
        """`array` where it is best kept between `transmit` and `receive`."""
        return self.engine.asarray(array)

    def batch_bucket(self, frames: int, beam: int) -> int:
        """The batch size that `frames` are padded to. Each bucket may run other compiled code."""
        return 1
