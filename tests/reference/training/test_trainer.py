"""The trainer that all models share."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import reference
from bench.workload import SAMPLES
from reference.nn.losses import token_loss
from reference.nn.transformer import Dropout
from reference.training import ByLength, Run, Schedule, Step, Task
from reference.training.folder import Folder
from reference.training.settings import choose_settings
from runtime import InputError, TrainingError
from runtime.bundle.manifest import WEIGHTS
from tests.conftest import command, user_environment

TINY = dict(data=SAMPLES, steps=12, batch=8, validations=3, vocabulary=300, dropout=0.1)
TINY |= dict(encoder_layers=1, decoder_layers=1, width=16, heads=2, feed_forward=16, information=0.1)


def flags(settings):
    return [item for name, value in settings.items() for item in (f"--{name.replace('_', '-')}", str(value))]


def train(out, **changes):
    reference.train("deepsc", out, quiet=True, **TINY | changes)
    return (out / WEIGHTS).read_bytes()


def stop_at_checkpoint(monkeypatch, number):
    save, calls = Folder.save, iter(range(1, 100))

    def failing(*arguments):
        if next(calls) == number:
            monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left")))
        save(*arguments)

    monkeypatch.setattr(Folder, "save", failing)


def test_a_run_that_a_full_disk_stopped_resumes_exactly(tmp_path, monkeypatch):
    state, whole = torch.get_rng_state(), train(tmp_path / "whole")
    assert torch.get_rng_state().equal(state)
    with monkeypatch.context() as patch:
        stop_at_checkpoint(patch, 2)
        with pytest.raises(OSError, match=r"No space left.*deepsc\.safetensors"):
            train(tmp_path / "cut")
    with pytest.raises(InputError, match=r"unfinished run\. Add --resume"):
        train(tmp_path / "cut")
    with pytest.raises(InputError, match=r"other settings \(seed was 0, not 1\)"):
        train(tmp_path / "cut", resume=True, seed=1)
    assert train(tmp_path / "cut", resume=True) == whole != train(tmp_path / "other", seed=1)
    logs = [(tmp_path / f"{name}.training/losses.csv").read_text() for name in ("whole", "cut")]
    assert logs[0] == logs[1]
    assert [line.split(",")[1] for line in logs[0].splitlines()] == ["step", "4", "8", "12"]
    assert (tmp_path / "cut.training/losses.png").read_bytes().startswith(b"\x89PNG")
    assert not Folder(tmp_path / "cut").started


def test_a_killed_command_resumes_exactly(tmp_path):
    changes = {"steps": 40, "validations": 20}
    arguments = [
        sys.executable,
        "-m",
        "reference",
        "train",
        "deepsc",
        "--out",
        tmp_path / "cut",
        *flags(TINY | changes),
    ]
    environment = user_environment() | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as process:
        next(line for line in process.stderr if "step 4 of" in line)
        process.kill()
    assert Folder(tmp_path / "cut").started
    assert train(tmp_path / "cut", resume=True, **changes) == train(tmp_path / "whole", **changes)


def test_a_refused_run_leaves_the_record_of_the_last(tmp_path):
    train(tmp_path / "out", steps=1)
    before = (record := tmp_path / "out.training/settings.json").read_text()
    (tmp_path / "empty.txt").touch()
    with pytest.raises(InputError, match="no text"):
        train(tmp_path / "out", data=tmp_path / "empty.txt")
    assert record.read_text() == before


def test_a_loss_that_turns_nan_stops_the_run(tmp_path):
    with pytest.raises(TrainingError, match="NaN or infinite by step 4"):
        train(tmp_path / "out", learning_rate=1e30)
    assert not (tmp_path / "out").exists()


class Drift(Task):
    """Its weight falls by 0.1 a step, through its best value of -0.4."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, step):
        return self.weight.sum()

    def validate(self):
        return {"distance": abs(self.weight.item() + 0.4)}


def test_the_best_state_is_kept_and_a_finished_phase_is_restored(tmp_path):
    results = []
    for rate in (0.1, 99.0):
        figures = Run(folder=Folder(tmp_path)).fit("a phase", task := Drift(), Schedule(10, rate, validations=5))
        results.append((task.weight.item(), figures, torch.rand(1).item()))
    assert results[0] == results[1]
    assert results[0][0] == pytest.approx(-0.4)


def test_two_processes_train_one_model(tmp_path):
    """They share each batch, so that without noise their loss is that of one process."""
    calm = dict(dropout=0, information=1e-9, faded=0, snr_low=99, snr_high=99, shortened=0, replaced=0, scrambled=0)
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d"
    launch += "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    result = command(*launch, "-m", "reference", "train", "deepsc", "--out", tmp_path / "two", *flags(TINY | calm))
    assert (result.returncode, result.stdout) == (0, f"{tmp_path / 'two'}\n"), result.stderr
    train(tmp_path / "one", **calm)
    one, two = (
        np.loadtxt(tmp_path / f"{n}.training/losses.csv", delimiter=",", skiprows=1, usecols=3) for n in ("one", "two")
    )
    assert two == pytest.approx(one, abs=0.05 * (one[0] - one[-1]))
    assert '"processes": 2' in (tmp_path / "two.training/settings.json").read_text()


def test_flags_override_a_file_which_overrides_its_preset(tmp_path):
    (file := tmp_path / "a é.toml").write_text(
        '\ufeffPreset = "Small"\r\nsnr-low = 1\r\nWidth = 8\r\ndata = "a.txt"\r\n'
    )
    settings = choose_settings("deepsc", None, file, {"width": 16})
    assert (settings.width, settings.snr_low, settings.encoder_layers, settings.data) == (16, 1, 1, tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"widht = 3", "no setting 'widht'"),
        (b"steps = 0", "steps: Input should be greater"),
        (b"learning_rate = nan", "finite"),
        (b"snr_low = 20", "snr_low .20. is above"),
        (b"heads = 7", "7 heads do not divide"),
        (b"width = 8192\nfeed_forward = 65536", "over the limit of 400,000,000 parameters"),
        (b"preset = 'huge'", "no preset 'huge'"),
        (b"steps = 1,5", "not TOML.*line 1"),
        ("steps = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_settings_are_refused(tmp_path, content, cause):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        reference.train("deepsc", tmp_path / "out", config=tmp_path / "a.toml", data=TINY["data"])


@given(st.lists(st.integers(1, 200), min_size=1, max_size=60), st.integers(1, 70), st.integers(1, 3))
def test_an_epoch_holds_every_sequence_once(lengths, batch, epoch):
    batches = ByLength(np.array(lengths), batch, seed=0)
    rows = [batches.rows(Step(epoch * batches.steps_per_epoch + i)) for i in range(batches.steps_per_epoch)]
    assert sorted(np.concatenate(rows).tolist()) == list(range(len(lengths)))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_blockwise_loss_equals_pytorchs(smoothing):
    torch.manual_seed(0)
    output, hidden = torch.nn.Linear(8, 9000), (9 * torch.randn(300, 8)).requires_grad_()
    targets = torch.randint(9000, (300,)) * (torch.rand(300) < 0.9)
    plain = functional.cross_entropy(output(hidden), targets, ignore_index=0, label_smoothing=smoothing)
    found, expected = (
        (loss, *torch.autograd.grad(2 * loss, [hidden, *output.parameters()]))
        for loss in (token_loss(output, hidden, targets, smoothing), plain)
    )
    torch.testing.assert_close(found, expected)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(1001, 333))
    assert [(dropped == 0).float().mean().item(), dropped.mean().item()] == pytest.approx([0.1, 1], abs=0.004)
