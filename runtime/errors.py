"""The errors that a user can mend. Each message names the cause and, where there is one, the remedy."""

from numbers import Integral
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SemlinkError(Exception):
    """Base of every error that the commands print without a traceback."""


class InputError(SemlinkError, ValueError):
    """An argument or a file is not what was asked for."""


class BundleError(SemlinkError):
    """A bundle is missing, damaged or cannot be written."""


class EngineUnavailableError(SemlinkError):
    """An engine cannot run this model, at this precision, on this machine."""


class ParityError(SemlinkError):
    """An engine or a graph gave other results than PyTorch."""


class TrainingError(SemlinkError):
    """Training diverged."""


class LossyTextWarning(UserWarning):
    """A vocabulary could not carry part of a text."""


class RecordingWarning(UserWarning):
    """A recording was not taken or written just as it is: frames are lost, clipped or doubtful, or it was rescaled."""


def whole_number(name: str, value: object, bits: int) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**bits:
        raise InputError(f"{name} must be a whole number from 0 to 2**{bits} - 1, not {value!r}.")
    return int(value)


def explain(error: "ValidationError") -> str:
    """A validation error on one line."""
    faults = [(".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()]
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults).replace(
        "Value error, ", ""
    )
