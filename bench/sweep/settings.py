"""What a sweep is asked to measure."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator

from bench.engines import ENGINE_NAMES
from bench.sweep.channels import ChannelSpec, as_channel_specs
from runtime.bundle.config import Frozen, Precision
from runtime.channels.base import MIN_SNR_DB
from runtime.channels.fading import Equalizer, Fading
from runtime.channels.quantizer import MAX_BITS, MIN_BITS
from runtime.decoding.search import MAX_BEAM
from runtime.errors import InputError

MAX_REPEATS = 1000

_Lower = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
_Distinct = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
_Filled = Field(min_length=1)
_Bits = Annotated[int, Field(ge=MIN_BITS, le=MAX_BITS)] | None


class Settings(Frozen):
    """The options of `python -m bench sweep`. A field in the plural, and `snr_db` and `bits`, is an axis of the grid.

    `channels` holds names and callables, or maps labels to them: see `ChannelSpec`. In `precisions`, `None` leaves
    the choice to the engine, and in `bits` it is no quantiser. `baselines=None` takes the model's default.
    """

    bundles: Annotated[tuple[Path, ...], _Filled, _Distinct]
    channels: Annotated[tuple[ChannelSpec, ...], BeforeValidator(as_channel_specs), _Filled] = (
        ChannelSpec("awgn", "awgn"),
    )
    snr_db: Annotated[tuple[Annotated[float, Field(ge=MIN_SNR_DB)], ...], _Filled] = (0, 3, 6, 9, 12, 15, 18)
    beams: Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_BEAM)], ...], _Filled, _Distinct] = (1,)
    bits: Annotated[tuple[_Bits, ...], _Filled, _Distinct] = (None,)
    precisions: Annotated[tuple[Precision | None, ...], _Filled, _Distinct] = (None,)
    baselines: Annotated[tuple[Annotated[str, _Lower], ...], _Distinct] | None = None
    repeats: int = Field(default=1, ge=1, le=MAX_REPEATS)
    seed: int = Field(default=0, ge=0, lt=2**64)
    engine: str = "auto"
    data: Path | None = None
    samples: int | None = Field(default=None, ge=1)
    equalizer: Equalizer = "zf"
    fading: Fading = "frame"
    length_penalty: float = Field(default=0.0, ge=0, le=10)
    similarity: str | None = Field(default=None, min_length=1)
    huffman_data: Path | None = None
    protocol: Literal["standard", "public"] = "standard"

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            fault = error.errors()[0]  # a bad item also leaves its axis too short, which is no news
            given = f", not {fault['input']!r}" if fault["msg"].startswith("Input should") else ""
            raise InputError(f"{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}{given}.") from None

    @field_validator("snr_db")
    @classmethod
    def _rising(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({value + 0.0 for value in values}))

    @field_validator("engine")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (known := ("auto", *ENGINE_NAMES)):
            raise ValueError(f"there is no engine {name!r}. Choose from {', '.join(known)}")
        return name

    def changed(self) -> list[str]:
        """The fields that differ from their defaults."""
        return [name for name, field in Settings.model_fields.items() if getattr(self, name) != field.default]
