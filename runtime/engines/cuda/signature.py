"""A graph's inputs and outputs, and the sizes that the GPU engines run them at."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx

Sizes = Mapping[str, int]


class TensorSpec(NamedTuple):
    """`dtype` is NumPy's name for it. An axis is a size, or the name of one that varies."""

    dtype: str
    axes: tuple[str | int, ...]

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in self.axes)


class Signature(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def read_signature(graph: bytes) -> Signature:
    def spec(value: onnx.ValueInfoProto) -> TensorSpec:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        return TensorSpec(dtype, tuple(axis.dim_param or axis.dim_value for axis in tensor.shape.dim))

    parsed = onnx.load_from_string(graph).graph
    return Signature(*({value.name: spec(value) for value in side} for side in (parsed.input, parsed.output)))


def least_sizes(largest: Sizes) -> Sizes:
    """Where a range of sizes starts."""
    return dict.fromkeys(largest, 1) | {"length": 2, "cached": 2}
