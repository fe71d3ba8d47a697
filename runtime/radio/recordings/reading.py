"""From a recording to frames, with its samples checked against its metadata."""

import math
from os import PathLike
from pathlib import Path

import numpy as np

from runtime.errors import InputError
from runtime.frames import Frames
from runtime.io.files import exists
from runtime.radio.recordings import matrices, sigmf, signal
from runtime.radio.recordings.layout import Layout, cut, require_fit, warn
from runtime.radio.recordings.names import files_of, not_found, read_layout
from runtime.radio.transceiver import Transceiver

_LEAST_FIT = 0.5  # the shipped model's symbols reach it from about 0 dB; shifted ones stay under 0.2
_OTHER_TYPES = (".sigmf", ".wav", ".txt", ".csv", ".cs8", ".cu8", ".cs16", ".ci16", ".sc16", ".cf64", ".fc64")
_ADVICE = "Check its type, and remove whatever comes before or after the frames."


def read_recording(
    path: str | PathLike[str], link: Transceiver, *, layout: str | PathLike[str] | None = None, keep_scale: bool = False
) -> Frames:
    """The frames in a recording that was made with `link`'s model, at the scale that they were transmitted at.

    A `RecordingWarning` names frames that are lost, a gain that was removed, and samples that fit no text.

    Args:
        layout: The recording to take the model and the frames' places from, where `path` holds samples alone.
        keep_scale: Leave the samples as they are, where they were scaled on purpose.
    """
    path = Path(path)
    files = files_of(path)
    raw = layout is not None and _is_raw(path)
    if not raw and not exists(files.samples):
        raise not_found(path)
    if not raw and not files.matrix and not exists(files.layout):
        raise InputError(f"{files.samples} cannot be read: {files.layout.name} is not beside it.")
    source = path if layout is None else Path(layout)
    description = None if raw or files.matrix else sigmf.Description(files.layout)
    places = description.layout() if description and layout is None else read_layout(source)
    require_fit(source, places, link.identity, link.config)

    surplus = None
    if files.matrix:
        frames = cut(path, matrices.read_samples(path, places), places)
    else:
        file = description.sample_file(files.samples) if description else sigmf.SampleFile(path)
        places = _placed(places, file, description, borrowed=layout is not None)
        if file.size > file.bytes_for(places.end):
            surplus = file.mismatch(places.end)
            # A radio's capture may run on, but a file that has its own frames back to back may not.
            if layout is None and places.lengths.sum() == places.end:
                raise InputError(f"{surplus} {_ADVICE}")
        frames = cut(file.path, file.read(places.end), places)
    return _checked(path, frames, link, keep_scale, surplus)


def _is_raw(path: Path) -> bool:
    return path.is_file() and not any(map(exists, files_of(path).distinct)) and path.suffix.lower() not in _OTHER_TYPES


def _placed(places: Layout, file: sigmf.SampleFile, description: sigmf.Description | None, borrowed: bool) -> Layout:
    """`places` counted from the file's first sample. A layout that is `borrowed` starts with the first capture."""
    if description is None:
        return places
    if borrowed:
        skipped = description.first_captured()
        if file.size >= file.bytes_for(skipped + places.end) or not (skipped or description.offset):
            return places._replace(starts=places.starts + skipped)
        if skipped:
            raise InputError(f"{file.mismatch(skipped + places.end)} That counts {skipped:,} before its first capture.")
    return places._replace(starts=places.starts - description.offset)


def _checked(path: Path, frames: Frames, link: Transceiver, keep_scale: bool, surplus: str | None) -> Frames:
    """`frames` without their gain. A file with `surplus` samples passes only if its frames are clearly in place."""
    if signal.is_misread(frames):
        raise InputError(f"{path} does not hold samples of its stated type and byte order. {surplus or ''}".rstrip())
    gain = signal.find_gain(frames, link)
    scaled = frames if gain == 1 else frames.with_symbols(frames.symbols / np.float64(gain))
    fit = signal.fit(scaled, link)
    if surplus and fit < _LEAST_FIT:
        raise InputError(f"{surplus} {_ADVICE}")
    if surplus:
        warn(f"{surplus} What follows the last frame was left out.")
    if fit < _LEAST_FIT:
        warn(
            f"The texts in {path} are doubtful: their symbols correlate with the samples by only {fit:.2f}. "
            "Either the noise is stronger than the signal, or the samples are shifted, reordered or another signal."
        )
    if gain == 1 or keep_scale:
        return frames
    warn(f"{path} has a gain of {20 * math.log10(gain):+.1f} dB, which was removed. --keep-scale would leave it.")
    return scaled
