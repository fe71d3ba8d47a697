"""Run exported models: engines, channels, search and the link."""

from runtime.channels import AWGN, Rayleigh, Rician
from runtime.errors import (
    BundleError,
    EngineUnavailableError,
    InputError,
    LossyTextWarning,
    ParityError,
    SemlinkError,
)
from runtime.frames import Frames
from runtime.link import Link

__all__ = [
    "AWGN",
    "BundleError",
    "EngineUnavailableError",
    "Frames",
    "InputError",
    "Link",
    "LossyTextWarning",
    "ParityError",
    "Rayleigh",
    "Rician",
    "SemlinkError",
]
