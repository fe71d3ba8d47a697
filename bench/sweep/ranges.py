"""Lists of numbers as a command line spells them."""

import math
from collections.abc import Iterable
from decimal import Decimal

from runtime.errors import InputError

MAX_POINTS = 1000


def parse_numbers(option: str, given: Iterable[str]) -> list[float]:
    """The numbers in texts such as `6`, `0,3,inf` and `0:18:3`, whose range includes its end."""
    return [number for text in given for item in text.split(",") for number in _item(option, item.strip())]


def _item(option: str, text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.replace("\N{MINUS SIGN}", "-").split(":")]
    except ValueError:
        numbers = []
    if len(numbers) == 1 and not math.isnan(numbers[0]):
        return numbers
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise InputError(f"{option} {text!r} is neither a number nor a finite range START:STOP:STEP, such as 0:18:3.")
    start, stop, step = (Decimal(repr(number)) for number in numbers)  # so that steps of 0.1 reach their end
    if not step or (steps := (stop - start) / step) < 0:
        raise InputError(f"{option} {text!r} never reaches its end. A range is START:STOP:STEP, such as 0:18:3.")
    if 0 < steps < 1:
        raise InputError(f"{option} {text!r} has a step longer than the range. The order is START:STOP:STEP.")
    if steps >= MAX_POINTS:
        raise InputError(f"{option} {text!r} is over the limit of {MAX_POINTS:,} points.")
    return [float(start + i * step) for i in range(int(steps) + 1)]
