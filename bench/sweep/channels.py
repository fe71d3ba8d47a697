"""The channel axis of a sweep: channels by name, and the caller's own."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.channels import AWGN, AnyChannel, Cascade, Channel


@dataclass(frozen=True)
class ChannelSpec:
    """A channel of a `kind` that the model knows, or else the caller's `function`. The results call it `name`.

    A function with a parameter `snr_db` makes a channel: it is called as `function(snr_db=..., seed=...)`.
    Any other is a stage from Frames to Frames, and white noise at the cell's SNR is added behind it.
    """

    name: str
    kind: str | None = None
    function: Callable[..., Any] | None = None

    @property
    def seeded(self) -> bool:
        """Whether each task gets a channel of its own, whose draws follow from a seed."""
        return self.function is None or {"snr_db", "seed"} <= inspect.signature(self.function).parameters.keys()

    @property
    def is_stage(self) -> bool:
        return self.function is not None and "snr_db" not in inspect.signature(self.function).parameters

    def custom(self, snr_db: float, seed: int, first_frame: int) -> AnyChannel:
        assert self.function is not None
        if self.is_stage:
            return Cascade(self.function, AWGN(snr_db, seed, first_frame=first_frame))
        if self.seeded and "first_frame" in inspect.signature(self.function).parameters:
            return Cascade(self.function(snr_db=snr_db, seed=seed, first_frame=first_frame))
        fresh = int(np.random.SeedSequence([seed, first_frame]).generate_state(1)[0])
        return Cascade(self.function(snr_db=snr_db, **({"seed": fresh} if self.seeded else {})))


def as_channel_specs(channels: object) -> tuple[ChannelSpec, ...]:
    """Specs from names and callables, or from a mapping of labels to them."""
    if isinstance(channels, str) or not isinstance(channels, Iterable):
        raise ValueError("give a list of channels")
    labelled = channels.items() if isinstance(channels, Mapping) else [(None, channel) for channel in channels]
    specs: dict[str, ChannelSpec] = {}
    for spec in (_channel_spec(*pair) for pair in labelled):
        if specs.setdefault(spec.name, spec) != spec:
            raise ValueError(f"two channels are called {spec.name!r}. Label them in a dict")
    return tuple(specs.values())


def _channel_spec(label: object, channel: object) -> ChannelSpec:
    if isinstance(channel, ChannelSpec):
        return channel
    if isinstance(channel, str):
        return ChannelSpec(channel.lower() if label is None else str(label), channel.lower())
    if any(isinstance(stage, Channel) for stage in getattr(channel, "stages", [channel])):
        raise ValueError(f"{channel!r} has an SNR of its own. Give its class, or a function of snr_db and seed")
    if not callable(channel):
        raise ValueError(f"{channel!r} is neither a channel's name nor a callable")
    name = getattr(channel, "__name__", type(channel).__name__) if label is None else label
    return ChannelSpec(str(name), function=channel)
