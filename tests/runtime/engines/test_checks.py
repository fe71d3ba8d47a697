"""Every check at load and at export fails on a damaged model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import runtime
from export import build
from export.build import checked_graphs
from reference import TorchEngine, load_model
from runtime import Link, ParityError
from runtime.bundle import Bundle
from runtime.bundle.golden import Golden
from runtime.bundle.manifest import GOLDEN
from runtime.engines import registry
from runtime.engines.base import EngineSpec
from runtime.engines.checks import check_pipeline
from runtime.engines.onnx.engine import runs_cpu_graphs
from runtime.engines.staged import StagedPipeline
from tests.conftest import RELEASED
from tests.torch_backend import driver_engine


def damaged(stages, name, change):
    """The stages, with `change` applied to the outputs of one."""
    function = stages[name].function
    return stages | {name: stages[name]._replace(function=lambda **inputs: change(*function(**inputs)))}


def wrong_words(scores, words, *cache):
    return scores, words.flip(2), *cache


def flat_scores(scores, words, *cache):
    return scores / 2, words, *cache


@pytest.mark.parametrize(("certain", "change"), [(True, wrong_words), (False, wrong_words), (False, flat_scores)])
def test_a_damaged_beam_is_refused_with_or_without_a_certain_frame(shipped, certain, change):
    bundle = Bundle(shipped)
    expected = Golden(**bundle.tensors(GOLDEN))
    assert expected.certain.any()
    expected = expected._replace(certain=expected.certain & certain)
    stages, config = load_model(bundle).stages(), bundle.manifest.architecture
    check_pipeline(StagedPipeline(TorchEngine(stages), config), expected, beam=2)
    with pytest.raises(ParityError, match="golden outputs"):
        check_pipeline(StagedPipeline(TorchEngine(damaged(stages, "extend", change)), config), expected, beam=2)


def test_an_engine_whose_beam_cannot_be_checked_says_so():
    expected = Golden(**Bundle(RELEASED / "deepsc").tensors(GOLDEN))
    pipeline = driver_engine(RELEASED / "deepsc", "torch").pipeline(Bundle(RELEASED / "deepsc").manifest.architecture)
    with pytest.warns(UserWarning, match="beam search cannot be checked"):
        check_pipeline(pipeline, expected._replace(certain=np.zeros(3, bool)), beam=2)


@pytest.mark.parametrize(
    ("model", "precision"), [("sorter", "fp16"), ("translator", "int8"), ("autoencoder", "fp32"), ("pathloss", "fp32")]
)
def test_export_refuses_graphs_of_other_weights(monkeypatch, model, precision):
    network, to_onnx = load_model(Bundle(RELEASED / model)), build.to_onnx

    def from_damaged_weights(typed, stage, example):
        with torch.no_grad():
            for parameter in typed.parameters():
                parameter.normal_(generator=torch.Generator().manual_seed(0))
        return to_onnx(typed, stage, example)

    monkeypatch.setattr(build, "to_onnx", from_damaged_weights)
    with pytest.raises(ParityError, match=f"The {precision} graph of stage"):
        checked_graphs(network, precision, {})


def test_the_sorters_export_compares_real_numbers():
    _, errors = checked_graphs(load_model(Bundle(RELEASED / "sorter")), "fp16", {})
    assert 0 < max(errors) < 0.02


@pytest.mark.skipif(not runs_cpu_graphs(), reason="needs ONNX Runtime 1.32")
def test_export_writes_no_graph_that_its_library_cannot_run(monkeypatch):
    network, traces = load_model(Bundle(RELEASED / "sorter")), {}
    assert list(checked_graphs(network, "fp32", traces)[0]) == ["decode", "decode_cpu"]
    monkeypatch.setattr("runtime.engines.ort.onnxruntime.__version__", "1.30.0")
    assert list(checked_graphs(network, "fp32", traces)[0]) == ["decode"]


@pytest.mark.parametrize("failure", [RuntimeError("CUDA error: no kernel image"), None])
def test_auto_passes_over_an_engine_that_fails_at_its_first_launch(monkeypatch, failure):
    def launch(symbols):
        if failure:
            raise failure
        return (-symbols,)

    def open_broken(bundle, precision, options):
        stages = damaged(load_model(bundle).stages(), "transmit", launch)
        return TorchEngine(stages)

    monkeypatch.setitem(registry.ENGINES, "fused", replace(registry.ENGINES["fused"], open=open_broken))
    link = Link.load(RELEASED / "deepsc")
    assert link.engine == "onnx"
    assert ("no kernel image" if failure else "golden outputs") in link.passed_over[0]
    with pytest.raises((RuntimeError, runtime.ParityError)):
        Link.load(RELEASED / "deepsc", "fused")


def test_one_registration_makes_an_engine_known(monkeypatch):
    def open_mine(bundle, precision, options):
        engine = TorchEngine(load_model(bundle).stages())
        engine.spec = mine
        return engine

    mine = EngineSpec("mine", open_mine, devices=("cpu",), precisions=("fp32",), runs_graphs=False)
    monkeypatch.setattr(registry, "ENGINES", {"mine": mine} | registry.ENGINES)
    assert Link.load(RELEASED / "deepsc").engine == "mine"
    assert "mine, onnx on the CPU" in registry.engine_choices()
    with pytest.raises(runtime.EngineUnavailableError, match="Cannot use mine: it computes in fp32, not in int8"):
        Link.load(RELEASED / "deepsc", precision="int8")
    with pytest.raises(runtime.InputError, match="Choose from auto, mine, "):
        Link.load(RELEASED / "deepsc", "yours")
