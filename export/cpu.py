"""A decoder's graphs again, in the operators that ONNX Runtime runs fastest on a CPU.

The rules change a result only by rounding, and leave alone what they do not recognise. They rely on how the search
calls a stage: a window's slots follow one another, and the cache has room for all of them.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data
from onnxscript import ir, optimizer
from onnxscript.rewriter.pattern import ANY_VALUE, RewriteRule, RewriteRuleSet

from export.quantize import quantized_weights
from reference.nn.output import BLOCK
from reference.nn.transformer import MASK_VALUE
from runtime.engines.graphs import CPU, PRUNED, WEIGHTS_FILE

_OWN = {"_domain": "com.microsoft"}
_LARGE_VOCABULARY = 4096  # with fewer, the extra operators cost what they save
_SHARED_BYTES = 1024  # a smaller constant may be a shape, which must lie in the graph itself

Inputs = Mapping[str, ir.Value]


def _ints(op: Any, *values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _one(op: Any) -> Any:
    return op.Constant(value=ir.tensor(np.int32(1)))


def _can_group(keys: Any) -> bool:
    """Whether GroupQueryAttention takes heads of this width."""
    return bool(keys.shape[3] % 8 == 0)


def _by_head(op: Any, rows: Any) -> Any:
    return op.Transpose(op.Reshape(rows, ANY_VALUE), perm=[0, 2, 1, 3])


def _attention(op: Any, queries: Any, keys: Any, values: Any, mask: Any) -> Any:
    scores = op.MatMul(queries, op.Transpose(keys, perm=[0, 1, 3, 2]))
    weights = op.Softmax(op.Add(op.Mul(scores, ANY_VALUE), mask))
    return op.Transpose(op.MatMul(weights, values), perm=[0, 2, 1, 3])


def _by_sequence(op: Any, inputs: Inputs, rows: Any) -> Any:
    return op.Reshape(rows, op.Concat(op.Shape(inputs["tokens"]), _ints(op, -1), axis=0))


def _cached_attention(inputs: Inputs, causal: bool) -> RewriteRule:
    """One operator writes the cache and attends to its used slots alone."""

    def pattern(op: Any, rows: Any, keys: Any, values: Any, mask: Any) -> Any:
        queries, new_keys, new_values = op.Split(_by_head(op, rows), _outputs=3)
        keys, values = op.ScatterND(keys, ANY_VALUE, new_keys), op.ScatterND(values, ANY_VALUE, new_values)
        return _attention(op, queries, keys, values, mask), keys, values

    def replacement(op: Any, rows: Any, keys: Any, values: Any, mask: Any) -> Any:
        slots = inputs["slots"]
        heads = keys.shape[1]
        first, last = (op.Gather(slots, op.Constant(value_int=end), axis=1) for end in (0, -1))
        count = op.Add(op.Sub(last, first), _one(op))
        room = op.Cast(op.Shape(inputs["cache_0"], start=2, end=3), to=ir.DataType.INT32)
        cached = _by_sequence(op, inputs, rows), None, None, keys, values, last, room
        optional = *[None] * 3, None if causal else mask, *[None] * 5, count  # attention_bias and query_seqlens
        return op.GroupQueryAttention(*cached, *optional, num_heads=heads, kv_num_heads=heads, _outputs=3, **_OWN)

    return RewriteRule(pattern, replacement, lambda _, keys, **others: _can_group(keys), remove_nodes=False)


def _branch(name: str, operator: str, operands: Sequence[Any], **attributes: Any) -> ir.Graph:
    """A graph for `If`, of one of ONNX Runtime's own operators."""
    result = ir.Value(name=name, type=ir.TensorType(ir.DataType.FLOAT))
    node = ir.node(operator, operands, attributes, domain=_OWN["_domain"], outputs=[result])
    return ir.Graph([], [result], nodes=[node], name=name)


def _attention_to_memory(inputs: Inputs, stepped: bool) -> RewriteRule:
    """One query takes half the time as a step that adds nothing to a cache. Such a cache needs two slots or more."""

    def pattern(op: Any, rows: Any, keys: Any, values: Any) -> Any:
        return _attention(op, _by_head(op, rows), keys, values, ANY_VALUE)

    def replacement(op: Any, rows: Any, keys: Any, values: Any) -> Any:
        queries = _by_sequence(op, inputs, rows)
        lengths = inputs["lengths"]
        heads = keys.shape[1]
        operands = (queries, keys, values, None, lengths)
        settings = {"num_heads": heads, "mask_filter_value": MASK_VALUE}
        if not (stepped and _can_group(keys)):
            return op.MultiHeadAttention(*operands, **settings, **_OWN)
        batch, window = (op.Shape(inputs["tokens"], start=axis, end=axis + 1) for axis in (0, 1))
        room = op.Shape(inputs["memory_0"], start=2, end=3)
        nothing = op.ConstantOfShape(op.Concat(batch, _ints(op, 0, heads * keys.shape[3]), axis=0))
        cached = nothing, nothing, keys, values, op.Sub(lengths, _one(op)), op.Cast(room, to=ir.DataType.INT32)
        step = _branch(
            f"{keys.name}.step", "GroupQueryAttention", (queries, *cached), num_heads=heads, kv_num_heads=heads
        )
        other = _branch(f"{keys.name}.window", "MultiHeadAttention", operands, **settings)
        return op.If(op.Less(window, op.Min(room, _ints(op, 2))), then_branch=step, else_branch=other)

    return RewriteRule(pattern, replacement, lambda _, keys, **others: keys.is_graph_input(), remove_nodes=False)


