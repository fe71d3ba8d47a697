"""The `onnx` engine: ONNX Runtime on the CPU."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnxruntime

from runtime.architecture import Precision
from runtime.arrays import Array, to_numpy
from runtime.engines.base import PRUNED, UPDATED

_MOST_THREADS_IN_A_BATCH = 4


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxEngine:
    """Runs the `graphs` of a bundle. A stage's session is made when it is first used."""

    name = "onnx"
    device = "cpu"
    batch_tokens = 1400
    pass_overhead = 16

    def __init__(self, graphs: Mapping[str, bytes], precision: Precision, threads: int | None = None) -> None:
        self.precision = precision
        self.workers = threads or available_cores()
        # A core for each batch is faster than all cores on each, wherever there are batches enough.
        self.worker: OnnxEngine = self if self.workers == 1 else OnnxEngine(graphs, precision, 1)
        self._graphs = graphs
        self._sessions: dict[str, tuple[onnxruntime.InferenceSession, list[str]]] = {}
        self._loading = threading.Lock()

    def _session(self, stage: str) -> tuple[onnxruntime.InferenceSession, list[str]]:
        with self._loading:
            if stage not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = min(self.workers, _MOST_THREADS_IN_A_BATCH)
                # Each session has its own threads, which would spin on the cores that the next one needs.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                options.enable_mem_pattern = False  # it would keep a plan for every shape it meets
                options.log_severity_level = 3
                graph = self._graphs.get(stage + PRUNED) or self._graphs[stage]
                session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
                self._sessions[stage] = session, [output.name for output in session.get_outputs()]
            return self._sessions[stage]

    def asarray(self, array: Array) -> np.ndarray:
        return to_numpy(array)

    def run(self, stage: str, **inputs: np.ndarray) -> Sequence[np.ndarray]:
        session, outputs = self._session(stage)
        return session.run(outputs, inputs)

    def bind(self, stage: str, **fixed: np.ndarray) -> Callable[..., Sequence[np.ndarray]]:
        session, outputs = self._session(stage)
        binding = session.io_binding()
        results = [name for name in outputs if not name.startswith(UPDATED)]
        for name in results:
            binding.bind_output(name)
        for name, array in fixed.items():
            binding.bind_cpu_input(name, array)
            if UPDATED + name in outputs:
                assert array.flags.c_contiguous, "an update in place needs one block of memory"
                binding.bind_output(UPDATED + name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

        def call(**inputs: np.ndarray) -> list[np.ndarray]:
            # The binding shares the arrays' memory, so they must outlive the run.
            arrays = fixed | {name: np.ascontiguousarray(array) for name, array in inputs.items()}
            for name in inputs:
                binding.bind_cpu_input(name, arrays[name])
            for name in results:
                binding.bind_output(name)  # forgets the last call's shape
            session.run_with_iobinding(binding)
            values = binding.get_outputs_as_ortvaluevector()
            return [values[i].numpy() for i in range(len(results))]

        return call
