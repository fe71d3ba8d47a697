"""SigMF 1.2: the samples in one file, and beside it JSON with an annotation for each frame."""

import json
import re
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runtime.arrayfiles import MAX_ARRAY_BYTES
from runtime.errors import InputError, RecordingWarning, explain
from runtime.files import read_text, require_size
from runtime.recordings.layout import Layout, no_layout

Datatype = Literal["cf32_le", "ci16_le"]
DATATYPES = get_args(Datatype)
META, DATA = ".sigmf-meta", ".sigmf-data"
MAX_META_BYTES = 256 << 20
# The I or Q that the largest integer stands for. It is fixed so that no frame can coarsen another.
INTEGER_FULL_SCALE = 8.0

_COMPLEX = re.compile(r"c(?:(f32|f64|[iu]32|[iu]16)_([lb])e|([iu]8)(?:_[lb]e)?)")
_Index = Annotated[int, Field(ge=0, lt=2**62)]


class _Record(BaseModel):
    """Fields that other tools add are ignored."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class _Global(_Record):
    datatype: str = Field(alias="core:datatype")
    channels: int = Field(1, alias="core:num_channels")
    offset: _Index = Field(0, alias="core:offset")
    dataset: str | None = Field(None, alias="core:dataset")
    trailing_bytes: int = Field(0, alias="core:trailing_bytes")
    model: str | None = Field(None, alias="semlink:model")
    full_scale: float | None = Field(None, alias="semlink:full_scale", ge=1e-9, le=1e9)


class _Capture(_Record):
    header_bytes: int = Field(0, alias="core:header_bytes")


class _Annotation(_Record):
    start: _Index = Field(alias="core:sample_start")
    count: _Index = Field(0, alias="core:sample_count")
    text_index: int | None = Field(None, alias="semlink:text_index", ge=0, lt=2**31)


class _Metadata(_Record):
    about: _Global = Field(alias="global")
    captures: list[_Capture] = []
    annotations: list[_Annotation] = []


def pair(path: Path) -> tuple[Path, Path]:
    """The metadata's and the samples' files, for either one or their common stem. Suffixes may be in capitals."""
    stem = re.sub(r"\.sigmf(-meta|-data)?$", "", str(path), flags=re.IGNORECASE)

    def file(suffix: str) -> Path:
        lower, upper = Path(stem + suffix), Path(stem + suffix.upper())
        return upper if upper.exists() and not lower.exists() else lower

    return file(META), file(DATA)


def encode(stream: np.ndarray, datatype: Datatype) -> np.ndarray:
    """The content of the samples' file."""
    if datatype == "cf32_le":
        return stream.astype("<c8", copy=False)
    values = stream.view(np.float32)
    if clipped := np.count_nonzero(np.abs(values) > INTEGER_FULL_SCALE):
        message = (
            f"ci16_le clips I and Q at {INTEGER_FULL_SCALE:g}, which changed {clipped:,} values. cf32_le would not."
        )
        warnings.warn(message, RecordingWarning, stacklevel=3)
    scale = 2**15 / INTEGER_FULL_SCALE
    return np.rint(values.clip(-INTEGER_FULL_SCALE, INTEGER_FULL_SCALE - 1 / scale) * scale).astype("<i2")


def describe(
    layout: Layout, datatype: Datatype, sample_rate_hz: float | None = None, frequency_hz: float | None = None
) -> bytes:
    """The content of the metadata's file, with a line for each frame. It has no hash: channels change the samples."""
    about: dict[str, Any] = {
        "core:datatype": datatype,
        "core:version": "1.2.0",
        "core:recorder": "semlink",
        "core:description": "DeepSC symbols, one sample each, with an annotation for each frame.",
        "core:extensions": [{"name": "semlink", "version": "1.0.0", "optional": True}],
        "semlink:model": layout.model,
        "semlink:full_scale": 1.0 if datatype == "cf32_le" else INTEGER_FULL_SCALE,
    } | ({} if sample_rate_hz is None else {"core:sample_rate": float(sample_rate_hz)})
    capture = {"core:sample_start": 0} | ({} if frequency_hz is None else {"core:frequency": float(frequency_hz)})
    frames = zip(layout.starts.tolist(), layout.lengths.tolist(), layout.text_index.tolist(), strict=True)
    annotations = ",\n".join(
        f'{{"core:sample_start": {start}, "core:sample_count": {length}, '
        f'"core:label": "frame {number}", "semlink:text_index": {index}}}'
        for number, (start, length, index) in enumerate(frames)
    )
    head = f'"global": {json.dumps(about, indent=2)},\n"captures": {json.dumps([capture])}'
    return f'{{\n{head},\n"annotations": [\n{annotations}\n]\n}}\n'.encode()


class Description:
    """A metadata file, checked."""

    def __init__(self, path: Path) -> None:
        try:
            self._metadata = _Metadata.model_validate_json(read_text(path, MAX_META_BYTES))
        except ValidationError as error:
            raise InputError(f"{path} is damaged or not SigMF metadata ({explain(error)[:200]}).") from None
        self.path, self._about = path, self._metadata.about

    @property
    def offset(self) -> int:
        """The number of the file's first sample, in the whole of which it is a part."""
        return self._about.offset

    def layout(self) -> Layout:
        ours = [(a.start, a.count, a.text_index) for a in self._metadata.annotations if a.text_index is not None]
        if self._about.model is None or not ours:
            raise no_layout(self.path, "it lacks semlink's fields")
        return Layout(self._about.model, *np.array(ours, np.int64).T)

    def samples(self, path: Path, count: int) -> np.ndarray:
        """At most the first `count` samples in `path`, as complex64 at the symbols' scale."""
        about = self._about
        if not (match := _COMPLEX.fullmatch(about.datatype.lower())):
            raise InputError(f"{self.path}: core:datatype must be complex, such as cf32_le, not {about.datatype!r}.")
        if about.channels != 1:
            raise InputError(f"{self.path}: core:num_channels must be 1, not {about.channels}.")
        padded = about.trailing_bytes or any(capture.header_bytes for capture in self._metadata.captures)
        if padded or about.dataset not in (None, path.name):
            raise InputError(f"{self.path} describes a non-conforming dataset. Put the samples alone in {path.name}.")
        kind = match[1] or match[3]
        bits = int(kind[1:])
        dtype = np.dtype(f"{'>' if match[2] == 'b' else '<'}{kind[0]}{bits // 8}")
        count = max(0, min(count, path.stat().st_size // (2 * dtype.itemsize)))
        require_size(path, 8 * count, MAX_ARRAY_BYTES)
        half_range = 1 if kind[0] == "f" else 2 ** (bits - 1)
        full_scale = about.full_scale or (1 if kind[0] == "f" else INTEGER_FULL_SCALE)
        with np.errstate(all="ignore"):  # a frame that is not finite is named later
            values = np.fromfile(path, dtype, 2 * count).astype(np.float32, copy=False)
            values -= half_range if kind[0] == "u" else 0
            values *= full_scale / half_range
        return values.view(np.complex64)
