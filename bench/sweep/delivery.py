"""Telling whether a channel of the caller's own is still the one that a journal was measured with.

Nothing about a callable shows all that it depends on, so it is judged by the symbols that it delivers.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runtime import Frames
from runtime.arrays import to_numpy
from runtime.channels import AnyChannel

_digest: ContextVar[Any] = ContextVar("digest")


@contextmanager
def watching() -> Iterator[Callable[[], str]]:
    """Gives a function for the hash of all that this thread's `watched` channels have delivered meanwhile."""
    digest = hashlib.sha256()
    token = _digest.set(digest)
    try:
        yield digest.hexdigest
    finally:
        _digest.reset(token)


def watched(channel: AnyChannel) -> AnyChannel:
    digest = _digest.get()

    def call(frames: Frames) -> Frames:
        received = channel(frames)
        for array in (received.finite_symbols(), received.lengths, received.noise_variance):
            if array is not None:
                digest.update(to_numpy(array).tobytes())
        return received

    return call
