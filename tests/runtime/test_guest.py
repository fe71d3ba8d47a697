"""The runtime inside someone else's program."""

import ast
import gc
import pickle
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import runtime
from runtime import AWGN, Frames, InputError, LossyTextWarning, process
from tests.conftest import ROOT, command, open_link, random_frames

TEXTS = ["The vote will take place tomorrow.", "Thank you."]
STATE = """
import logging, os, random, signal, sys, warnings
import numpy, psutil

def state():
    torch = sys.modules.get("torch")
    return repr([
        random.getstate(), numpy.random.get_state()[1].tolist(), numpy.geterr(), dict(os.environ),
        logging.root.level, logging.root.handlers, warnings.showwarning, sys.excepthook, signal.getsignal(2),
        torch and (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
    ])
"""


def assert_silent(program):
    result = command("-c", STATE + program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_importing_and_sending_change_nothing_and_keep_to_one_thread(shipped):
    assert_silent(f"""
before, filters, threads = state(), list(warnings.filters), psutil.Process().num_threads()
import runtime
assert not {{"torch", "onnxruntime", "scipy", "typer"}} & set(sys.modules)
assert (state(), warnings.filters, psutil.Process().num_threads()) == (before, filters, threads)
import runtime.engines.ort
before = state()
threads = psutil.Process().num_threads()
link = runtime.Link.load({str(shipped)!r}, threads=1, device="cpu")
link.send(["Yes."] * 100, runtime.AWGN(6))
assert (state(), psutil.Process().num_threads()) == (before, threads)
""")


def test_importing_the_trainer_changes_nothing():
    assert_silent("""
import torch
before = state()
import reference
assert state() == before
""")


def test_type_checkers_see_every_name():
    nodes = ast.walk(ast.parse((ROOT / "runtime/__init__.py").read_text()))
    seen = {name.name: node.module for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names}
    assert runtime._HOMES.items() <= seen.items(), "import each name of a PUBLIC in runtime/__init__.py"


def test_the_sionna_blocks_keep_the_callers_seed():
    pytest.importorskip("sionna")
    assert_silent("""
import torch, torch._dynamo
torch.manual_seed(1)
before = state()
import runtime.adapters.sionna
assert state() == before
""")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_can_use_a_link_that_has_started_its_threads(shipped):
    assert_silent(f"""
import multiprocessing, runtime
warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about any fork beside threads
link = runtime.Link.load({str(shipped)!r}, device="cpu")

def job(count):
    return link.send(["Yes."] * count, runtime.AWGN(0, seed=0))

expected = [job(1), job(100)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(job, [1, 100]).get(60) == expected
""")


def test_a_pickled_link_gives_the_same_results(shipped):
    link = open_link(shipped, "onnx-fp32")
    copy, channel = pickle.loads(pickle.dumps((link, AWGN(0, seed=0))))
    assert copy.send(TEXTS, channel) == link.send(TEXTS, AWGN(0, seed=0))


def test_threads_may_mix_calls_on_a_link_that_has_not_run_yet(shipped):
    link = pickle.loads(pickle.dumps(open_link(shipped, "onnx-fp32")))

    def call(number):
        return link.receive(AWGN(2, number)(link.transmit(TEXTS * (1 + number % 3))), beam=1 + number % 2)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(12))) == list(map(call, range(12)))


def test_calls_leave_nothing_behind_even_when_each_warns_anew(odd):
    link, channel = open_link(odd, "onnx-fp32"), AWGN(6, seed=0)

    def blocks_after(numbers):
        for number in numbers:
            frames = link.transmit(["zz" + "".join(chr(97 + int(digit)) for digit in str(number))])
            if number % 25 == 0:
                link.receive(channel(frames))
        gc.collect()
        return sys.getallocatedblocks()

    with warnings.catch_warnings(action="default", category=LossyTextWarning):
        warnings.showwarning = lambda *arguments: None
        settled = blocks_after(range(150))
        assert blocks_after(range(150, 650)) - settled < 350


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("beam", [1, 2])
def test_a_deep_fade_overflows_nothing_in_fp16_and_spoils_no_other_frame(odd, beam):
    link = open_link(odd, "onnx-fp16")
    sent = link.transmit_tokens(random_frames([7, 12, 5]))

    def received(gain):
        return link.receive_tokens(sent.with_symbols(sent.symbols * np.array([[1], [gain], [1.0]])), beam)

    clean = received(1)
    assert np.array_equal(received(2.0**12), received(2.0**120))
    for gain in (2.0**120, 2.0**500):
        assert np.array_equal(received(gain)[::2], clean[::2])


SYMBOLS = np.ones((2, 16), np.complex64)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1j], [1j, 1j]], [1, 2]), "symbols must be one array"),
        ((None, [1]), "symbols must be an array of numbers"),
        ((SYMBOLS, [8.0, np.nan]), "lengths must be integers"),
        ((SYMBOLS, [8, 8], [0]), "text_index must have shape"),
        ((SYMBOLS, [8, 8], None, [1.0] * 3), "noise_variance must have shape"),
        ((SYMBOLS, [8, 8], None, [1.0, np.nan]), "noise_variance must be real"),
        ((SYMBOLS, [8, 8], None, SYMBOLS), "noise_variance must be real"),
    ],
)
def test_frames_name_a_bad_argument(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Frames(*arguments)


def test_one_noise_variance_serves_all_frames():
    assert Frames(SYMBOLS, [8, 8], noise_variance=0.5).noise_variance.tolist() == [0.5, 0.5]


def test_the_runtimes_own_requirements_are_the_projects():
    listed = {line for line in (ROOT / "runtime/requirements.txt").read_text().splitlines() if line[0] != "#"}
    assert listed < set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("ending", ["sys.exit(0)", "del link; gc.collect(); os._exit(0)"])
def test_a_forked_worker_can_exit_or_drop_the_link(shipped, ending):
    assert_silent(f"""
import gc, runtime
warnings.simplefilter("ignore", DeprecationWarning)
link = runtime.Link.load({str(shipped)!r}, device="cpu", threads=2)
link.send(["Yes."] * 100)
runtime.channels.base._counting.__enter__()  # as if another thread were in a channel
if not (child := os.fork()):
    signal.alarm(60)
    assert link.send(["Yes."], runtime.AWGN(20)) == ["Yes."]
    {ending}
assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize(
    ("variable", "groups", "files", "cores"),
    [
        ("", "0::/", {"cpu.max": "max 100000"}, 64),
        ("3,1", "0::/", {}, 3),
        ("many", "0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "800000 100000"}, 2),
        ("", "0::/not/mounted", {"cpu.max": "50000 100000"}, 1),
        ("", "3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
    ],
)
def test_the_default_threads_are_what_the_process_may_use(tmp_path, monkeypatch, variable, groups, files, cores):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(process, "_CGROUPS", tmp_path)
    monkeypatch.setattr(process, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(process, "visible_cores", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert process.available_cores() == cores


def test_one_openmp_thread_starts_no_pool(shipped, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_silent(f"""
import runtime.engines.ort
threads = psutil.Process().num_threads()
link = runtime.Link.load({str(shipped)!r}, device="cpu")
link.send(["Yes."] * 100)
assert psutil.Process().num_threads() == threads
""")
