"""The comparison of every graph with PyTorch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reference.deepsc import DeepSC
from reference.engine import TorchEngine
from reference.stages import Stage
from reference.trials import made_up_frames, one_batch, seeded, through_noise
from runtime.architecture import END, PAD, START, DeepSCConfig
from runtime.engines.base import PRUNED, StageEngine
from runtime.errors import ParityError
from runtime.golden import TOLERANCES, Golden, tensor_error
from runtime.search import Search
from runtime.staged import StagedChain


class Call(NamedTuple):
    stage: str
    inputs: dict[str, Tensor]
    outputs: Sequence[Tensor]


class _Recorder(TorchEngine):
    """Notes what each stage gets and gives in its first calls, while a real search runs."""

    pass_overhead = 1024

    def __init__(self, stages: Mapping[str, Stage], most: int) -> None:
        super().__init__(stages)
        self._most = most
        self.calls: list[Call] = []

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        before = {name: tensor.clone() for name, tensor in inputs.items()}
        outputs = super().run(stage, **inputs)
        if sum(call.stage == stage for call in self.calls) < self._most:
            self.calls.append(Call(stage, before, outputs))
        return outputs


def record_calls(stages: Mapping[str, Stage], config: DeepSCConfig, golden: Golden) -> list[Call]:
    """A few real calls of each stage: a batch first, then one frame of the least length."""
    recorder = _Recorder(stages, 3)
    chain = StagedChain(recorder, config)
    kept: list[Call] = []
    for tokens, received in (
        (golden.tokens, golden.received),
        (np.array([[START, END]], np.int32), golden.received[:1, :2]),
    ):
        chain.transmit(tokens)
        for beam in (1, 3):
            chain.receive(received, (tokens != PAD).sum(1, dtype=np.int32), Search(beam))
            kept += recorder.calls
            recorder.calls.clear()
    return kept


def calibration_inputs(model: DeepSC, stages: Mapping[str, Stage]) -> dict[str, list[dict[str, np.ndarray]]]:
    """Each stage's inputs over a range of lengths and noise, for measuring int8 scales."""
    recorder = _Recorder(stages, 24)
    chain = StagedChain(recorder, model.config)
    with seeded(2):
        tokens = one_batch(made_up_frames(model, 1))
        received = through_noise(model, tokens, (0, 20))
    lengths = (tokens != PAD).sum(1, dtype=torch.int32)
    chain.transmit(tokens)
    chain.receive(received, lengths, Search())
    chain.receive(received[::3], lengths[::3], Search(2))
    feeds: dict[str, list[dict[str, np.ndarray]]] = {name: [] for name in stages}
    for stage, inputs, _ in recorder.calls:
        feeds[stage].append({name: tensor.numpy() for name, tensor in inputs.items()})
    return feeds


def inner_types(calls: Sequence[Call], dtype: torch.dtype) -> dict[str, torch.dtype]:
    """The inputs that take the model's own type: all real ones but the symbols, which stay fp32."""
    return {
        name: dtype for call in calls for name, x in call.inputs.items() if x.is_floating_point() and name != "symbols"
    }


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


def check_graphs(engine: StageEngine, calls: Sequence[Call], cast: Mapping[str, torch.dtype]) -> float:
    """Replay `calls` on `engine`. Returns the largest tensor error, or raises `ParityError`.

    Choices of words are not compared here, since near-ties may go either way: the golden check has them.
    """
    worst = 0.0
    for stage, inputs, expected in calls:
        arrays = {name: engine.asarray(x.to(cast.get(name, x.dtype)).clone()) for name, x in inputs.items()}
        for found, wanted in zip(engine.run(stage, **arrays), expected, strict=False):
            error = tensor_error(found, wanted.numpy()) if wanted.is_floating_point() else 0.0
            if found.shape != wanted.shape or error > TOLERANCES[engine.precision].tensor:
                raise ParityError(
                    f"The {engine.precision} graph of stage {stage} is off by {error:.2g} of PyTorch's largest "
                    "value, so no bundle was written. Try --precision fp32."
                )
            worst = max(worst, error)
    return worst
