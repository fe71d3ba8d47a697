"""Runs each script in examples/ as its docstring tells a user to, in this process where that saves an import."""

import re
import runpy
import sys

import pytest

from runtime import Link, Rayleigh
from runtime.bundle import Bundle
from tests.conftest import ROOT, command

ELSEWHERE = {"gnuradio_link.py", "sionna_rt_rays.py"}  # they need environments of their own, and have other tests
APART = {"sionna_ofdm.py", "sionna_finetune.py", "worker_processes.py"}
SENT = "The vote will take place tomorrow."


@pytest.fixture(autouse=True)
def as_a_user(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # or else `auto` would choose the interpreter


@pytest.fixture
def run(shipped, monkeypatch, capsys):
    def run(name, *arguments):
        if name.startswith("sionna"):
            pytest.importorskip("sionna")
        monkeypatch.chdir(shipped.parent.parent)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", sorted({path.name for path in ROOT.glob("examples/*.py")} - ELSEWHERE - APART))
def test_an_example_runs(run, name):
    printed = run(name)
    assert SENT in printed if SENT in (ROOT / "examples" / name).read_text("utf-8") else printed


def test_workers_share_a_run(shipped):
    alone = Link.load(shipped).send([SENT] * 100, Rayleigh(9, seed=0)).count(SENT)
    result = command(ROOT / "examples/worker_processes.py", shipped)
    assert (result.stdout, result.stderr) == (f"{alone} of 100 arrived as: {SENT}\n", "")


def test_bleu_over_ofdm_is_plotted(run, tmp_path):
    lines = (ROOT / "bench/samples.txt").read_text("utf-8").splitlines()
    (tmp_path / "texts.txt").write_text("\n".join(lines[:30]), "utf-8")
    printed = run("sionna_ofdm.py", "--data", tmp_path / "texts.txt", "--out", tmp_path / "a.png", "--step-db", 24)
    low, high = map(float, re.findall(r"([\d.]+)±", printed.splitlines()[-1]))
    assert low < 0.5 < 0.9 < high
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_fine_tuning_lowers_the_held_out_loss(run, tmp_path):
    printed = run("sionna_finetune.py", "--out", tmp_path / "tuned", "--steps", 8)
    before, after = map(float, re.findall(r"loss \w+: ([\d.]+)", printed))
    assert after < before
    assert Bundle(tmp_path / "tuned").manifest.provenance["source"] == "shipped model, fine-tuned"


@pytest.mark.parametrize("page", ["link.md", "radios.md", "sionna.md"])
def test_a_pages_python_runs(page, shipped, tmp_path, monkeypatch, capsys):
    if page == "sionna.md":
        pytest.importorskip("sionna.phy").config.seed = 0
    (tmp_path / "bundles").mkdir()
    (tmp_path / "bundles/deepsc").symlink_to(shipped)
    monkeypatch.chdir(tmp_path)
    program = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL))
    exec(program, names := {})
    assert names["link"].send([SENT]) == [SENT]
    assert capsys.readouterr().out.count(SENT) == program.count("print(")
