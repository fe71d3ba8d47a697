"""SigMF 1.2: the samples in one file, and beside it JSON with an annotation for each frame."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runtime.errors import InputError, explain
from runtime.io.arrayfiles import MAX_ARRAY_BYTES
from runtime.io.files import read_text, require_size
from runtime.radio.recordings.layout import Layout, no_layout, require_count, warn
from runtime.radio.recordings.seal import BLANK

Datatype = Literal["cf32_le", "ci16_le"]
DATATYPES = get_args(Datatype)
META, DATA = ".sigmf-meta", ".sigmf-data"
MAX_META_BYTES = 256 << 20
# The I or Q that the largest integer stands for. It is fixed so that no frame can coarsen another.
INTEGER_FULL_SCALE = 8.0

_COMPLEX = re.compile(r"c(?:(f32|f64|[iu]32|[iu]16)_([lb])e|([iu]8)(?:_[lb]e)?)")
_LABEL = re.compile(r"frame ([0-9]{1,9})")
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
    start: _Index = Field(0, alias="core:sample_start")
    global_index: _Index | None = Field(None, alias="core:global_index")
    header_bytes: int = Field(0, alias="core:header_bytes")


class _Annotation(_Record):
    start: _Index = Field(alias="core:sample_start")
    count: _Index | None = Field(None, alias="core:sample_count")
    label: Any = Field(None, alias="core:label")
    text_index: int | None = Field(None, alias="semlink:text_index", ge=0, lt=2**31)

    @property
    def number(self) -> int | None:
        """The frame's number, unless its label has been changed."""
        return int(match[1]) if (match := _LABEL.fullmatch(str(self.label))) else None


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
        warn(message)
    scale = 2**15 / INTEGER_FULL_SCALE
    return np.rint(values.clip(-INTEGER_FULL_SCALE, INTEGER_FULL_SCALE - 1 / scale) * scale).astype("<i2")


def describe(
    layout: Layout, datatype: Datatype, sample_rate_hz: float | None = None, frequency_hz: float | None = None
) -> bytes:
    """The content of the metadata's file, with a line for each frame."""
    about: dict[str, Any] = {
        "core:datatype": datatype,
        "core:version": "1.2.0",
        "core:recorder": "semlink",
        "core:description": "Learned symbols, one sample each, with an annotation for each frame.",
        "core:extensions": [{"name": "semlink", "version": "1.1.0", "optional": True}],
        "semlink:model": layout.model,
        "semlink:seal": BLANK,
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
        """The annotated frames, with an empty one for each text whose annotations are all gone."""
        frames = [note for note in self._metadata.annotations if note.text_index is not None]
        if self._about.model is None or not frames:
            raise no_layout(self.path, "it lacks semlink's fields")
        if open_ended := next((note for note in frames if note.count is None), None):
            raise InputError(f"{self.path}: the frame at sample {open_ended.start:,} has no core:sample_count.")
        # SigMF leaves the order open where annotations start at one sample, as empty frames do.
        frames.sort(key=lambda note: (note.start, note.count, note.number or 0, note.text_index))
        rows = [(note.start, note.count, note.text_index) for note in frames]
        unlisted = self._unlisted(frames)
        listed = {note.text_index for note in frames}
        rows += [(self.offset, 0, text) for text in unlisted if text not in listed]
        starts, lengths, text_index = np.array(rows, np.int64).T
        return Layout(self._about.model, starts, lengths, text_index, tuple(unlisted))

    def _unlisted(self, frames: list[Any]) -> list[int]:
        """The texts that lack a frame. The labels' numbers show a loss, or without them a gap in the samples does."""
        opening: Any = _Annotation.model_construct(start=0, count=0, label=None, text_index=-1)
        texts: list[int] = []
        for before, after in pairwise([opening, *frames][bool(self.offset) :]):  # a later part starts anywhere
            skipped = range(before.text_index + 1, after.text_index)
            number = -1 if before is opening else before.number
            if number is None or after.number is None:
                lost = len(skipped) if after.start > before.start + before.count else 0
            else:
                lost = max(after.number - number - 1, 0)
            require_count(self.path, len(texts) + lost)
            texts += skipped[:lost]
            if lost > len(skipped):  # a neighbour's frame, and a gap between two texts does not tell whose
                texts += {before.text_index, after.text_index} - {-1}
        return texts

    def first_captured(self) -> int:
        """How many of the file's samples come before its first capture. A break between captures is refused."""
        captures = sorted(self._metadata.captures, key=lambda capture: capture.start)
        counted = [capture for capture in captures if capture.global_index is not None]
        for before, after in pairwise(counted):
            if lost := ((after.global_index or 0) - after.start) - ((before.global_index or 0) - before.start):
                raise InputError(
                    f"{self.path}: core:global_index shows {lost:,} samples lost before sample {after.start:,}, "
                    "so the frames are not where the layout has them."
                )
        return max(captures[0].start - self.offset, 0) if captures else 0

    def sample_file(self, path: Path) -> "SampleFile":
        about = self._about
        if not _COMPLEX.fullmatch(about.datatype.lower()):
            raise InputError(f"{self.path}: core:datatype must be complex, such as cf32_le, not {about.datatype!r}.")
        if about.channels != 1:
            raise InputError(f"{self.path}: core:num_channels must be 1, not {about.channels}.")
        padded = about.trailing_bytes or any(capture.header_bytes for capture in self._metadata.captures)
        if padded or about.dataset not in (None, path.name):
            raise InputError(f"{self.path} describes a non-conforming dataset. Put the samples alone in {path.name}.")
        return SampleFile(path, about.datatype.lower(), about.full_scale)


class SampleFile:
    """A file of nothing but samples, of one of SigMF's complex types."""

    def __init__(self, path: Path, datatype: str = "cf32_le", full_scale: float | None = None) -> None:
        match = _COMPLEX.fullmatch(datatype)
        assert match
        kind = match[1] or match[3]
        order = ">" if match[2] == "b" else "<"
        self.path, self.datatype = path, datatype
        self._dtype = np.dtype(f"{order}{kind[0]}{int(kind[1:]) // 8}")
        self._full_scale = full_scale or (1 if self._dtype.kind == "f" else INTEGER_FULL_SCALE)
        self.size = path.stat().st_size

    def bytes_for(self, samples: int) -> int:
        return 2 * self._dtype.itemsize * samples

    def mismatch(self, samples: int) -> str:
        """Says that the file does not hold so many samples."""
        return (
            f"{self.path} has {self.size:,} bytes, or {self.size // self.bytes_for(1):,} samples of {self.datatype}, "
            f"but its frames take {self.bytes_for(samples):,} bytes, or {samples:,} samples."
        )

    def read(self, count: int) -> np.ndarray:
        """At most the first `count` samples, as complex64 at the symbols' scale."""
        count = max(0, min(count, self.size // self.bytes_for(1)))
        require_size(self.path, 8 * count, MAX_ARRAY_BYTES)
        half_range = 1 if self._dtype.kind == "f" else 2 ** (8 * self._dtype.itemsize - 1)
        with np.errstate(all="ignore"):  # a frame that is not finite is named later
            values = np.fromfile(self.path, self._dtype, 2 * count).astype(np.float32, copy=False)
            values -= half_range if self._dtype.kind == "u" else 0
            values *= self._full_scale / half_range
        return values.view(np.complex64)
