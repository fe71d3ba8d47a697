"""The built-in channels by name. A name is looked up within a family: `Channel` or `SymbolChannel`."""

from typing import Any, TypeGuard

from runtime.arrays import Array
from runtime.channels.base import BaseChannel
from runtime.channels.fading import AWGN, Channel, Equalizer, Rayleigh, Rician
from runtime.channels.unequalized import (
    NOISE_DEVIATION,
    SOURCE_SNR_DB,
    GainChannel,
    RandomMixture,
    RayleighGain,
    RiceanGain,
    ScaledAWGN,
    SymbolChannel,
    UniformGain,
)
from runtime.errors import InputError

# Each channel's name, and then any others that it answers to.
CHANNELS: dict[type[BaseChannel], tuple[str, ...]] = {
    AWGN: ("awgn",),
    Rayleigh: ("rayleigh",),
    Rician: ("rician",),
    ScaledAWGN: ("awgn",),
    UniformGain: ("uniform-gain", "uniform"),
    RiceanGain: ("ricean-gain", "ricean", "rician"),
    RayleighGain: ("rayleigh-gain", "rayleigh"),
    RandomMixture: ("mixture",),
}


def channels_of[Family: BaseChannel](family: type[Family], aliases: bool = False) -> dict[str, type[Family]]:
    """The family's channels by name, and with `aliases` by their other names too."""
    return {
        name: kind
        for kind, names in CHANNELS.items()
        for name in (names if aliases else names[:1])
        if issubclass(kind, family)
    }


def name_of(channel: BaseChannel) -> str:
    return CHANNELS[type(channel)][0]


def is_built_in[Family: BaseChannel](channel: object, family: type[Family]) -> TypeGuard[Family]:
    """Whether `channel` is of a class that runs on any device and inside kernels. A user's subclass is not."""
    return type(channel) in CHANNELS and isinstance(channel, family)


def named_channel(name: str, snr_db: float, seed: int | None = None, equalizer: Equalizer = "zf") -> Channel | None:
    """The channel for frames that a command line names. `none` is no channel at all."""
    if name.lower() == "none":
        return None
    if not (kind := channels_of(Channel).get(name.lower())):
        raise InputError(f"There is no channel {name!r}. Choose from {', '.join(channels_of(Channel))} and none.")
    return kind(snr_db, seed, equalizer=equalizer)


def named_symbol_channel(
    name: str,
    constellation: Array,
    snr_db: float | None = None,
    seed: int | None = None,
    *,
    noise_deviation: float = NOISE_DEVIATION,
    draw: int = 0,
    **options: Any,
) -> SymbolChannel:
    """The channel for a constellation's symbols that a command line names, where `-gain` may be left out.

    With no `snr_db`, a mixture is left as it is drawn and the others take the paper's source SNR.
    """
    kind = channels_of(SymbolChannel, aliases=True).get(str(name).lower())
    if kind is None:
        raise InputError(
            f"There is no channel {name!r} for symbols. Choose from {', '.join(channels_of(SymbolChannel))}."
        )
    if kind is RandomMixture:
        return RandomMixture(constellation, snr_db, seed, draw=draw, **options)
    if issubclass(kind, GainChannel):
        options["noise_deviation"] = noise_deviation
    return kind(constellation, SOURCE_SNR_DB if snr_db is None else snr_db, seed, **options)