def _vocabulary_size(logits: Any) -> int:
    """How many tokens `logits` scores, or 0 where it comes from no linear layer."""
    node = logits.producer()
    if node.op_type == "LogSoftmax":
        return _vocabulary_size(node.inputs[0])
    axis = {"Gemm": 0, "MatMulIntegerToFloat": 1}.get(node.op_type)
    return 0 if axis is None else node.inputs[1].shape[axis]


def _choices() -> list[RewriteRule]:
    """A maximum is found many times faster than its place, so only the blocks with the largest are searched."""

    def in_blocks(op: Any, logits: Any) -> tuple[Any, Any]:
        blocks = op.Reshape(logits, _ints(op, -1, _vocabulary_size(logits) // BLOCK, BLOCK))
        return blocks, op.ReduceMax(blocks, _ints(op, 2), keepdims=0)

    def best(op: Any, logits: Any) -> Any:
        blocks, peaks = in_blocks(op, logits)
        block = op.ArgMax(peaks, axis=1)
        place = op.ArgMax(op.GatherND(blocks, block, batch_dims=1), axis=1)
        return op.Squeeze(op.Add(op.Mul(block, _ints(op, BLOCK)), place), _ints(op, 1))

    def top(op: Any, logits: Any, count: Any) -> Any:
        blocks, peaks = in_blocks(op, logits)
        chosen = op.Unsqueeze(op.TopK(peaks, count, _outputs=2)[1], _ints(op, 2))
        scores, places = op.TopK(op.Flatten(op.GatherND(blocks, chosen, batch_dims=1)), count, _outputs=2)
        tokens = op.Flatten(op.Add(op.Mul(chosen, _ints(op, BLOCK)), _ints(op, *range(BLOCK))))
        return scores, op.GatherElements(tokens, places, axis=1)

    rule = partial(
        RewriteRule, condition_function=lambda _, logits, **others: _vocabulary_size(logits) >= _LARGE_VOCABULARY
    )
    return [
        rule(lambda op, logits: op.ArgMax(logits, axis=1, keepdims=0), best),
        rule(lambda op, logits, count: op.TopK(logits, count, _outputs=2), top),
    ]


def _wide_products(exact: bool) -> RewriteRule:
    """Gemm first copies its bias to every row of the result, where a row of weights costs nothing.

    A draft need not be `exact`, so it is made in int8.
    """

    def replacement(op: Any, rows: Any, weight: Any, bias: Any) -> Any:
        if not exact:
            matrix, scales = (op.Constant(value=ir.tensor(x)) for x in quantized_weights(weight.const_value.numpy()))
            return op.DynamicQuantizeMatMul(rows, matrix, scales, None, bias, **_OWN)
        matrix = op.Concat(op.Transpose(weight), op.Unsqueeze(bias, _ints(op, 0)), axis=0)
        return op.MatMul(op.Pad(rows, _ints(op, 0, 0, 0, 1), op.Constant(value_float=1.0)), matrix)

    def is_wide(context: object, bias: Any, **others: object) -> bool:
        return bias.shape[0] >= (_LARGE_VOCABULARY if exact else _LARGE_VOCABULARY // 4)

    return RewriteRule(lambda op, rows, weight, bias: op.Gemm(rows, weight, bias, transB=1), replacement, is_wide)


def _rewritten(stage: str, graph: bytes) -> bytes:
    """`graph` after the rules. It holds none of the old weights, but reads them from where they lie in `graph`."""
    model = ir.from_proto(onnx.load_from_string(graph))
    inputs = {str(value.name): value for value in model.graph.inputs}
    attention = [_cached_attention(inputs, causal=stage == "decode"), _attention_to_memory(inputs, stage == "decode")]
    for rules in attention, _choices(), [_wide_products(exact=stage != "guess")]:
        RewriteRuleSet(rules).apply_to_model(model)
    optimizer.remove_unused_nodes(model)
    model.graph.sort()
    if "visible" in inputs and not inputs["visible"].uses():
        model.graph.inputs.remove(inputs["visible"])
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    for tensor in proto.graph.initializer:
        if len(tensor.raw_data) >= _SHARED_BYTES:
            set_external_data(tensor, WEIGHTS_FILE, graph.index(tensor.raw_data), len(tensor.raw_data))
            tensor.ClearField("raw_data")
    return proto.SerializeToString()


def cpu_graphs(graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    """The `_cpu` graphs that go with these fp32 or int8 ones."""
    found = {stage: graphs.get(stage + PRUNED) or graphs.get(stage) for stage in ("decode", "extend", "guess")}
    return {stage + CPU: _rewritten(stage, graph) for stage, graph in found.items() if graph}
