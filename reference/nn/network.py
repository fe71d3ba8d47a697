"""What bundles, export and the engines ask of a model in PyTorch."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from reference.nn.stages import Stage
from runtime.bundle.config import Precision, Shortcuts
from runtime.bundle.golden import pack_calls
from runtime.engines.checks import check_stages
from runtime.engines.staged import StageEngine
from runtime.errors import InputError

MAX_PARAMETERS = 400_000_000  # a graph is one file, of at most 2 GiB


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable draws without gradients, leaving the caller's random state alone."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


class Network(nn.Module):
    """A model that is built from its `config` alone. One that needs no search declares `stages` and `examples`."""

    config: Any
    precisions: ClassVar[tuple[Precision, ...]] = ("fp32", "fp16")

    @classmethod
    def within_limit(cls, *arguments: Any) -> Self:
        """A new network, which is refused before it takes any memory if it is too large to export."""
        with torch.device("meta"):
            cls(*arguments).require_size()
        return cls(*arguments)

    def require_size(self) -> None:
        if sum(parameter.numel() for parameter in self.parameters()) > MAX_PARAMETERS:
            raise InputError(f"The model is over the limit of {MAX_PARAMETERS:,} parameters.")

    def stages(self) -> dict[str, Stage]:
        """Each stage. Its real inputs and outputs are fp32 in every precision, but for its `inner` ones."""
        raise NotImplementedError

    def examples(self) -> dict[str, dict[str, Tensor]]:
        """Typical inputs for each stage, of two rows or more, and far from ties. Draws may use PyTorch's generator."""
        raise NotImplementedError

    def typed(self, dtype: torch.dtype) -> Self:
        """A copy that computes in `dtype`."""
        return copy.deepcopy(self).to(dtype)

    def expect(self, shortcuts: Shortcuts) -> None:
        """Add the modules that a bundle with these shortcuts has weights for."""

    def files(self) -> dict[str, bytes]:
        """More files for its bundle, for users of other tools."""
        return {}

    def golden(self) -> dict[str, np.ndarray]:
        """What an engine must reproduce before it may run."""
        with seeded(1):
            stages = self.stages()
            examples = self.examples()
            return pack_calls({name: (x, stages[name].function(**x)) for name, x in examples.items()})

    def check(self, engine: StageEngine, expected: Mapping[str, np.ndarray]) -> None:
        """Raise `ParityError` unless `engine` reproduces what `golden` gave."""
        check_stages(engine, expected)

    def sample_runs(self, engine: StageEngine, expected: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Run every stage as it is really used, and yield after each kind of use."""
        self.check(engine, expected)
        yield

    def calibrate(self, engine: StageEngine) -> None:
        """Run every stage over its usual range of inputs, for measuring int8 scales."""
        self.check(engine, self.golden())
