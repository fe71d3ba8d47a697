"""Calling a channel that may have state, such as a generator, in one order while tasks run on many threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from runtime import Frames
from runtime.channels import AnyChannel


class Turn(NamedTuple):
    """A task's turn `begins` when that of the task before it `ends`."""

    begins: threading.Event
    ends: threading.Event


_current: ContextVar[Turn | None] = ContextVar("turn", default=None)
_calling = threading.Lock()


def turns() -> Iterator[Turn]:
    (begins := threading.Event()).set()
    while True:
        yield Turn(begins, begins := threading.Event())


@contextmanager
def taking(turn: Turn | None) -> Iterator[None]:
    token = _current.set(turn)
    try:
        yield
    finally:
        _current.reset(token)
        if turn:
            turn.ends.set()


def in_turn(channel: AnyChannel, last: bool) -> AnyChannel:
    """`channel`, called by one thread at a time. A task's `last` call ends its turn, so that decoding overlaps."""

    def call(frames: Frames) -> Frames:
        if turn := _current.get():
            turn.begins.wait()
        with _calling:
            received = channel(frames)
        if turn and last:
            turn.ends.set()
        return received

    return call
