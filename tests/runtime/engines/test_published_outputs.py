"""Outputs of the public DeepSC code itself, which lie beside the repository and not in it."""

import numpy as np
import pytest

from export.build import export_bundle
from export.models.deepsc.shortcuts import with_shortcuts
from export.models.deepsc.sources import imported_checkpoint
from runtime import Frames
from runtime.bundle.golden import TOLERANCES, tensor_error
from tests.conftest import GPU, SHARED, made_once, open_link, standard

MODELS = {"public": ("weights.safetensors", 8), "small": ("checkpoint_80.pth", 4)}


@pytest.fixture(scope="module", params=MODELS)
def published(request, tmp_path_factory):
    folder, (checkpoint, heads) = SHARED / "deepsc" / request.param, MODELS[request.param]
    if not folder.exists():
        pytest.skip("the published checkpoints are not beside the repository")

    def export(path):
        source = imported_checkpoint(folder / checkpoint, folder / "vocab.json")
        assert source.model.config.layer.heads == heads
        export_bundle(with_shortcuts(source, print, fit_draft=False), path)

    bundle = made_once(tmp_path_factory, request.param, export)
    return bundle, dict(np.load(folder / "golden.npz"))


@pytest.mark.parametrize(
    "engine", ["torch", "onnx-fp32", "fused-frame", "fused-tiled", "driver-torch", "trt-fp32", "onnx-cuda-fp32"]
)
def test_every_engine_reproduces_them(published, engine):
    bundle, golden = published
    if engine.startswith("fused") and not GPU:
        golden = {name: array[:3] for name, array in golden.items()}
    link = open_link(bundle, engine)
    tolerance = TOLERANCES[link.precision]
    assert tensor_error(link.transmit_tokens(golden["tokens"]).symbols, golden["sent"]) <= tolerance.tensor

    received = Frames(golden["received"], golden["lengths"])
    found, expected = link.receive_tokens(received), np.pad(golden["decoded"], ((0, 0), (1, 0)), constant_values=1)
    same = (found == expected).all(1)
    assert standard(bundle).logit_gap(received, expected, found) <= tolerance.logit
    assert same.mean() >= 0.97
    assert np.array(link.detokenize(found))[same].tolist() == golden["decoded_text"][same].tolist()
