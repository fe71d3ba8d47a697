"""Kills, races and oversized input."""

import gzip
import json
import multiprocessing
import os
import shlex
import shutil
import signal
import sys
from itertools import count

import pytest
import torch
from filelock import FileLock

from bench.sweep.journal import JOURNAL
from bench.workload import SAMPLES
from reference.bundle.checkpoint import new_checkpoint, read_checkpoint, save_bundle
from runtime import InputError
from runtime.bundle import Bundle
from runtime.bundle.manifest import IDENTITY
from runtime.text.corpus import limited
from tests.conftest import RELEASED, command
from tests.forks import Command, signal_at
from tests.public_format import random_checkpoint

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork and a cap on memory"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
TRAIN = "reference train sorter --out model --steps 2 --layers 1 --width 6 --length 2 --device cpu --resume"
SWEEP = "bench sweep --out results --engine onnx --snr 0,9 --samples 3 --bundle " + shlex.quote(
    str(RELEASED / "deepsc")
)


def variant(number):
    model = read_checkpoint(RELEASED / "sorter").model
    model.output.weight += number
    expected = model.golden()
    model.golden = lambda: expected  # a forked process must not use PyTorch's threads
    return new_checkpoint(model, None, "", "test")


def identity(path):
    """Opening a bundle checks every file of it."""
    return Bundle(path).manifest.provenance[IDENTITY]


def held(folder):
    return sorted(map(identity, folder.glob("[!.]*")))


def contents(folder):
    """Every file but the locks, which stay. Threads add to a journal in any order."""

    def read(path):
        return sorted(path.read_bytes().splitlines()) if path.name == JOURNAL else path.read_bytes()

    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(".lock"))
    return {path.relative_to(folder).as_posix(): read(path) for path in files}


def save_until(event, sent, source, out):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal_at(event, out.parent, sent)
    save_bundle(source, out)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("number", [0, 1], ids=["the same model", "another model"])
@pytest.mark.parametrize("system", ["linux", "one that cannot exchange folders"])
def test_a_kill_at_any_moment_of_saving_loses_nothing(tmp_path, monkeypatch, sent, number, system):
    old, new = variant(0), variant(number)
    monkeypatch.setattr("reference.bundle.writer.sys", type("System", (), {"platform": system}))
    for event in count():
        save_bundle(old, out := tmp_path / str(event) / "model [a]")
        process = multiprocessing.get_context("fork").Process(target=save_until, args=(event, sent, new, out))
        process.start()
        process.join()
        assert old.provenance[IDENTITY] in held(out.parent)
        assert out.exists() or system != "linux"
        if not process.exitcode:
            break
        save_bundle(new, out)
        assert old.provenance[IDENTITY] in held(out.parent)
        assert not list(out.parent.glob(".*.draft-*"))
    assert event > 5
    assert identity(out) == new.provenance[IDENTITY]
    assert len(held(out.parent)) == 1 + number


def test_saves_to_one_folder_at_once_all_survive(tmp_path):
    sources, context = [variant(number) for number in range(6)], multiprocessing.get_context("fork")
    processes = [context.Process(target=save_bundle, args=(source, tmp_path / "model")) for source in sources]
    for act in ("start", "join"):
        for process in processes:
            getattr(process, act)()
    assert [process.exitcode for process in processes] == [0] * 6
    assert held(tmp_path) == sorted(source.provenance[IDENTITY] for source in sources)


def test_two_exports_at_once_follow_a_killed_one(tmp_path):
    out = shutil.copytree(RELEASED / "autoencoder", tmp_path / "bundles/autoencoder")
    before = contents(out)
    assert Command("export autoencoder", tmp_path, (3, signal.SIGKILL)).wait().status == -signal.SIGKILL
    assert contents(out) == before != contents(out.parent)
    for export in [Command("export autoencoder", tmp_path) for _ in range(2)]:
        export.succeed()
    assert sorted(path.name for path in out.parent.iterdir()) == [".autoencoder.lock", "autoencoder"]
    assert (identity(out), list(Bundle(out).manifest.graphs)) == (identity(RELEASED / "autoencoder"), ["fp32"])


@pytest.mark.parametrize("line", [TRAIN, SWEEP + " --no-plots"], ids=["training", "sweep"])
def test_a_command_that_is_stopped_again_and_again_ends_as_if_it_never_was(tmp_path, line):
    """Each attempt goes one change further than the last, and inherits all that the others left."""
    for name in ("whole", "cut"):
        (tmp_path / name).mkdir()
    Command(line, tmp_path / "whole").succeed()
    for event in count(1):
        sent, status = (signal.SIGINT, 130) if event % 3 == 0 else (signal.SIGKILL, -signal.SIGKILL)
        attempt = Command(line, tmp_path / "cut", (event, sent)).wait()
        assert attempt.status in (0, status), attempt.stderr
        if not attempt.status:
            break
    assert event > 5
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_checkpoints_that_outlived_their_run_hold_up_no_other(tmp_path):
    Command(TRAIN, tmp_path).succeed()
    (tmp_path / "model.training/checkpoints/sorter.safetensors").touch()
    Command(TRAIN + " --seed 1", tmp_path).succeed()
    assert json.loads((tmp_path / "model.training/settings.json").read_text())["seed"] == 1


