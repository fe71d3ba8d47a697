"""Frames in files: SigMF for radios, `.npy` and `.npz` for NumPy, and `.mat` for MATLAB."""

from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np

from runtime.arrayfiles import UNNAMED, ArrayFile
from runtime.arrays import to_numpy
from runtime.errors import InputError
from runtime.files import exists, replace_files
from runtime.frames import Frames, require_frames
from runtime.link import Link
from runtime.recordings import matrices, sigmf
from runtime.recordings.layout import Layout, back_to_back, cut, no_layout, require_fit
from runtime.recordings.sigmf import DATATYPES, Datatype

__all__ = ["check_destination", "read_recording", "write_recording"]


def write_recording(
    path: str | PathLike[str],
    frames: Frames,
    link: Link,
    *,
    datatype: Datatype = "cf32_le",
    sample_rate_hz: float | None = None,
    frequency_hz: float | None = None,
) -> list[Path]:
    """Write the `frames` of `link`, and return the files. An earlier recording is replaced, and no other file.

    Args:
        path: A name that ends in `.npy`, `.npz` or `.mat`, or else the stem of a SigMF pair.
        datatype: SigMF's type of sample: `cf32_le` or `ci16_le`.
        sample_rate_hz: For SigMF's metadata alone, as is `frequency_hz`. A sample is a symbol.
    """
    path = Path(path)
    layout_file, samples_file = check_destination(path, datatype, sample_rate_hz, frequency_hz)
    index = None if require_frames(frames).text_index is None else to_numpy(frames.text_index)
    layout = back_to_back(link.identity, to_numpy(frames.lengths), index)
    require_fit(path, layout, link.identity, link.config)
    symbols = to_numpy(frames.finite_symbols())
    if suffix := _matrix_suffix(path):
        contents = {samples_file: matrices.encode(suffix, symbols[:, : layout.lengths.max()], layout)}
    else:
        contents = {samples_file: sigmf.encode(symbols[to_numpy(frames.mask)], datatype).tobytes()}
    if layout_file != samples_file:
        contents[layout_file] = sigmf.describe(layout, datatype, sample_rate_hz, frequency_hz)
    replace_files(contents)
    return list(contents)


def read_recording(path: str | PathLike[str], link: Link, *, layout: str | PathLike[str] | None = None) -> Frames:
    """The frames in a recording that was made with `link`'s model.

    A recording that is cut short gives its whole frames, and a `RecordingWarning` that names the rest.

    Args:
        layout: The recording to take the model and the frames' places from, where `path` holds samples alone.
    """
    path = Path(path)
    layout_file, samples_file = _files(path)
    if not exists(samples_file):
        raise InputError(_not_found(path, layout_file, samples_file))
    if not _matrix_suffix(path) and not exists(layout_file):
        raise InputError(f"{samples_file} cannot be read: {layout_file.name} is not beside it.")
    description = None if _matrix_suffix(path) else sigmf.Description(layout_file)
    source = path if layout is None else Path(layout)
    places = description.layout() if description and layout is None else _read_layout(source)
    require_fit(source, places, link.identity, link.config)
    if description is None:
        return cut(samples_file, matrices.read_samples(path, places), places)
    places = places._replace(starts=places.starts - description.offset)
    return cut(samples_file, description.samples(samples_file, int(np.max(places.starts + places.lengths))), places)


def check_destination(
    path: Path, datatype: Datatype, sample_rate_hz: float | None, frequency_hz: float | None
) -> tuple[Path, Path]:
    """The files for the layout and the samples, if `write_recording` may write them so."""
    if datatype not in DATATYPES:
        raise InputError(f"datatype must be {' or '.join(DATATYPES)}, not {datatype!r}.")
    for name, value, least in ("sample_rate_hz", sample_rate_hz, 1), ("frequency_hz", frequency_hz, -1e12):
        if value is not None and not (isinstance(value, float | Real) and least <= float(value) <= 1e12):
            raise InputError(f"{name} must be a number from {least:g} to 1e+12, not {value!r}.")
    if _matrix_suffix(path) and (datatype, sample_rate_hz, frequency_hz) != ("cf32_le", None, None):
        raise InputError(f"A datatype, a sample rate and a frequency are for SigMF, not for a {path.suffix} file.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the recording, such as {path / 'air'}.")
    files = _files(path)
    if (taken := [file for file in files if exists(file)]) and not _is_ours(path):
        raise InputError(f"{taken[0]} exists and is not just a recording of semlink's. Choose another name.")
    return files


def _matrix_suffix(path: Path) -> str | None:
    return path.suffix.lower() if path.suffix.lower() in matrices.SUFFIXES else None


def _files(path: Path) -> tuple[Path, Path]:
    """Where the layout and the samples are. A `.npy` file holds one array, so its layout lies beside it."""
    if _matrix_suffix(path) == ".npy":
        return Path(f"{path}.json"), path
    return (path, path) if _matrix_suffix(path) else sigmf.pair(path)


def _not_found(path: Path, layout_file: Path, samples_file: Path) -> str:
    if exists(layout_file):
        return f"{samples_file} is missing. It belongs beside {layout_file.name}."
    if not path.is_file():
        return f"There is no recording at {path}."
    if path.suffix.lower() == ".sigmf":
        return f"{path} is an archive. Unpack it with tar, and give its .sigmf-meta file."
    return f"{path} is not a recording. Give a SigMF pair, or a .npy, .npz or .mat file."


def _read_layout(path: Path) -> Layout:
    layout_file, samples_file = _files(path)
    if layout_file == samples_file:
        return matrices.read_layout(path)
    if not exists(layout_file):
        if exists(samples_file):
            raise no_layout(samples_file, f"{layout_file.name} is not beside it")
        raise InputError(_not_found(path, layout_file, samples_file))
    return sigmf.Description(layout_file).layout()


def _is_ours(path: Path) -> bool:
    try:
        _read_layout(path)
        if not _matrix_suffix(path):
            return True
        arrays = ArrayFile(path)
        return {*arrays, *arrays.others} <= {*matrices.NAMES, UNNAMED}
    except (InputError, FileNotFoundError):
        return False
