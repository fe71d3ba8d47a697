"""TensorRT and `onnx-cuda`, as far as they go without running. The parity suite has their driver."""

import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import onnx
import pytest

from export.describe import describe_graphs
from runtime import AWGN, EngineUnavailableError
from runtime.bundle import Bundle
from runtime.engines.cuda import onnx_cuda, plans
from runtime.engines.cuda.trt import TensorRTBackend
from runtime.engines.graphs import portable
from tests.conftest import GPU, ROOT, assert_parity, command, open_link, random_frames

needs_rtx = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@needs_rtx
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_stage_builds_a_real_plan(odd, precision):
    bundle = Bundle(odd)
    built = plans.plans_for(bundle.manifest.architecture, precision, None).get(portable(bundle.graphs(precision)))
    assert list(built) == ["transmit", "receive", "guess", "decode", "extend"]
    assert all(len(plan) > 10_000 for plan in built.values())


@needs_rtx
def test_a_plan_is_rebuilt_only_when_stale(odd, monkeypatch):
    bundle, builds = Bundle(odd), []
    graphs = {"guess": bundle.graphs("fp32")["guess"]}
    store = plans.plans_for(bundle.manifest.architecture, "fp32", None)
    monkeypatch.setattr(plans.Plans, "_build", lambda self, stage, graph: builds.append(stage) or b"a plan")
    assert store.get(graphs) == store.get(graphs) == {"guess": b"a plan"}
    assert len(builds) == 1
    store.path("guess", graphs["guess"]).write_bytes(b"a pl")
    assert store.get(graphs) == {"guess": b"a plan"}
    store.get({"guess": graphs["guess"] + b" "})
    monkeypatch.setattr(store.library, "__version__", "99")
    newer = plans.plans_for(bundle.manifest.architecture, "fp32", None)
    shutil.copytree(store.folder, newer.folder)
    newer.get(graphs)
    assert len(builds) == 4


@needs_rtx
def test_the_parsers_own_error_is_shown(odd):
    bundle = Bundle(odd)
    model = onnx.load_from_string(bundle.graphs("fp32")["transmit"])
    model.graph.node[-1].op_type = "Teleport"
    with pytest.raises(EngineUnavailableError, match=r"(?s)stage transmit.*Teleport"):
        plans.plans_for(bundle.manifest.architecture, "fp32", None).get({"transmit": model.SerializeToString()})


@pytest.mark.parametrize("bindings", ["tensorrt_bindings", "tensorrt_rtx"])
def test_every_call_fits_the_real_bindings(odd, bindings):
    if not (find_spec(bindings) and shutil.which("cc")):
        pytest.skip(f"needs {bindings} and a C compiler")
    result = command("-m", "tests.tensorrt_calls", bindings, odd, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert {"build_serialized_network", "set_input_shape", "execute_async_v3"} <= set(result.stdout.split())
    assert ("set_timing_cache" in result.stdout) == (bindings == "tensorrt_bindings")


def test_a_plan_that_does_not_load_gets_a_remedy(odd, monkeypatch):
    runtime = SimpleNamespace(deserialize_cuda_engine=lambda plan: None)
    library = SimpleNamespace(__version__="11.4", Runtime=lambda logger: runtime)
    store = SimpleNamespace(library=library, ranges=[], logger=None, folder="plans", get=lambda graphs: graphs)
    with pytest.raises(EngineUnavailableError, match=r"another version or GPU\. Delete plans"):
        TensorRTBackend(store, {"decode": b""}, "fp32")


@pytest.mark.parametrize(
    ("installed", "has_gpu", "remedy"),
    [((), True, r"not installed.*\[trt\]"), (("tensorrt",), False, r"needs a GPU.*\[trt-rtx\]")],
)
def test_a_missing_library_gets_a_remedy(monkeypatch, installed, has_gpu, remedy):
    monkeypatch.setattr(plans, "find_spec", lambda name: name in installed)
    with pytest.raises(EngineUnavailableError, match=remedy):
        plans.load_library(has_gpu)


def test_tensorrt_rtx_refuses_an_h100():
    rtx = SimpleNamespace(__name__=plans.RTX)
    plans.require_supported(rtx, "RTX 4090", (8, 9))
    with pytest.raises(EngineUnavailableError, match=r"does not support the H100.*\[trt\]"):
        plans.require_supported(rtx, "H100", (9, 0))


@pytest.mark.parametrize(
    ("installed", "cause"), [(["onnxruntime"], "not installed"), (["onnxruntime", "onnxruntime-gpu"], "both installed")]
)
def test_the_wrong_onnxruntime_gets_a_remedy(monkeypatch, installed, cause):
    monkeypatch.setattr(onnx_cuda, "distributions", lambda name: [name] * (name in installed))
    with pytest.raises(EngineUnavailableError, match=f"{cause}.*pip uninstall"):
        onnx_cuda.require_onnxruntime_gpu()


@pytest.mark.parametrize("beam", [1, 5])
def test_a_batch_beyond_the_largest_range_is_split(odd, beam):
    link, plain = open_link(odd, "driver-torch"), open_link(odd, "torch")
    most = link.config.largest_sizes()[beam == 1]["batch"]
    frames = AWGN(9, seed=0)(link.transmit_tokens(random_frames([4, 7, 12] * (most // 3 + 2))))
    assert len(frames) > most
    assert (link.receive_tokens(frames, beam) == plain.receive_tokens(frames, beam)).all(1).mean() > 0.99
    assert_parity(odd, "fp32", frames, link.receive_tokens(frames))


@pytest.mark.skipif(GPU, reason="needs a machine with no GPU")
@pytest.mark.parametrize("engine", ["trt", "onnx-cuda"])
def test_with_no_gpu_nothing_is_timed(odd, engine):
    result = command("-m", "bench", "--bundle", odd, "--engine", engine)
    assert (result.returncode, result.stdout) == (2, "")
    assert "no NVIDIA GPU driver" in result.stderr


def test_the_page_on_graphs_is_what_the_shipped_bundle_gives(shipped):
    assert describe_graphs(Bundle(shipped), []) in (ROOT / "docs/graphs.md").read_text()
