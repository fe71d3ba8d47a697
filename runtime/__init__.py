"""Run exported models: engines, channels, search and the link."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runtime.channels import AWGN, Cascade, Rayleigh, Rician
from runtime.errors import (
    BundleError,
    EngineUnavailableError,
    InputError,
    LossyTextWarning,
    ParityError,
    SemlinkError,
    TrainingError,
)
from runtime.frames import Frames
from runtime.models import MODELS

if TYPE_CHECKING:  # type checkers and editors cannot follow `PUBLIC`
    from runtime.errors import RecordingWarning as RecordingWarning
    from runtime.link import Link as Link
    from runtime.models.autoencoder.adaptation import Adaptation as Adaptation
    from runtime.models.autoencoder.channels import RandomMixture as RandomMixture
    from runtime.models.autoencoder.channels import RayleighGain as RayleighGain
    from runtime.models.autoencoder.channels import RiceanGain as RiceanGain
    from runtime.models.autoencoder.channels import ScaledAWGN as ScaledAWGN
    from runtime.models.autoencoder.channels import UniformGain as UniformGain
    from runtime.models.autoencoder.model import Autoencoder as Autoencoder
    from runtime.models.pathloss.files import read_rays as read_rays
    from runtime.models.pathloss.model import PathLoss as PathLoss
    from runtime.models.pathloss.rays import Rays as Rays
    from runtime.models.sorter.sorter import Sorter as Sorter
    from runtime.models.translator.translator import Translator as Translator
    from runtime.quantizer import Quantizer as Quantizer
    from runtime.recordings import read_recording as read_recording
    from runtime.recordings import write_recording as write_recording

# A model's package names what it adds here, and the module that holds each. They load when first used.
_HOMES = {name: home for model in MODELS for name, home in import_module(f"runtime.models.{model}").PUBLIC.items()}

__all__ = [
    "AWGN",
    "BundleError",
    "Cascade",
    "EngineUnavailableError",
    "Frames",
    "InputError",
    "LossyTextWarning",
    "ParityError",
    "Rayleigh",
    "Rician",
    "SemlinkError",
    "TrainingError",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runtime' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
