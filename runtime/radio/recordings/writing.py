"""From frames to a recording, with nothing lost that was in its place."""

import os
from itertools import count
from numbers import Real
from os import PathLike
from pathlib import Path

from runtime.arrays import to_numpy
from runtime.errors import InputError
from runtime.frames import Frames, require_frames
from runtime.io.files import exists, replace_files
from runtime.radio.recordings import matrices, seal, sigmf
from runtime.radio.recordings.layout import back_to_back, require_fit, warn
from runtime.radio.recordings.names import Files, files_of, read_layout
from runtime.radio.recordings.sigmf import DATATYPES, Datatype
from runtime.radio.transceiver import Transceiver


def write_recording(
    path: str | PathLike[str],
    frames: Frames,
    link: Transceiver,
    *,
    datatype: Datatype = "cf32_le",
    sample_rate_hz: float | None = None,
    frequency_hz: float | None = None,
) -> list[Path]:
    """Write the `frames` of `link`, and return the files.

    An earlier recording is replaced if it is as it was written, and is else kept as `NAME.old-N` with a
    `RecordingWarning`. Any other file in the way is refused.

    Args:
        path: A name that ends in `.npy`, `.npz` or `.mat`, or else the stem of a SigMF pair.
        datatype: SigMF's type of sample: `cf32_le` or `ci16_le`.
        sample_rate_hz: For SigMF's metadata alone, as is `frequency_hz`. A sample is a symbol.
    """
    path = Path(path)
    files = check_destination(path, datatype, sample_rate_hz, frequency_hz)
    index = None if require_frames(frames).text_index is None else to_numpy(frames.text_index)
    layout = back_to_back(link.identity, to_numpy(frames.lengths), index)
    require_fit(path, layout, link.identity, link.config)
    symbols = to_numpy(frames.finite_symbols())
    if files.matrix:
        contents = {files.samples: matrices.encode(files.matrix, symbols[:, : layout.lengths.max()], layout)}
    else:
        contents = {files.samples: sigmf.encode(symbols[to_numpy(frames.mask)], datatype).tobytes()}
    if files.layout != files.samples:
        contents[files.layout] = sigmf.describe(layout, datatype, sample_rate_hz, frequency_hz)
    _keep_if_changed(files)
    replace_files(seal.sealed(contents))
    return list(contents)


def check_destination(
    path: Path, datatype: Datatype, sample_rate_hz: float | None, frequency_hz: float | None
) -> Files:
    """The recording's files, if `write_recording` may write them so."""
    files = files_of(path)
    if datatype not in DATATYPES:
        raise InputError(f"datatype must be {' or '.join(DATATYPES)}, not {datatype!r}.")
    for name, value, least in ("sample_rate_hz", sample_rate_hz, 1), ("frequency_hz", frequency_hz, -1e12):
        if value is not None and not (isinstance(value, float | Real) and least <= float(value) <= 1e12):
            raise InputError(f"{name} must be a number from {least:g} to 1e+12, not {value!r}.")
    if files.matrix and (datatype, sample_rate_hz, frequency_hz) != ("cf32_le", None, None):
        raise InputError(f"A datatype, a sample rate and a frequency are for SigMF, not for a {path.suffix} file.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the recording, such as {path / 'air'}.")
    if taken := list(filter(exists, files.distinct)):
        try:
            read_layout(path)
        except (InputError, FileNotFoundError):
            raise InputError(f"{taken[0]} exists and is not a recording of semlink's. Choose another name.") from None
    return files


def _keep_if_changed(files: Files) -> None:
    """Move an earlier recording aside, unless its seal shows that it is as it was written."""
    present = list(filter(exists, files.distinct))
    if not present or (present == files.distinct and seal.is_intact(present)):
        return
    stem = files.samples.stem
    for number in count(1):
        aside = {path: path.with_name(f"{stem}.old-{number}{path.name[len(stem) :]}") for path in files.distinct}
        if not any(map(os.path.lexists, aside.values())):
            break
    for path in present:
        path.rename(aside[path])
    warn(f"{present[0]} may have been changed since it was written, so it is kept as {aside[present[0]]}.")
