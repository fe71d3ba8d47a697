"""Whole commands in processes of their own, forked from one that has paid for the slow imports."""

import multiprocessing
import os
import runpy
import shlex
import signal
import sys
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile

_PRELOADED = ["export.build", "onnxscript", "torch._dynamo", "matplotlib.figure", "nltk", "sacrebleu", "scipy.special"]


def signal_at(event, folder, sent=signal.SIGKILL):
    """Signal this process at that many changes to `folder`: before a move or a removal, or on opening to write."""
    changes = count()

    def watch(name, arguments):
        writes = name == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or name in ("os.rename", "os.remove", "os.rmdir")) or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if (path.is_relative_to(folder) or not writes) and next(changes) == event:
            if writes and arguments[2] & os.O_TRUNC:
                path.write_bytes(b"")
            os.kill(os.getpid(), sent)

    sys.addaudithook(watch)


def _main(words, folder, logs, stop, memory):
    import resource

    os.chdir(folder)
    os.environ.pop("TRITON_INTERPRET", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    if memory:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    if stop:
        signal_at(stop[0], folder, stop[1])
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


class Command:
    """`python -m LINE`, started in `folder`. `stop` is an event and a signal for `signal_at`, and `memory` a cap."""

    def __init__(self, line, folder, stop=None, memory=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._logs = [NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        arguments = shlex.split(line), folder, [log.name for log in self._logs], stop, memory
        self.process = context.Process(target=_main, args=arguments)
        self.process.start()

    def wait(self):
        self.process.join()
        self.status = self.process.exitcode
        self.stdout, self.stderr = (log.read().decode() for log in self._logs)
        for log in self._logs:
            log.close()
        return self

    def succeed(self):
        assert self.wait().status == 0, self.stderr
        return self
