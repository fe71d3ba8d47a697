"""Run exported models: engines, channels, search and the link."""

from importlib import import_module
from typing import TYPE_CHECKING

from runtime.errors import (
    BundleError,
    EngineUnavailableError,
    InputError,
    LossyTextWarning,
    ParityError,
    SemlinkError,
    TrainingError,
)
from runtime.lazy import lazy_names
from runtime.models import MODELS

if TYPE_CHECKING:  # type checkers and editors cannot follow `PUBLIC`
    from runtime.channels import AWGN as AWGN
    from runtime.channels import Cascade as Cascade
    from runtime.channels import Rayleigh as Rayleigh
    from runtime.channels import Rician as Rician
    from runtime.channels.quantizer import Quantizer as Quantizer
    from runtime.channels.unequalized import RandomMixture as RandomMixture
    from runtime.channels.unequalized import RayleighGain as RayleighGain
    from runtime.channels.unequalized import RiceanGain as RiceanGain
    from runtime.channels.unequalized import ScaledAWGN as ScaledAWGN
    from runtime.channels.unequalized import UniformGain as UniformGain
    from runtime.errors import RecordingWarning as RecordingWarning
    from runtime.frames import Frames as Frames
    from runtime.models.autoencoder.adaptation import Adaptation as Adaptation
    from runtime.models.autoencoder.model import Autoencoder as Autoencoder
    from runtime.models.deepsc.link import Link as Link
    from runtime.models.pathloss.files import read_rays as read_rays
    from runtime.models.pathloss.model import PathLoss as PathLoss
    from runtime.models.pathloss.rays import Rays as Rays
    from runtime.models.sorter.sorter import Sorter as Sorter
    from runtime.models.translator.translator import Translator as Translator
    from runtime.radio.recordings import read_recording as read_recording
    from runtime.radio.recordings import write_recording as write_recording

# A model's package names what it adds here, and the module that holds each. They load when first used.
_HOMES = {name: home for model in MODELS for name, home in import_module(f"runtime.models.{model}").PUBLIC.items()}
_HOMES |= dict.fromkeys(("AWGN", "Cascade", "Rayleigh", "Rician"), "runtime.channels") | {"Frames": "runtime.frames"}

__all__ = [
    "BundleError",
    "EngineUnavailableError",
    "InputError",
    "LossyTextWarning",
    "ParityError",
    "SemlinkError",
    "TrainingError",
]
__all__ += list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
