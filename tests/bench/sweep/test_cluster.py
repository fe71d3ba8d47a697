"""Real Dask processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from bench.models.deepsc import sweep as deepsc
from bench.sweep import Settings, run_sweep
from bench.sweep.channels import as_channel_specs
from runtime import InputError
from runtime.channels.quantizer import Quantizer
from tests.conftest import user_environment

pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")

LOOPBACK = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
COUNT_LOADS = """
import runtime
def counted(*arguments, load=runtime.Link.load, **options):
    print("loaded", file=open("loads", "a"), flush=True)
    return load(*arguments, **options)
if runtime.Link.load.__name__ == "load":  # Dask runs this file twice
    runtime.Link.load = counted
"""


@pytest.fixture
def dask(tmp_path):
    """Starts `dask ARGUMENTS` in a folder of its own."""
    with ExitStack() as stack:

        def start(name, arguments, **variables):
            (folder := tmp_path / name).mkdir()
            (folder / "count_loads.py").write_text(COUNT_LOADS)
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments.split(), *LOOPBACK.split()],
                cwd=folder,
                env=user_environment() | {"DASK_TEMPORARY_DIRECTORY": str(folder)} | variables,
                stderr=stack.enter_context((folder / "log").open("w")),
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            (watchdog := threading.Timer(240, process.kill)).start()  # a sweep would wait for workers for ever
            stack.callback(watchdog.cancel)
            return process

        yield start


def test_a_cluster_equals_a_local_run_though_a_worker_is_killed(odd, dask, tmp_path, monkeypatch):
    scheduler, file = dask("scheduler", "scheduler --port 0 --scheduler-file address"), tmp_path / "scheduler/address"
    while not (file.exists() and file.read_text().endswith("}")):
        assert scheduler.poll() is None
        time.sleep(0.1)
    address = json.loads(file.read_text())["address"]
    worker = f"worker {address} --no-nanny --preload count_loads.py --nthreads"
    victim = dask("victim", f"{worker} 1", CALLS_LEFT="3")
    dask("survivor", f"{worker} 2", WAIT_FOR=str(tmp_path / "killed"))

    def stage(frames):
        """The victim dies in the middle of a task, and the survivor finishes none with this channel before then."""
        if left := os.environ.get("CALLS_LEFT"):
            os.environ["CALLS_LEFT"] = str(int(left) - 1)
            if left == "0":
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(1200):
            if os.path.exists(os.environ.get("WAIT_FOR", ".")):
                break
            time.sleep(0.1)
        return frames

    monkeypatch.setattr(deepsc, "PART_FRAMES", 16)
    monkeypatch.chdir(odd.parent)  # the workers cannot follow a relative path
    settings = Settings(
        bundles=[odd.name], engine="onnx", channels=[stage, "rayleigh"], snr_db=[0, 6, 12], samples=40, repeats=2
    )
    remote = run_sweep(settings, tmp_path / "remote", scheduler=address, plots=False)
    assert victim.wait(10) == -signal.SIGKILL
    assert remote.rows == run_sweep(settings, tmp_path / "local", plots=False).rows
    for name in ("results.csv", "examples.txt"):
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
    assert (tmp_path / "survivor/loads").read_text() == "loaded\n"
    assert run_sweep(settings, tmp_path / "local", scheduler=address, plots=False).rows == remote.rows
    changed = settings.model_copy(
        update={"channels": as_channel_specs({"stage": Quantizer(2), "rayleigh": "rayleigh"})}
    )
    with pytest.raises(InputError, match="delivers other symbols"):
        run_sweep(changed, tmp_path / "local", scheduler=address, plots=False)
    assert not list(tmp_path.glob("survivor/**/semlink-*"))


def test_a_scheduler_that_does_not_answer_is_reported(odd, monkeypatch):
    monkeypatch.setattr("bench.sweep.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run_sweep(Settings(bundles=[odd]), scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "8786", "nonsense://"])
def test_a_bad_address_is_reported(odd, address):
    with pytest.raises(InputError, match="is not an address"):
        run_sweep(Settings(bundles=[odd]), scheduler=address)
