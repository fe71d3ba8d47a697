"""Every channel, in one hierarchy.

`BaseChannel` has the SNR, the seed and the count of frames. `Channel` carries `Frames` to a receiver that knows the
gain, and `SymbolChannel` carries a constellation's symbols to one that does not.
"""

from runtime.channels.base import AnyChannel
from runtime.channels.cascade import Cascade
from runtime.channels.fading import AWGN, Channel, Rayleigh, Rician
from runtime.channels.quantizer import Quantizer
from runtime.channels.unequalized import RandomMixture, RayleighGain, RiceanGain, ScaledAWGN, SymbolChannel, UniformGain

__all__ = [
    "AWGN",
    "AnyChannel",
    "Cascade",
    "Channel",
    "Quantizer",
    "RandomMixture",
    "Rayleigh",
    "RayleighGain",
    "RiceanGain",
    "Rician",
    "ScaledAWGN",
    "SymbolChannel",
    "UniformGain",
]