def test_a_killed_sweep_leaves_its_earlier_plots_whole(tmp_path):
    Command(SWEEP, tmp_path).succeed()
    before = contents(tmp_path)
    for event in count(6):
        assert Command(SWEEP, tmp_path, (event, signal.SIGKILL)).wait().status == -signal.SIGKILL
        assert contents(tmp_path).items() >= before.items()
        if list(tmp_path.glob("results/.*.png.*")):
            break


@pytest.mark.parametrize(("line", "lock"), [(TRAIN, "model.training/.lock"), (SWEEP, "results/.lock")])
def test_a_second_writer_is_refused(tmp_path, line, lock):
    with FileLock(tmp_path / lock):
        second = Command(line, tmp_path).wait()
    assert (second.status, contents(tmp_path)) == (2, {})
    assert "is writing to" in second.stderr


@pytest.fixture(scope="module")
def oversized(tmp_path_factory):
    """Files that take little room: 8 GiB of one line, and as many of holes."""
    folder = tmp_path_factory.mktemp("oversized")
    (folder / "line.gz").write_bytes(gzip.compress(b"a" * (1 << 24)) * 512)
    for suffix in ("txt", "pkl", "pth", "json", "toml", "sigmf-meta", "sigmf-data"):
        with (folder / f"huge.{suffix}").open("wb") as file:
            file.truncate(8 << 30)
    (folder / "vocab.json").write_text('{"token_to_idx": {"<PAD>": 0, "<START>": 1, "<END>": 2, "<UNK>": 3}}')
    shutil.copytree(RELEASED / "deepsc", folder / "bundles/deepsc")
    shutil.copy(SAMPLES, folder)
    sizes = {name: [8192 if n == 48 else n for n in x.shape] for name, x in random_checkpoint(width=48).items()}
    torch.save({name: torch.zeros(1).expand(shape) for name, shape in sizes.items()}, folder / "wide.pth")
    return folder


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("runtime send --file line.gz", "1,000,000 characters"),
        ("runtime send hi --beam 100000000", "from 1 to 32"),
        ("runtime receive huge.sigmf-meta", "256 MiB"),
        ("export deepsc --checkpoint huge.pth --vocab vocab.json", "the limit of 4"),
        ("export deepsc --checkpoint huge.pth --vocab huge.json", "256 MiB"),
        ("export deepsc --checkpoint wide.pth --vocab vocab.json", "400,000,000 parameters"),
        ("export deepsc --data huge.txt", "256 MiB"),
        ("bench --data huge.pkl", "256 MiB"),
        ("bench plot huge.json --out speed.png", "64 MiB"),
        ("bench sweep --out out --data huge.pkl", "256 MiB"),
        ("bench sweep --out out --snr 0:1e9:1", "1,000 points"),
        ("bench sweep --out out --snr 0:999:1 --beam 1:32:1", "10,000"),
        ("reference train deepsc --config huge.toml", "1 MiB"),
        ("reference train deepsc --data line.gz", "1,000,000 characters"),
        ("reference train deepsc --data huge.txt", "huge.txt"),
        ("reference train deepsc --data samples.txt --max-tokens 1025", "1024"),
        ("reference train sorter --width 8192 --heads 8 --layers 64", "400,000,000 parameters"),
        ("reference train sorter --width 512 --heads 8 --length 64 --batch 65536 --device cpu", "out of memory"),
    ],
)
def test_going_past_a_limit_is_refused_within_a_cap_on_memory(oversized, line, limit):
    result = Command(line, oversized, memory=3 << 30).wait()
    assert (result.status, result.stdout) == (2, ""), result.stderr
    assert limit in result.stderr


def test_short_lines_are_limited_by_their_number(monkeypatch):
    monkeypatch.setattr("runtime.text.corpus.MAX_LINES", 3)
    assert len(list(limited("abc", "a.txt", 100))) == 3
    with pytest.raises(InputError, match="limit of 3 lines"):
        list(limited("abcd", "a.txt", 100))


@pytest.mark.skipif(sys.platform != "linux", reason="needs permissions")
def test_an_unreadable_bundle_is_not_reported_as_absent(tmp_path):
    (tmp_path / "locked").mkdir(mode=0)
    program = f"""
import os, runtime
Link = runtime.Link
if os.geteuid() == 0:  # root may read anything
    os.seteuid(65534)
Link.load({str(tmp_path / "locked" / "bundle")!r})
"""
    assert command("-c", program).stderr.splitlines()[-1].startswith("PermissionError")
