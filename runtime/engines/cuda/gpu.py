"""A GPU, and CUDA graphs of work on it."""

from collections.abc import Callable, Hashable
from typing import Protocol

import torch

from runtime.arrays import Array
from runtime.errors import EngineUnavailableError, InputError


class Event(Protocol):
    def synchronize(self) -> None: ...


def open_gpu(name: str | None) -> torch.device:
    if not torch.cuda.is_available():
        raise EngineUnavailableError("PyTorch sees no GPU. It needs an NVIDIA GPU and a CUDA build of PyTorch.")
    try:
        index = torch.device(name or "cuda").index
    except RuntimeError:
        raise InputError(f"device must be cpu, cuda or cuda:N, not {name!r}.") from None
    device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
    if device.index >= torch.cuda.device_count():
        raise EngineUnavailableError(f"there is no {device}; PyTorch sees {torch.cuda.device_count()} GPUs.")
    return device


def to_tensor(array: Array, device: torch.device | str) -> torch.Tensor:
    """An array or a tensor on `device`, with no gradient. A NumPy array is copied, so it may be read-only."""
    if isinstance(array, torch.Tensor):
        return array.detach().to(device)
    return torch.from_numpy(array.copy()).to(device)


class Graphs:
    """Replays work by its key, on the caller's stream."""

    def __init__(self, device: torch.device) -> None:
        self.can_overlap = torch.cuda.get_device_capability(device) >= (9, 0)
        self._device = device
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._stream = torch.accelerator.current_stream(device.index)
        self._events = torch.Event(device), torch.Event(device)

    def on_device[T](self, work: Callable[..., T], *arguments: object) -> T:
        """Call `work` with this GPU current, after whatever an earlier call left on another stream."""
        if torch.accelerator.current_device_index() != self._device.index:
            with torch.cuda.device(self._device):
                return self.on_device(work, *arguments)
        stream = torch.accelerator.current_stream()
        if stream != self._stream:
            self.finish()
            self._stream = stream
        return work(*arguments)

    def run(self, key: Hashable, work: Callable[[], None]) -> Event:
        """Queue `work`. The event marks its end until the next call but one."""
        if graph := self._graphs.get(key):
            graph.replay()
        else:
            work()  # compiles what it must; the capture below runs nothing
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
            self._graphs[key] = graph
        self._events = self._events[::-1]
        self._events[0].record(self._stream)
        return self._events[0]

    def finish(self) -> None:
        self._stream.synchronize()

    def clear(self) -> None:
        self.finish()
        self._graphs.clear()
