"""Stages: the named functions from tensors to tensors that a model gives to export and the engines."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

Axes = tuple[str | int, ...]


class Stage(NamedTuple):
    """An output named `next_x` is input `x`, which the function has updated in place.

    Attributes:
        function: Takes its inputs by name and returns its outputs in order.
        inputs: Each input's axes: a name where the size may vary, and else the size.
        outputs: Each output's axes, in the same way.
        inner: The inputs that come from another stage in the model's own type.
    """

    function: Callable[..., tuple[Tensor, ...]]
    inputs: dict[str, Axes]
    outputs: dict[str, Axes]
    inner: tuple[str, ...] = ()
