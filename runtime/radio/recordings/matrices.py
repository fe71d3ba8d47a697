"""Recordings as NumPy's and MATLAB's files, with a row of symbols for each frame."""

import io
import math
import zipfile
from pathlib import Path

import numpy as np

from runtime.errors import InputError
from runtime.io.arrayfiles import MAX_ARRAY_BYTES, ArrayFile, mat_file, npy_file, npy_header
from runtime.io.files import parsing, require_size
from runtime.radio.recordings.layout import Layout, back_to_back, no_layout
from runtime.radio.recordings.seal import BLANK

SUFFIXES = (".npy", ".npz", ".mat")
NAMES = ("symbols", "lengths", "text_index", "model")


def encode(suffix: str, symbols: np.ndarray, layout: Layout) -> bytes:
    """The content of a file. A `.npy` file takes the symbols alone, and the others have room for a seal."""
    if suffix == ".npy":
        return npy_file(np.ascontiguousarray(symbols))
    columns = layout.lengths.astype(np.int32), layout.text_index.astype(np.int32)
    arrays = dict(zip(NAMES, (symbols, *columns, np.array(layout.model)), strict=True))
    if suffix == ".mat":
        title = f"MATLAB 5.0 MAT-file, {BLANK}".encode()
        return title + mat_file(**arrays)[len(title) :]
    np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = BLANK.encode()
    return file.getvalue()


def read_layout(path: Path) -> Layout:
    arrays = ArrayFile(path)
    if lacking := [name for name in ("lengths", "model") if name not in arrays]:
        raise no_layout(path, f"it has no {' or '.join(lacking)}, or is truncated", arrays.contents())
    if (model := arrays["model"]).dtype.kind != "U" or model.size != 1:
        raise InputError(f"{path}: model must be the one string that was written there.")
    lengths = _counts(path, arrays, "lengths")
    index = _counts(path, arrays, "text_index") if "text_index" in arrays else None
    if index is not None and len(index) != len(lengths):
        raise InputError(f"{path} has {len(lengths):,} lengths, but {len(index):,} values of text_index.")
    return back_to_back(model.item(), lengths, index)


def _counts(path: Path, arrays: ArrayFile, name: str) -> np.ndarray:
    """A vector of whole numbers, which MATLAB is apt to hold as doubles."""
    values = np.atleast_1d(arrays[name].squeeze())
    numbers = values.ndim == 1 and values.dtype.kind in "iuf"
    if not numbers or not ((values >= 0) & (values < 2**31) & (values == values.round())).all():
        raise InputError(f"{path}: {name} must be a vector of whole numbers, none of them negative.")
    return values.astype(np.int64)


def read_samples(path: Path, layout: Layout) -> np.ndarray:
    """A row for each frame, or a stream of frames back to back. Either may end early."""
    shape, samples = _whole_rows(path) if path.suffix.lower() == ".npy" else _symbols(path)
    if samples.dtype.kind != "c":
        raise InputError(f"{path}: symbols must be complex, not {samples.dtype}.")
    frames = len(layout.lengths)
    width = layout.lengths.max()
    total = layout.end
    # With rows missing, only the very width tells them from columns, and one row from a stream.
    rows, columns = shape if len(shape) == 2 else (0, 0)
    if layout.unlisted and min(rows, columns) > 1:
        raise InputError(f"{path} has a row for each frame, but its layout has lost annotations. Put them back.")
    if rows <= frames and columns == width:
        return samples
    if rows == frames and columns > width and not samples[:, width:].any():
        return samples
    if len(shape) in (1, 2) and math.prod(shape) == max(shape) and max(shape) <= total:
        return samples.reshape(-1)
    raise InputError(
        f"{path}: symbols must have shape [{frames}, {width}] with a row for each frame, "
        f"or be a vector of {total} with the frames back to back, not {list(shape)}."
    )


def _symbols(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    arrays = ArrayFile(path)
    if "symbols" not in arrays and len(arrays) != 1:
        raise InputError(f"{path} has no array called symbols. {arrays.contents()}")
    symbols = arrays["symbols" if "symbols" in arrays else next(iter(arrays))]
    return symbols.shape, symbols


def _whole_rows(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape that a `.npy` file declares, and as many rows as it has whole."""
    require_size(path, size := path.stat().st_size, MAX_ARRAY_BYTES)
    with parsing(path, "a .npy file") as file:
        shape, fortran, dtype = npy_header(file)
        values = np.fromfile(file, dtype, min(math.prod(shape), size // dtype.itemsize))
        if len(values) == math.prod(shape) or fortran:
            return shape, values.reshape(shape, order="F" if fortran else "C")
        row = math.prod(shape[1:])
        return shape, values[: len(values) // row * row].reshape(-1, *shape[1:])
