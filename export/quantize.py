"""fp32 graphs to int8 ones for ONNX Runtime on a CPU.

Each large product gets 8-bit inputs at a fixed scale, so that a frame's result does not depend on
its batch, and weights with a scale for each output. Everything else stays fp32.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from runtime.engines.ort import onnxruntime
from runtime.process import available_cores

# Processors without VNNI add pairs of 8-bit products in 16 bits, which full-range weights overflow.
_WEIGHT_LIMIT = 63
_SMALLEST_SIDE = 32  # the products next to the channel cost little, and carry the signal itself


def quantized_weights(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear layer's `weight[outputs, inputs]` as int8 `[inputs, outputs]`, and each output's scale."""
    scales = np.maximum(np.abs(weight).max(1), 1e-12) / _WEIGHT_LIMIT
    return np.rint(weight.T / scales).astype(np.int8), scales.astype(np.float32)


def _ranges(model: onnx.ModelProto, names: list[str], feeds: Iterable[Mapping[str, np.ndarray]]) -> np.ndarray:
    """The least and the greatest value of each named tensor, with 0 between them."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    known = {output.name for output in probe.graph.output}
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in known)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = available_cores()
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    seen = np.array([[(x.min(initial=0), x.max(initial=0)) for x in session.run(names, feed)] for feed in feeds])
    return np.stack([seen[:, :, 0].min(0), seen[:, :, 1].max(0)], 1)


def to_int8(model: onnx.ModelProto, feeds: Iterable[Mapping[str, np.ndarray]]) -> onnx.ModelProto:
    """`model` in int8, with input scales measured on `feeds`."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    products = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "Gemm"
        and node.input[1] in constants
        and min(constants[node.input[1]].dims) >= _SMALLEST_SIDE
    }
    if not products:
        return model
    sources = list(dict.fromkeys(products.values()))
    ranges = dict(zip(sources, _ranges(model, sources, feeds), strict=True))
    # Rows that are picked out of a tensor may be few or none while measuring, so they take its range.
    picked = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Gather"}

    def constant(name: str, value: np.ndarray) -> str:
        constants[name] = numpy_helper.from_array(value, name)
        return name

    nodes = []
    for node in graph.node:
        result = node.output[0]
        if result not in products:
            nodes.append(node)
            continue
        x, weight, *bias = node.input
        low, high = ranges[picked[x] if picked.get(x) in ranges else x]
        scale = max(high - low, 1e-12) / 255
        scale_name = constant(f"{result}.input_step", np.array(scale, np.float32))
        zero_name = constant(f"{result}.input_zero", np.array(round(-low / scale), np.uint8))
        matrix, scales = quantized_weights(numpy_helper.to_array(constants[weight]))
        matrix_name, scales_name = constant(f"{result}.weight", matrix), constant(f"{result}.weight_steps", scales)
        inputs = [f"{result}.input", matrix_name, scale_name, scales_name, zero_name, "", *bias]
        nodes.append(helper.make_node("QuantizeLinear", [x, scale_name, zero_name], [inputs[0]]))
        nodes.append(helper.make_node("MatMulIntegerToFloat", inputs, [result], domain="com.microsoft"))

    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in constants.items() if name in used]
    quantized = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(quantized, opset_imports=opsets, ir_version=model.ir_version)
