"""The graphs in ONNX Runtime's own operators, against the plain ones that they were made from."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.workload import SAMPLES
from runtime import AWGN, Link
from runtime.bundle import Bundle
from runtime.engines.graphs import portable
from runtime.engines.onnx.engine import OnnxEngine
from tests.conftest import assert_parity, open_link

TEXTS = SAMPLES.read_text("utf-8").splitlines()


@pytest.fixture(scope="module")
def plain(shipped):
    bundle = Bundle(shipped)
    engine = OnnxEngine(portable(bundle.graphs("fp32")), "fp32")
    return Link(bundle, engine)


@pytest.mark.parametrize(("stage", "to_memory"), [("decode", "If"), ("extend", "MultiHeadAttention")])
def test_every_rule_applies_to_the_shipped_model_and_no_weight_is_stored_twice(shipped, stage, to_memory):
    graph = Bundle(shipped).graphs("fp32")[f"{stage}_cpu"]
    used = Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)
    assert [used[name] for name in ("GroupQueryAttention", to_memory, "GatherND", "Pad")] == [4, 4, 1, 1]
    assert not used["Softmax"]
    assert len(graph) < 100_000


@settings(max_examples=12)
@given(st.integers(0, 150), st.sampled_from([1, 3, 40]), st.sampled_from([-20, 0, 12]))
def test_greedy_results_obey_the_parity_rule(shipped, start, count, snr):
    link = open_link(shipped, "onnx-fp32")
    frames = AWGN(snr, seed=start)(link.transmit(TEXTS[start : start + count]))
    assert_parity(shipped, "fp32", frames, link.receive_tokens(frames))


@settings(max_examples=8)
@given(st.integers(0, 150), st.sampled_from([1, 24]), st.sampled_from([0, 4, 12]), st.sampled_from([2, 5]))
def test_beams_equal_those_of_the_plain_graphs(shipped, plain, start, count, snr, beam):
    texts = TEXTS[start : start + count]
    found, expected = (link.send(texts, AWGN(snr, seed=0), beam) for link in (open_link(shipped, "onnx-fp32"), plain))
    assert found == expected


@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [2], [2, 1], [1, 30, 2, 9]])
def test_a_step_attends_to_memories_of_any_length(shipped, lengths):
    generator, graphs, batch = np.random.default_rng(0), Bundle(shipped).graphs("fp32"), len(lengths)
    start = np.zeros((batch, 1), np.int32)
    inputs = {"tokens": start + 1, "positions": start, "slots": start, "lengths": np.int32(lengths)}
    inputs["visible"] = np.tile(np.arange(8) == 0, (batch, 1, 1))
    inputs |= {f"memory_{i}": generator.standard_normal((batch, 8, max(lengths), 16), np.float32) for i in range(8)}

    def last_values(own):
        """The last layer's cache depends on the attention of all layers before it."""
        cache = {f"cache_{i}": np.zeros((batch, 8, 8, 16), np.float32) for i in range(8)}
        OnnxEngine(own, "fp32").bind("decode", **cache)(**inputs)
        return cache["cache_7"][:, :, 0]

    found = last_values(graphs)
    assert found.any()
    assert found == pytest.approx(last_values(portable(graphs)), abs=1e-4)


def test_the_widest_beam_ranks_the_same_words(shipped):
    generator, graphs = np.random.default_rng(0), Bundle(shipped).graphs("fp32")
    inputs = {
        "tokens": generator.integers(3, 8192, (2, 32), dtype=np.int32),
        "positions": np.ones((2, 32), np.int32),
        "slots": np.tile(np.arange(32, 64, dtype=np.int32), (2, 1)),
        "visible": np.tile(np.eye(32, dtype=bool), (2, 1, 2)),
        "lengths": np.int32([3, 7]),
    }
    for kind, slots in ("memory", 7), ("cache", 64):
        inputs |= {f"{kind}_{i}": generator.standard_normal((2, 8, slots, 16), np.float32) for i in range(8)}
    found, expected = (OnnxEngine(own, "fp32").run("extend", **inputs) for own in (graphs, portable(graphs)))
    assert found[0] == pytest.approx(expected[0], abs=1e-3)
    assert (found[1] == expected[1]).mean() > 0.99  # all but near-ties


def test_an_older_library_runs_the_plain_graphs(shipped, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.31.1")
    bundle = Bundle(shipped)
    engine = OnnxEngine(bundle.graphs("fp32") | {"decode_cpu": b"unreadable", "guess_cpu": b"unreadable"}, "fp32")
    assert Link(bundle, engine).send(TEXTS[:1]) == TEXTS[:1]
