import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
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


def random_frames(lengths, words=300, positions=31, seed=0):
    tokens = np.random.default_rng(seed).integers(3, words, (len(lengths), positions), dtype=np.int32)
    for frame, length in zip(tokens, lengths, strict=True):
        frame[0], frame[length - 1], frame[length:] = 1, 2, 0
    return tokens


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """The shipped model, exported by the README's command."""
    folder = tmp_path_factory.mktemp("shipped")
    result = command("-m", "export", "deepsc", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / result.stdout.strip()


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
    from export.shortcuts import add_shortcuts
    from export.sources import checkpoint_source

    source = checkpoint_source(*odd_files, heads=4)
    shortcuts = add_shortcuts(source.model, None, effort=0.01)
    assert shortcuts.shortlist
    assert shortcuts.guess_width
    path = tmp_path_factory.mktemp("odd") / "bundle"
    export_bundle(source._replace(shortcuts=shortcuts), path, ["fp32", "fp16", "int8"])
    return path


@cache
def open_link(bundle, engine):
    """A link on `torch`, on `onnx-PRECISION`, or on `fused` held to its `frame` or its `tiled` tier."""
    from reference import TorchEngine
    from runtime import Link
    from runtime.bundle import Bundle

    name, _, variant = engine.partition("-")
    if name == "torch":
        return Link.load(bundle, TorchEngine.load(bundle))
    if name == "onnx":
        return Link.load(bundle, name, precision=variant)
    pytest.importorskip("triton")
    from runtime.fused.chain import FusedChain
    from runtime.fused.settings import Settings

    chosen = Settings(frame_jobs=0, busy_rows=64) if variant == "tiled" else Settings()
    return Link(Bundle(bundle), FusedChain(Bundle(bundle), settings=chosen))


@cache
def standard(bundle):
    from bench.parity import Standard

    return Standard(bundle)


def assert_parity(bundle, precision, received, found):
    """The parity rule, for tokens decoded greedily from `received`."""
    from runtime.golden import TOLERANCES

    expected = open_link(bundle, "torch").receive_tokens(received)
    assert standard(bundle).logit_gap(received, expected, found) <= TOLERANCES[precision].logit
