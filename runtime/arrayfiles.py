"""Reading arrays from NumPy's and MATLAB's files, within a limit of size and without running code."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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


class ArrayFile(Mapping[str, np.ndarray]):
    """The arrays of a `.npy`, `.npz` or `.mat` file by name. Each is read when it is looked up, and is not kept.

    A `.npy` file's array is called `array`. MATLAB's numbers keep their two or more axes, so a vector is
    `[1, n]` or `[n, 1]`, and its text is an array of strings. Its cells, structs and sparse matrices are left out.
    """

    def __init__(self, path: str | PathLike[str], most_bytes: int = MAX_ARRAY_BYTES) -> None:
        self.path, self._most_bytes = Path(path), most_bytes
        if self.path.suffix.lower() not in _FORMATS:
            raise InputError(f"{path} must be a .npy, .npz or .mat file.")
        list_sizes, self._read = _FORMATS[self.path.suffix.lower()]
        with opened(self.path) as file:
            self.sizes = list_sizes(file)

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __contains__(self, name: object) -> bool:
        return name in self.sizes

    def __getitem__(self, name: str) -> np.ndarray:
        require_size(self.path, self.sizes[name], self._most_bytes)
        with opened(self.path) as file:
            return self._read(file, name)


def open_arrays(path: str | PathLike[str], most_bytes: int = MAX_ARRAY_BYTES) -> ArrayFile:
    """A file's arrays, to be read one at a time. The limit is for each."""
    return ArrayFile(path, most_bytes)


def read_arrays(path: str | PathLike[str], most_bytes: int = MAX_ARRAY_BYTES) -> dict[str, np.ndarray]:
    """All of a file's arrays, as `ArrayFile` names them. The limit is for their sum."""
    arrays = ArrayFile(path, most_bytes)
    require_size(arrays.path, sum(arrays.sizes.values()), most_bytes)
    return dict(arrays)


def require_size(path: Path, size: int, most_bytes: int = MAX_ARRAY_BYTES) -> None:
    if size > most_bytes:
        raise InputError(f"{path} is over the limit of {most_bytes / 2**20:,.0f} MiB. Use a part of it.")


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file, for a parser whose failures are to name it."""
    with path.open("rb") as file:
        try:
            yield file
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except Exception:  # the libraries' parsers raise a dozen kinds on a damaged file
            raise InputError(f"{path} is truncated, damaged or not a {path.suffix.lower()} file.") from None


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type of the array in a `.npy` file, which is left at its first value."""
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which could run code. Save plain arrays of numbers.")
    return shape, fortran, dtype


def _npy_sizes(file: IO[bytes]) -> dict[str, int]:
    shape, _, dtype = npy_header(file)
    return {UNNAMED: math.prod(shape) * dtype.itemsize}


def _read_npy(file: IO[bytes], name: str) -> np.ndarray:
    return np.lib.format.read_array(file, allow_pickle=False)


def _npz_sizes(file: IO[bytes]) -> dict[str, int]:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        return {member.removesuffix(".npy"): _npy_sizes(archive.open(member))[UNNAMED] for member in members}


def _read_npz(file: IO[bytes], name: str) -> np.ndarray:
    with zipfile.ZipFile(file) as archive:
        return _read_npy(archive.open(f"{name}.npy"), name)


def _mat_sizes(file: IO[bytes]) -> dict[str, int]:
    from scipy.io import matlab

    if file.read(64).lstrip().startswith(b"# Created by Octave"):
        raise InputError("is in Octave's text format. Save it with: save('-v7', FILE, ...)")
    if matlab.matfile_version(file)[0] == 2:
        raise InputError("is in MATLAB's format 7.3. Save it with: save(FILE, ..., '-v7')")
    return {
        name: math.prod(shape) * _MATLAB_BYTES[kind]
        for name, shape, kind in matlab.whosmat(file, chars_as_strings=False)
        if kind in _MATLAB_BYTES and not name.startswith("__")
    }


def _read_mat(file: IO[bytes], name: str) -> np.ndarray:
    from scipy.io import matlab

    array = matlab.loadmat(file, variable_names=[name])[name]
    if not isinstance(array, np.ndarray):  # a sparse matrix of truth values is listed as a full one
        raise InputError(f"holds {name} as a sparse matrix. Save full({name}).")
    return array


_FORMATS = {".npy": (_npy_sizes, _read_npy), ".npz": (_npz_sizes, _read_npz), ".mat": (_mat_sizes, _read_mat)}
