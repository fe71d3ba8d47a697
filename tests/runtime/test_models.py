"""What holds for every model besides DeepSC, which has suites of its own. Loading checks the golden outputs."""

import pickle
import re
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

import runtime
from export.describe import describe_graphs
from reference import TorchEngine, load_model
from runtime.bundle import Bundle
from runtime.catalog import MODELS
from runtime.engines.cuda.plans import plans_for
from runtime.engines.graphs import portable
from runtime.models.base import Model
from tests.conftest import ROOT, engine_variants, open_model

OTHERS = [model for model in MODELS if model != "deepsc"]


def kind_of(model):
    offered = (getattr(runtime, name) for name in import_module(f"runtime.models.{model}").PUBLIC)
    return next(kind for kind in offered if isinstance(kind, type) and issubclass(kind, Model))


@pytest.fixture(params=OTHERS)
def model(request):
    return request.param


@pytest.fixture
def bundle(model, tmp_path_factory):
    return import_module(f"tests.models.{model}").bundle(tmp_path_factory)


@pytest.mark.parametrize("engine", [name for name in engine_variants() if not re.search("fused|int8", name)])
def test_every_engine_reproduces_the_golden_outputs(model, bundle, engine):
    loaded = open_model(kind_of(model), bundle, engine)
    assert loaded.config.model == model
    assert loaded.precision == ("fp16" if engine.endswith("fp16") else "fp32")


def test_a_wrong_engine_is_refused(model, bundle):
    network = load_model(Bundle(bundle))
    for parameter in network.parameters():
        parameter.normal_(generator=torch.Generator().manual_seed(0))
    with pytest.raises(runtime.ParityError, match="golden outputs"):
        kind_of(model).load(bundle, TorchEngine(network.stages()))


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")
def test_every_stage_builds_a_tensorrt_plan(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    opened = Bundle(bundle)
    built = plans_for(opened.manifest.architecture, "fp16", None).get(portable(opened.graphs("fp16")))
    assert list(built) == opened.manifest.graphs["fp16"]
    assert all(len(plan) > 1000 for plan in built.values())
    assert "--maxShapes" in describe_graphs(opened, [])


def test_a_model_can_be_pickled_and_is_not_taken_for_another(model, bundle):
    loaded = open_model(kind_of(model), bundle, "onnx-fp32")
    assert pickle.loads(pickle.dumps(loaded)).identity == loaded.identity
    with pytest.raises(runtime.BundleError, match=f"holds the {model} model, and this needs deepsc"):
        runtime.Link.load(bundle)


@pytest.mark.parametrize("name", MODELS)
def test_a_bundle_of_format_1_opens(name):
    """These bundles stand for what users have stored. Never write them again."""
    path = ROOT / "tests" / "released" / name
    assert kind_of(name).load(path, TorchEngine.load(path)).config.model == name
    if Bundle(path).manifest.graphs:
        assert kind_of(name).load(path, "onnx").engine == "onnx"
