"""Stages to ONNX graphs with dynamic shapes."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn

from reference.nn.stages import Stage
from runtime.engines.graphs import UPDATED

OPSET = 18
op: Any = opset18  # it also takes Python numbers, which its annotations leave out


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    """Attention in the plain form that ONNX Runtime and TensorRT fuse. The exporter's is twice as long."""
    scores = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    return op.MatMul(op.Softmax(op.Add(op.Mul(scores, op.CastLike(scale, scores)), attn_mask), axis=-1), value)


def _index_put(self: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    """A cache write, whose indices already have one shape."""
    return op.ScatterND(self, op.Concat(*(op.Unsqueeze(index, [-1]) for index in indices), axis=-1), values)


class _Graph(nn.Module):
    """A stage as the module that the exporter wants, with the model's weights as its own."""

    def __init__(self, model: nn.Module, stage: Stage) -> None:
        super().__init__()
        self.model, self.stage = model, stage

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        function, names, outputs, _ = self.stage
        # ONNX has no in-place update. The copy vanishes from the graph.
        named = {name: x.clone() if UPDATED + name in outputs else x for name, x in zip(names, inputs, strict=True)}
        return function(**named)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of torchvision and of its own internals."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)


def to_onnx(model: nn.Module, stage: Stage, example: Mapping[str, Tensor]) -> onnx.ModelProto:
    """The graph of `stage`. The example's sizes must be 2 or more wherever they may vary."""
    varying = [{i: axis for i, axis in enumerate(axes) if isinstance(axis, str)} for axes in stage.inputs.values()]
    with _quiet():
        program = torch.onnx.export(
            _Graph(model, stage).eval(),
            ([example[name].clone(memory_format=torch.contiguous_format) for name in stage.inputs],),
            input_names=list(stage.inputs),
            output_names=list(stage.outputs),
            dynamic_shapes=(varying,),
            opset_version=OPSET,
            custom_translation_table={
                torch.ops.aten.scaled_dot_product_attention.default: _attention,
                torch.ops.aten.index_put.default: _index_put,
            },
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for value, axes in zip(graph.graph.output, stage.outputs.values(), strict=True):
        for dimension, axis in zip(value.type.tensor_type.shape.dim, axes, strict=True):
            setattr(dimension, "dim_param" if isinstance(axis, str) else "dim_value", axis)
    # The exporter records stack traces, with paths of the exporting machine.
    for item in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output, *graph.graph.value_info):
        del item.metadata_props[:]
    return graph
