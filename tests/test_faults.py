"""Kills, races and oversized input. Training's and the sweep's kills are tested beside them."""

import gzip
import multiprocessing
import os
import signal
import sys
from itertools import count

import pytest

from reference.storage import bundle_source, new_source, save_bundle
from runtime.bundle import IDENTITY, Bundle
from tests.conftest import ROOT, command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and a cap on memory")
RELEASED = ROOT / "tests" / "released"


def variant(number):
    model = bundle_source(RELEASED / "sorter").model
    model.output.weight += number
    expected = model.golden()
    model.golden = lambda: expected  # a forked process must not use PyTorch's threads
    return new_source(model, None, "", "test")


def held(folder):
    """The identities of the bundles in a folder. Opening one checks every file of it."""
    return sorted(Bundle(path).manifest.provenance[IDENTITY] for path in folder.glob("[!.]*"))


def save_until(event, source, out):
    """Die without warning just before this many calls that change the file system."""
    calls = count()

    def watch(name, _):
        if name in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir") and next(calls) == event:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    save_bundle(source, out)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_moment_of_saving_loses_nothing(tmp_path):
    old, new = variant(0), variant(1)
    for event in count():
        save_bundle(old, out := tmp_path / str(event) / "model")
        (process := multiprocessing.get_context("fork").Process(target=save_until, args=(event, new, out))).start()
        process.join()
        assert old.provenance[IDENTITY] in held(out.parent)
        if not process.exitcode:
            break
    assert event > 8
    assert Bundle(out).manifest.provenance[IDENTITY] == new.provenance[IDENTITY]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_saves_to_one_folder_at_once_all_survive(tmp_path):
    sources, context = [variant(number) for number in range(6)], multiprocessing.get_context("fork")
    processes = [context.Process(target=save_bundle, args=(source, tmp_path / "model")) for source in sources]
    for act in ("start", "join"):
        for process in processes:
            getattr(process, act)()
    assert [process.exitcode for process in processes] == [0] * 6
    assert held(tmp_path) == sorted(source.provenance[IDENTITY] for source in sources)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """8 GiB of one line, in a few megabytes."""
    path = tmp_path_factory.mktemp("endless") / "line.txt.gz"
    path.write_bytes(gzip.compress(b"a" * (1 << 24)) * 512)
    return path


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ("runtime send --bundle {deepsc} --file {endless}", "1,000,000 characters"),
        ("runtime send hi --bundle {deepsc} --beam 100000000", "from 1 to 32"),
        ("reference train deepsc --out {out} --data {endless}", "1,000,000 characters"),
        ("reference train sorter --out {out} --width 8192 --heads 8 --layers 64", "400,000,000 parameters"),
    ],
)
def test_going_past_a_limit_is_refused_within_a_cap_on_memory(endless, tmp_path, arguments, limit):
    program = "import resource, runpy, sys; resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30));"
    program += "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
    paths = {"deepsc": RELEASED / "deepsc", "endless": endless, "out": tmp_path / "out"}
    result = command("-c", program, *(word.format(**paths) for word in arguments.split()))
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert limit in result.stderr
