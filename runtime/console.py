"""What the commands share: one message for a user's mistake, and text that stays text."""

import os
import re
import sys
import warnings
from collections.abc import Callable

import typer

from runtime.errors import ParityError, SemlinkError

# Control characters other than the tab, line separators, and overrides of the writing direction.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with escapes for whatever could add a line or control a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: object) -> None:
    """Tell the user something on standard error."""
    print(*map(printable, str(message).split("\n")), sep="\n", file=sys.stderr)


def application() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run(command: Callable[[], object]) -> None:
    """Run a command. A mistake exits with status 2, and a failed parity check with 1."""
    warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except SemlinkError as error:
        note(f"Error: {error}")
        sys.exit(1 if isinstance(error, ParityError) else 2)
    except MemoryError:
        note("Error: This ran out of memory. Try a smaller input.")
        sys.exit(2)
    except OSError as error:
        note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
        sys.exit(2)
