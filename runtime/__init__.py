"""Run exported models: engines, channels, search and the link. Each name is imported when it is first used."""

from typing import TYPE_CHECKING

from runtime.catalog import MODELS, declaration
from runtime.lazy import lazy_names

if TYPE_CHECKING:  # type checkers and editors cannot follow the table below
    from runtime.channels import AWGN as AWGN
    from runtime.channels import Cascade as Cascade
    from runtime.channels import Quantizer as Quantizer
    from runtime.channels import RandomMixture as RandomMixture
    from runtime.channels import Rayleigh as Rayleigh
    from runtime.channels import RayleighGain as RayleighGain
    from runtime.channels import RiceanGain as RiceanGain
    from runtime.channels import Rician as Rician
    from runtime.channels import ScaledAWGN as ScaledAWGN
    from runtime.channels import UniformGain as UniformGain
    from runtime.errors import BundleError as BundleError
    from runtime.errors import EngineUnavailableError as EngineUnavailableError
    from runtime.errors import InputError as InputError
    from runtime.errors import LossyTextWarning as LossyTextWarning
    from runtime.errors import ParityError as ParityError
    from runtime.errors import RecordingWarning as RecordingWarning
    from runtime.errors import SemlinkError as SemlinkError
    from runtime.errors import TrainingError as TrainingError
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

_SHARED = {
    "runtime.channels": "AWGN Rayleigh Rician Cascade Quantizer "
    "ScaledAWGN UniformGain RiceanGain RayleighGain RandomMixture",
    "runtime.errors": "SemlinkError InputError BundleError EngineUnavailableError ParityError TrainingError "
    "LossyTextWarning RecordingWarning",
    "runtime.frames": "Frames",
    "runtime.radio.recordings": "read_recording write_recording",
}
_HOMES = {name: home for home, names in _SHARED.items() for name in names.split()}
_HOMES |= {name: home for model in MODELS for name, home in declaration(model).PUBLIC.items()}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
