"""Reading arrays from NumPy's and MATLAB's files, within a limit of size and without running code."""

import math
import zipfile
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from runtime.errors import InputError

MAX_ARRAY_BYTES = 2 << 30
UNNAMED = "array"  # what the one array of a .npy file is called
_MATLAB_BYTES = {"double": 8, "single": 4, "char": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_arrays(path: str | PathLike[str], most_bytes: int = MAX_ARRAY_BYTES) -> dict[str, np.ndarray]:
    """The arrays of a `.npy`, `.npz` or `.mat` file by name. A `.npy` file's is called `array`.

    MATLAB's numbers keep their two or more axes, so a vector is `[1, n]` or `[n, 1]`, and its text is
    an array of strings. Its cells, structs and sparse matrices are left out.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path} must be a .npy, .npz or .mat file.")
    with path.open("rb") as file:
        try:
            _require_size(path.stat().st_size, most_bytes)
            return _READERS[suffix](file, most_bytes)
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except Exception:  # the libraries' parsers raise a dozen kinds on a damaged file
            raise InputError(f"{path} is truncated, damaged or not a {suffix} file.") from None


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type of the array in a `.npy` file, which is left at its first value."""
    first = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)


def _require_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise InputError(f"is over the limit of {most_bytes / 2**20:,.0f} MiB. Use a part of it.")


def _read_npy(file: IO[bytes], most_bytes: int) -> dict[str, np.ndarray]:
    shape, _, dtype = npy_header(file)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which could run code. Save plain arrays of numbers.")
    _require_size(math.prod(shape) * dtype.itemsize, most_bytes)
    file.seek(0)
    return {UNNAMED: np.lib.format.read_array(file, allow_pickle=False)}


def _read_npz(file: IO[bytes], most_bytes: int) -> dict[str, np.ndarray]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        _require_size(sum(member.file_size for member in members), most_bytes)
        for member in members:
            with archive.open(member) as content:
                arrays[member.filename.removesuffix(".npy")] = _read_npy(content, most_bytes)[UNNAMED]
    return arrays


def _read_mat(file: IO[bytes], most_bytes: int) -> dict[str, np.ndarray]:
    from scipy.io import matlab

    if file.read(64).lstrip().startswith(b"# Created by Octave"):
        raise InputError("is in Octave's text format. Save it with: save('-v7', FILE, ...)")
    if matlab.matfile_version(file)[0] == 2:
        raise InputError("is in MATLAB's format 7.3. Save it with: save(FILE, ..., '-v7')")
    listed = matlab.whosmat(file, chars_as_strings=False)
    sizes = {name: math.prod(shape) * _MATLAB_BYTES[kind] for name, shape, kind in listed if kind in _MATLAB_BYTES}
    _require_size(sum(sizes.values()), most_bytes)
    arrays = matlab.loadmat(file, variable_names=list(sizes))
    return {name: arrays[name] for name in sizes if isinstance(arrays[name], np.ndarray) and not name.startswith("__")}


_READERS = {".npy": _read_npy, ".npz": _read_npz, ".mat": _read_mat}
