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

if TYPE_CHECKING:
    from runtime.link import Link as Link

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
