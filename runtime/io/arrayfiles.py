"""Arrays in NumPy's and MATLAB's files. Reading keeps within a limit of size, and runs no code."""

import io
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from runtime.errors import InputError
from runtime.io.files import parsing, require_size

MAX_ARRAY_BYTES = 2 << 30
UNNAMED = "array"  # what the one array of a .npy file is called
_MATLAB_BYTES = {"double": 8, "single": 4, "char": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# For each variable in a file: its size in bytes, or what kind of thing it is if not an array.
Listing = dict[str, int | str]


class ArrayFile(Mapping[str, np.ndarray]):
    """The arrays of a `.npy`, `.npz` or `.mat` file by name, in any letter case. Each is read when it is looked up.

    A `.npy` file's array is called `array`. MATLAB's numbers keep their two or more axes, so a vector is
    `[1, n]` or `[n, 1]`, and its text is an array of strings.

    Attributes:
        others: The kind of each variable that is left out: MATLAB's cells, structs and sparse matrices.
    """

    def __init__(self, path: str | PathLike[str], most_bytes: int = MAX_ARRAY_BYTES) -> None:
        self.path, self._most_bytes = Path(path), most_bytes
        self.path.stat()
        if self.path.suffix.lower() not in _FORMATS:
            raise InputError(f"{path} must be a .npy, .npz or .mat file.")
        list_variables, self._read = _FORMATS[self.path.suffix.lower()]
        with self._opened() as file:
            listing = list_variables(file)
        self._sizes = {name: size for name, size in listing.items() if isinstance(size, int)}
        self.others = {name: kind for name, kind in listing.items() if isinstance(kind, str)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __contains__(self, name: object) -> bool:
        return bool(self._spellings(str(name)))

    def __getitem__(self, name: str) -> np.ndarray:
        if not (spellings := self._spellings(name)):
            raise KeyError(name)
        if len(spellings) > 1:
            raise InputError(f"{self.path} holds both {' and '.join(spellings)}. Call the one to be read {name}.")
        require_size(self.path, self._sizes[spellings[0]], self._most_bytes)
        with self._opened() as file:
            return self._read(file, spellings[0])

    def _spellings(self, name: str) -> list[str]:
        return [name] if name in self._sizes else [own for own in self._sizes if own.lower() == name.lower()]

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        return parsing(self.path, f"a binary {self.path.suffix.lower()} file")

    def contents(self) -> str:
        """What the file holds, for a message about what it lacks."""
        names = [*self._sizes, *(f"{name} ({kind})" for name, kind in self.others.items())]
        advice = " Only plain arrays are read. For a struct s: save(FILE, '-struct', 's')" if self.others else ""
        return f"It holds: {', '.join(names)[:400] or 'nothing'}.{advice}"


def npy_file(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def mat_file(**variables: np.ndarray | float) -> bytes:
    """A MATLAB file, with vectors as columns. Its header leaves out the date, so equal arrays give equal files."""
    from scipy.io import savemat

    savemat(file := io.BytesIO(), variables, oned_as="column", do_compression=True)
    file.seek(0)
    file.write(b"MATLAB 5.0 MAT-file".ljust(116))
    return file.getvalue()


def _any_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read_header(file)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type of the array in a `.npy` file, which is left at its first value."""
    shape, fortran, dtype = _any_header(file)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which could run code. Save plain arrays of numbers.")
    return shape, fortran, dtype


def _list_npy(file: IO[bytes]) -> Listing:
    shape, _, dtype = _any_header(file)
    return {UNNAMED: math.prod(shape) * dtype.itemsize}


def _read_npy(file: IO[bytes], name: str) -> np.ndarray:
    npy_header(file)  # objects are refused only now, so that a dictionary of notes may lie beside the arrays
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _list_npz(file: IO[bytes]) -> Listing:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        return {member.removesuffix(".npy"): _list_npy(archive.open(member))[UNNAMED] for member in members}


def _read_npz(file: IO[bytes], name: str) -> np.ndarray:
    with zipfile.ZipFile(file) as archive:
        return _read_npy(archive.open(f"{name}.npy"), name)


def _list_mat(file: IO[bytes]) -> Listing:
    from scipy.io import matlab

    if file.read(64).lstrip().startswith(b"# Created by Octave"):
        raise InputError("is in Octave's text format. Save it with: save('-v7', FILE, ...)")
    if matlab.matfile_version(file)[0] == 2:
        raise InputError("is in MATLAB's format 7.3. Save it with: save(FILE, ..., '-v7')")
    return {
        name: math.prod(shape) * _MATLAB_BYTES[kind] if kind in _MATLAB_BYTES else kind
        for name, shape, kind in matlab.whosmat(file, chars_as_strings=False)
        if not name.startswith("__")
    }


def _read_mat(file: IO[bytes], name: str) -> np.ndarray:
    from scipy.io import matlab

    array = matlab.loadmat(file, variable_names=[name])[name]
    if not isinstance(array, np.ndarray):  # a sparse matrix of truth values is listed as a full one
        raise InputError(f"holds {name} as a sparse matrix. Save full({name}).")
    return array


_FORMATS = {".npy": (_list_npy, _read_npy), ".npz": (_list_npz, _read_npz), ".mat": (_list_mat, _read_mat)}
