"""A package's command line: parsing it strictly, and one message and exit status for each kind of failure."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from runtime.cli.interrupts import interruptible
from runtime.console import note
from runtime.errors import InputError, ParityError, SemlinkError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _once_each(self, ctx, args))


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _once_each(self, ctx, args))


def _once_each(command: _Command | _Group, context: Any, arguments: list[str]) -> list[str]:
    """`arguments`, unless they repeat an option that takes one value, of which the parser would keep the last."""
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and not option.multiple:
            raise InputError(f"{option.opts[0]} is given {times} times, and takes one value. Give it once.")
    return arguments


class _Application(typer.Typer):
    def command(self, name: str | None = None, **options: Any) -> Any:  # type: ignore[override]
        return super().command(name, cls=_Command, **options)


def application(purpose: str | None = None) -> typer.Typer:
    described: dict[str, Any] = {"help": purpose} if purpose else {}
    return _Application(
        cls=_Group, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **described
    )


def refuse_beside(option: str, **others: object) -> None:
    """Refuse any of the `others` that is not `None`, since `option` leaves it no effect."""
    for name, value in others.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} has no effect with {option}. Leave one of them out.")


def run(command: Callable[[], object]) -> None:
    """Run a command. A mistake exits with status 2, a failed parity check with 1, and Ctrl-C with 130."""
    warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")
    try:
        with interruptible(), _standard_output():
            command()
    except BrokenPipeError:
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


@contextmanager
def _standard_output() -> Iterator[None]:
    """Makes it UTF-8, and flushes it while a failure can still be reported, which is too late as Python exits."""
    if (output := sys.stdout) is None:
        raise InputError("There is no standard output to print to.")
    output.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        yield
    finally:
        try:
            output.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
            raise OSError(error.errno, error.strerror, "Standard output") from None
