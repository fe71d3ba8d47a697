"""Measuring on a Dask cluster, whose workers share no files with the caller."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path

import cloudpickle
from distributed import Client, KilledWorker, Worker, WorkerPlugin, as_completed, get_worker
from distributed.comm import get_address_host_port

from bench.metrics.tally import Tally
from bench.sweep.grid import Cell
from bench.sweep.runners import Loaded, WorkItem, load_systems, perform
from bench.sweep.study import Study
from runtime import console
from runtime.bundle import Bundle
from runtime.bundle.manifest import MANIFEST
from runtime.errors import EngineUnavailableError, InputError

_CONNECT_SECONDS = 10


class _StudyPlugin(WorkerPlugin):
    """A study with its data and bundles. The scheduler hands it to every worker, also to one that joins later."""

    def __init__(self, study: Study, cells: Sequence[Cell]) -> None:
        self.cells, self._pickled = cells, cloudpickle.dumps(study)
        self._bundles = [
            {name: (bundle.path / name).read_bytes() for name in (MANIFEST, *bundle.manifest.files)}
            for bundle in map(Bundle, study.bundles)
        ]

    def setup(self, worker: Worker) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="semlink-", dir=worker.local_directory)
        self._lock = threading.Lock()
        self._opened: tuple[Study, Loaded] | None = None

    def teardown(self, worker: Worker) -> None:
        self._folder.cleanup()

    def open(self) -> tuple[Study, Loaded]:
        """The first task loads the engines, since `setup` would block the worker's heartbeat."""
        with self._lock:
            if self._opened is None:
                study: Study = cloudpickle.loads(self._pickled)
                study.bundles = [Path(self._folder.name, str(i)) for i in range(len(self._bundles))]
                for folder, files in zip(study.bundles, self._bundles, strict=True):
                    for name, content in files.items():
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        (folder / name).write_bytes(content)
                self._opened = study, load_systems(study, self.cells)
                self._bundles, self._pickled = [], b""
            return self._opened


def _plugin(name: str) -> _StudyPlugin:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, _StudyPlugin)
    return plugin


def _load(name: str) -> Loaded:
    return _plugin(name).open()[1]


def _measure(
    task: WorkItem, earlier: Tally | None, name: str, engines: list[tuple[str, str]]
) -> tuple[WorkItem, Tally]:
    study, loaded = _plugin(name).open()
    if list(loaded.engines.values()) != engines:
        raise EngineUnavailableError("The workers chose different engines. Name one with --engine.")
    return task, perform(study, _plugin(name).cells[task.cell], task.part, earlier)


class ClusterRunner:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name

    def load(self) -> Loaded:
        if not self._client.nthreads():
            console.note("The cluster has no worker yet. Waiting for one; `dask worker ADDRESS` starts it.")
        loaded: Loaded = self._client.submit(_load, self._name, pure=False).result()
        self._engines = list(loaded.engines.values())
        return loaded

    def run(self, tasks: Mapping[WorkItem, Tally | None], keep: Callable[[WorkItem, Tally], None]) -> None:
        # A result is let go once it is kept, or Dask would compute it again when its worker dies.
        finished = as_completed(loop=self._client.loop, with_results=True)
        for place, (task, earlier) in enumerate(tasks.items()):
            arguments = task, earlier, self._name, self._engines
            finished.add(self._client.submit(_measure, *arguments, pure=False, priority=-place))
        for _, result in finished:
            if isinstance(result, BaseException):
                raise result
            keep(*result)


def _untraced(record: logging.LogRecord) -> bool:
    """Dask logs tracebacks for a lost scheduler, which gets one message here."""
    return not record.exc_info


@contextmanager
def open_cluster(address: str, name: str, study: Study, cells: Sequence[Cell]) -> Iterator[ClusterRunner]:
    """A runner on the scheduler at `address`. It replaces what a killed sweep of the same `name` left there."""
    try:
        get_address_host_port(address)
    except (ValueError, NotImplementedError):
        raise InputError(f"--scheduler {address!r} is not an address such as tcp://HOST:8786.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Start one with: dask scheduler") from None
    (log := logging.getLogger("distributed.client")).addFilter(_untraced)
    try:
        client.register_plugin(_StudyPlugin(study, cells), name)
        yield ClusterRunner(client, name)
    except ImportError as error:
        raise EngineUnavailableError(f"A worker lacks a package ({error}). Install there what is here.") from None
    except KilledWorker:
        raise EngineUnavailableError("Workers died again and again on one task. See their logs.") from None
    except CancelledError:
        raise EngineUnavailableError(f"The scheduler at {address} was lost. The same command resumes.") from None
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):
                client.unregister_worker_plugin(name)
        client.close()
        log.removeFilter(_untraced)
