"""Refusing an option that would be accepted and then ignored."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from runtime.errors import InputError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Command | Group, context: Any, arguments: list[str]) -> None:
    """The parser would keep only the last value of an option that takes one."""
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and not option.multiple:
            raise InputError(f"{option.opts[0]} is given {times} times, and takes one value. Give it once.")


def refuse_beside(option: str, **others: object) -> None:
    """Refuse any of the `others` that is not `None`, since `option` leaves it no effect."""
    for name, value in others.items():
        if value is not None:
            raise InputError(f"--{name} has no effect with {option}. Leave one of them out.")
