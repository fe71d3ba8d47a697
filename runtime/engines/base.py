"""What a model asks of an engine that runs its stages."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from runtime.arrays import Array
from runtime.bundle.config import Precision

# An output called `next_x` is input `x` after the stage has updated it. Engines update in place.
UPDATED = "next_"
# A stage called `x_pruned` gives what `x` gives with less work, but has shapes that depend on its data.
PRUNED = "_pruned"
# A graph called `x_cpu` is `x`, or `x_pruned`, in ONNX Runtime's own operators. It reads that graph as this file.
CPU = "_cpu"
WEIGHTS_FILE = "weights"


def portable(graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    """The graphs that any engine can run, a CUDA graph included."""
    return {stage: graph for stage, graph in graphs.items() if not stage.endswith((PRUNED, CPU))}


class Runner(Protocol):
    """Runs a model's stages: named functions from arrays to arrays."""

    name: str
    precision: Precision
    device: str

    def asarray(self, array: Array) -> Array:
        """`array` in the library and on the device that this engine computes with."""

    def run(self, stage: str, **inputs: Array) -> Sequence[Array]:
        """The outputs of a stage that updates no input."""


class StageEngine(Runner, Protocol):
    """A runner that takes any shapes, and so can serve the shared search.

    Attributes:
        workers: How many batches are worth running at once, each on a thread of its own.
        batch_tokens: How many tokens are worth putting in one batch.
        pass_overhead: The fixed cost of a decoder pass, in tokens. At 0 the search makes no guesses.
    """

    workers: int
    batch_tokens: int
    pass_overhead: int

    @property
    def worker(self) -> "StageEngine":
        """This engine as one of several threads should use it."""

    def bind(self, stage: str, **fixed: Array) -> Callable[..., Sequence[Array]]:
        """The stage as a function of its other inputs. It returns the outputs that update none."""
