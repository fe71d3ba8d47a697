"""A bundle's stages as sessions of ONNX Runtime."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from runtime.arrays import Array, to_numpy
from runtime.bundle.config import Precision
from runtime.engines.graphs import CPU, PRUNED, UPDATED, WEIGHTS_FILE
from runtime.engines.onnx import ONNX
from runtime.engines.ort import onnxruntime
from runtime.engines.staged import StageEngine
from runtime.process import ForkSafeLock, available_cores

_MOST_THREADS_IN_A_BATCH = 4

_threaded_sessions: WeakSet[onnxruntime.InferenceSession] = WeakSet()


def runs_cpu_graphs() -> bool:
    """Whether this ONNX Runtime has the operators of the `_cpu` graphs."""
    return tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)


def _abandon_sessions() -> None:
    """A forked process has none of its parent's threads, and freeing a session would wait for them for ever."""
    for session in _threaded_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    _threaded_sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


def _open_session(graphs: Mapping[str, bytes], stage: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each session has its own threads, which would spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # it would keep a plan for every shape it meets
    options.log_severity_level = 3
    graph = graphs.get(stage + PRUNED) or graphs[stage]
    if stage + CPU in graphs and runs_cpu_graphs():
        options.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [graph], [len(graph)])
        graph = graphs[stage + CPU]
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    if threads > 1:
        _threaded_sessions.add(session)
    return session


class _Session(NamedTuple):
    """`results` are the outputs that update no input, and `updated` the inputs that the others update."""

    session: onnxruntime.InferenceSession
    inputs: frozenset[str]
    results: list[str]
    updated: frozenset[str]


class _Bound:
    """A stage with some inputs fixed. Binding costs more than copying, so the others keep their buffers."""

    def __init__(self, stage: _Session, fixed: Mapping[str, np.ndarray]) -> None:
        self._stage, self._binding = stage, stage.session.io_binding()
        self._buffers: dict[str, np.ndarray] = {}
        self._shapes: list[tuple[int, ...]] = []
        for name in stage.results:  # first, so that they lead the list of outputs
            self._binding.bind_output(name)
        for name, array in fixed.items():
            self._binding.bind_cpu_input(name, array)
            if name in stage.updated:
                assert array.flags.c_contiguous, "an update in place needs one block of memory"
                self._binding.bind_output(UPDATED + name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        stage, binding = self._stage, self._binding
        if (shapes := [array.shape for array in inputs.values()]) == self._shapes:
            for name, buffer in self._buffers.items():
                buffer[...] = inputs[name]
        else:
            self._shapes, self._buffers = shapes, {name: x.copy() for name, x in inputs.items() if name in stage.inputs}
            for name, buffer in self._buffers.items():
                binding.bind_cpu_input(name, buffer)
            for name in stage.results:
                binding.bind_output(name)  # forgets the last call's shape
        stage.session.run_with_iobinding(binding)
        values = binding.get_outputs_as_ortvaluevector()
        return [values[i].numpy().copy() for i in range(len(stage.results))]  # the next call writes over them


class OnnxEngine(StageEngine):
    """Runs the `graphs` of a bundle. A stage's session is made when it is first used."""

    spec = ONNX
    device = "cpu"
    batch_tokens = 1400
    pass_overhead = 12

    def __init__(self, graphs: Mapping[str, bytes], precision: Precision, threads: int | None = None) -> None:
        self.precision = precision
        self.workers = threads or available_cores()
        # A core for each batch is faster than all cores on each, wherever there are batches enough.
        self._worker = self if self.workers == 1 else OnnxEngine(graphs, precision, 1)
        self._graphs = graphs
        self._sessions: dict[str, _Session] = {}
        self._loading = ForkSafeLock()

    @property
    def worker(self) -> "OnnxEngine":
        return self._worker

    def _session(self, stage: str) -> _Session:
        with self._loading:
            if stage not in self._sessions:
                session = _open_session(self._graphs, stage, min(self.workers, _MOST_THREADS_IN_A_BATCH))
                inputs, outputs = (
                    [tensor.name for tensor in side] for side in (session.get_inputs(), session.get_outputs())
                )
                results = [name for name in outputs if not name.startswith(UPDATED)]
                updated = frozenset(name for name in inputs if UPDATED + name in outputs)
                self._sessions[stage] = _Session(session, frozenset(inputs), results, updated)
            return self._sessions[stage]

    def asarray(self, array: Array) -> np.ndarray:
        return to_numpy(array)

    def run(self, stage: str, **inputs: np.ndarray) -> Sequence[np.ndarray]:
        session, taken, results, _ = self._session(stage)
        return session.run(results, {name: inputs[name] for name in taken})

    def bind(self, stage: str, **fixed: np.ndarray) -> Callable[..., Sequence[np.ndarray]]:
        return _Bound(self._session(stage), fixed)
