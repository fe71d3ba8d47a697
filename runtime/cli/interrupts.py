"""Ctrl-C in a command, with no traceback at any moment. This module is imported first, so it imports little."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_STATUS = 128 + signal.SIGINT


def end_at_once() -> None:
    """Until the command begins there is nothing to clean up, so Ctrl-C may simply end the process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C raises `KeyboardInterrupt`, and then ends the program whatever a library has turned that into."""
    presses = []

    def interrupt(*_: object) -> None:
        presses.append(True)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except BaseException:
        if presses:
            sys.exit(_STATUS)
        raise
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
