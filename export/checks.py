"""The comparison of every graph with PyTorch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reference.engine import TorchEngine
from reference.nn.network import Network
from reference.nn.stages import Stage
from runtime.bundle.golden import TOLERANCES, tensor_error
from runtime.engines.graphs import PRUNED, UPDATED
from runtime.engines.staged import StageEngine
from runtime.errors import ParityError


class Call(NamedTuple):
    """`updated` holds what became of the inputs that the stage changes in place."""

    stage: str
    inputs: dict[str, Tensor]
    outputs: Sequence[Tensor]
    updated: dict[str, Tensor]


class _Recorder(TorchEngine):
    """Notes what each stage gets and gives in its first calls, while the model is really used."""

    pass_overhead = 1024

    def __init__(self, stages: Mapping[str, Stage], most: int) -> None:
        super().__init__(stages)
        self._most = most
        self.calls: list[Call] = []

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        before = {name: tensor.clone() for name, tensor in inputs.items()}
        outputs = super().run(stage, **inputs)
        if sum(call.stage == stage for call in self.calls) < self._most:
            updated = {name: x.clone() for name, x in inputs.items() if UPDATED + name in self.stages[stage].outputs}
            self.calls.append(Call(stage, before, [tensor.clone() for tensor in outputs], updated))
        return outputs


def record_calls(model: Network, golden: Mapping[str, np.ndarray]) -> list[Call]:
    """A few real calls of each stage, from each kind of use."""
    recorder = _Recorder(model.stages(), 3)
    kept: list[Call] = []
    for _ in model.sample_runs(recorder, golden):
        kept += recorder.calls
        recorder.calls.clear()
    return kept


def calibration_inputs(model: Network) -> dict[str, list[dict[str, np.ndarray]]]:
    """Each stage's inputs over its range of use, for measuring int8 scales."""
    recorder = _Recorder(model.stages(), 24)
    model.calibrate(recorder)
    feeds: dict[str, list[dict[str, np.ndarray]]] = {name: [] for name in recorder.stages}
    for stage, inputs, *_ in recorder.calls:
        feeds[stage].append({name: tensor.numpy() for name, tensor in inputs.items()})
    return feeds


def example_inputs(
    calls: Sequence[Call], name: str, stage: Stage, cast: Mapping[str, torch.dtype]
) -> dict[str, Tensor]:
    """Inputs of the right types, with a different size above 1 for each varying axis."""
    real = next(call.inputs for call in calls if call.stage == name.removesuffix(PRUNED))
    sizes = {"batch": 2, "length": 3, "window": 5, "cached": 7}
    return {
        key: real[key].new_zeros([sizes[axis] if isinstance(axis, str) else axis for axis in axes], dtype=cast.get(key))
        for key, axes in stage.inputs.items()
    }


def check_graphs(engine: StageEngine, calls: Sequence[Call], cast: Mapping[str, torch.dtype]) -> list[float]:
    """Replay `calls` on `engine`. Returns the error of each real tensor that it gave or updated, or raises.

    Choices of tokens are not compared here, since near-ties may go either way: the golden check has them.
    """
    errors = []
    for stage, inputs, outputs, updated in calls:
        arrays = {name: engine.asarray(x.to(cast.get(name, x.dtype)).clone()) for name, x in inputs.items()}
        state = {name: arrays.pop(name) for name in updated}
        results = engine.bind(stage, **state)(**arrays)
        for found, wanted in zip([*results, *state.values()], [*outputs, *updated.values()], strict=True):
            if found.shape != wanted.shape:
                raise _refusal(engine, stage, f"gives shape {list(found.shape)} for PyTorch's {list(wanted.shape)}")
            if wanted.is_floating_point():
                errors.append(tensor_error(found, wanted.numpy()))
                if errors[-1] > TOLERANCES[engine.precision].tensor:
                    raise _refusal(engine, stage, f"is off by {errors[-1]:.2g} of PyTorch's largest value")
    return errors


def _refusal(engine: StageEngine, stage: str, fault: str) -> ParityError:
    advice = "" if engine.precision == "fp32" else " Try --precision fp32."
    return ParityError(f"The {engine.precision} graph of stage {stage} {fault}, so no bundle was written.{advice}")
