"""What stands in for CUDA graphs in Triton's interpreter."""

from collections.abc import Callable, Hashable

from runtime.engines.cuda.gpu import Event


class InterpretedGraphs:
    """Runs work only when it is waited for, since the interpreter gains nothing by running ahead."""

    can_overlap = False

    def __init__(self) -> None:
        self._queue: list[Callable[[], None]] = []

    def on_device[T](self, work: Callable[..., T], *arguments: object) -> T:
        self.clear()
        return work(*arguments)

    def run(self, key: Hashable, work: Callable[[], None]) -> Event:
        self._queue.append(work)
        return self

    def synchronize(self) -> None:
        self._queue.pop(0)()

    def finish(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._queue.clear()
