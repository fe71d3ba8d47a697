"""No dependency reports on its user. The libraries are stand-ins here, so that no test can make a real one report."""

import pytest

from tests.conftest import command

STAND_IN = "import os; print(os.environ.get({!r}), flush=True); os._exit(0)"


def seen_on_import(tmp_path, library, variable, program):
    """The variable's value when `program` imports `library`."""
    (tmp_path / f"{library}.py").write_text(STAND_IN.format(variable))
    return command("-c", program, cwd=tmp_path).stdout.strip()


@pytest.mark.parametrize("module", ["runtime.engines.onnx.engine", "runtime.engines.cuda.onnx_cuda", "export.quantize"])
def test_onnx_runtime_starts_with_its_telemetry_off(tmp_path, monkeypatch, module):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    assert seen_on_import(tmp_path, "onnxruntime", "ORT_DISABLE_TELEMETRY", f"import {module}") == "1"


def test_the_users_own_choice_stands(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    assert seen_on_import(tmp_path, "onnxruntime", "ORT_DISABLE_TELEMETRY", "import runtime.engines.onnx.engine") == "0"


def test_a_similarity_model_is_fetched_with_the_hubs_telemetry_off(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    program = "from bench.models.deepsc.similarity import Embedder; Embedder('sbert')"
    assert seen_on_import(tmp_path, "transformers", "HF_HUB_DISABLE_TELEMETRY", program) == "1"
