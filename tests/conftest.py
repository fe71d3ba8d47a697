import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # thread pools that share cores spin against each other
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import settings

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
RELEASED = ROOT / "tests" / "released"
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a CUDA GPU")


def user_environment():
    """This process's environment, without the interpreter that only the tests turn on."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | {"PYTHONPATH": path}


def command(*arguments, cwd=None, stdin=""):
    """Run `python` with these arguments, as a user would."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        input=stdin,
        cwd=cwd,
        env=user_environment(),
    )


def random_frames(lengths, words=300, positions=12, seed=0):
    tokens = np.random.default_rng(seed).integers(3, words, (len(lengths), positions), dtype=np.int32)
    for frame, length in zip(tokens, lengths, strict=True):
        frame[0], frame[length - 1], frame[length:] = 1, 2, 0
    return tokens


def made_once(tmp_path_factory, name, make):
    """The path that `make` writes. Parallel workers share it."""
    base = tmp_path_factory.getbasetemp()
    path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.making"):
        if not path.exists():
            make(path)
    return path


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """The shipped model, exported by the README's command."""

    def export(path):
        result = command("-m", "export", "deepsc", cwd=path.parent.parent)
        assert (result.returncode, result.stdout) == (0, "bundles/deepsc\n"), result.stderr

    return made_once(tmp_path_factory, "shipped/bundles/deepsc", export)


@pytest.fixture(scope="session")
def odd_files(tmp_path_factory):
    """A checkpoint with 4 heads of 12 and no size that suits a kernel, and its vocabulary."""
    from tests.public_format import random_checkpoint, write_vocabulary

    folder = tmp_path_factory.mktemp("odd files é")
    torch.save(random_checkpoint(words=2000), folder / "checkpoint_80.pth")
    return folder / "checkpoint_80.pth", write_vocabulary(folder / "vocab.json", 2000)


@pytest.fixture(scope="session")
def odd(odd_files, tmp_path_factory):
    """That checkpoint's bundle in every precision, with a shortlist and a guess head."""
    from export.build import export_bundle
    from export.models.deepsc.shortcuts import add_shortcuts
    from export.models.deepsc.sources import imported_checkpoint

    def export(path):
        source = imported_checkpoint(*odd_files, heads=4, max_tokens=12)  # short frames spare the interpreter
        shortcuts = add_shortcuts(source.model, None, effort=0.02)
        assert shortcuts.shortlist
        assert shortcuts.guess_width
        export_bundle(source._replace(shortcuts=shortcuts), path, ["fp32", "fp16", "int8"])

    return made_once(tmp_path_factory, "odd", export)


def trained_once(tmp_path_factory, model, precisions=("fp32", "fp16"), **settings):
    """A model trained and exported as `reproduce` does it."""
    from bench.trained import trained_bundle

    def make(path):
        trained_bundle(model, path, precisions, quiet=True, **settings)

    return made_once(tmp_path_factory, f"trained {model}", make) / "bundle"


def open_link(bundle, engine):
    from runtime import Link

    return open_model(Link, bundle, engine)


def engine_variants():
    """Every registered engine in each of its precisions, the fused engine's two tiers, and what stands in for a GPU."""
    from runtime.engines.registry import ENGINES

    registered = [f"{name}-{precision}" for name, spec in ENGINES.items() for precision in spec.precisions]
    registered.remove("fused-fp16")  # its tiers follow
    return ["torch", *registered, "fused-frame", "fused-tiled", "driver-torch", "driver-ort"]


@cache
def open_model(kind, bundle, engine):
    """A model on one of the `engine_variants`. The test is skipped where this machine cannot run it."""
    from reference import TorchEngine
    from runtime import EngineUnavailableError
    from runtime.bundle import Bundle

    name, _, variant = engine.rpartition("-")
    if engine == "torch":
        return kind.load(bundle, TorchEngine.load(bundle))
    if name == "driver":
        from tests.torch_backend import driver_engine

        return kind(Bundle(bundle), driver_engine(bundle, variant))
    if name == "fused":
        pytest.importorskip("triton")
        from runtime.engines.fused.pipeline import FusedEngine
        from runtime.engines.fused.settings import Launch, Settings

        tiled = Settings(frame_jobs=0, busy_rows=64, few_rows=Launch(64, 4, 3))
        return kind(Bundle(bundle), FusedEngine(Bundle(bundle), settings=tiled if variant == "tiled" else None))
    try:
        return kind.load(bundle, name, precision=variant, threads=2)
    except EngineUnavailableError as reason:
        if not re.search("not installed|no NVIDIA|does not support", str(reason)):
            raise
        pytest.skip(str(reason))


@cache
def standard(bundle):
    from bench.parity import Standard

    return Standard(bundle)


def assert_parity(bundle, precision, received, found):
    """The parity rule, for tokens decoded greedily from `received`."""
    from runtime.bundle.golden import TOLERANCES

    expected = open_link(bundle, "torch").receive_tokens(received)
    assert standard(bundle).logit_gap(received, expected, found) <= TOLERANCES[precision].logit
