"""Reading rays from a user's file."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from runtime.errors import InputError
from runtime.io.arrayfiles import ArrayFile
from runtime.models.pathloss.columns import WIRELESS_INSITE
from runtime.models.pathloss.rays import FIELDS, Rays
from runtime.models.pathloss.table import read_table
from runtime.text.lines import read_lines


def read_rays(path: str | PathLike[str] | None, targets: bool = True) -> Rays:
    """The rays of a `.npz` or `.mat` file, or else of a CSV, which may be gzipped or on standard input (`None`).

    Path losses and positions are read if the file has them, unless `targets` is false. Gains never are.
    """
    path = None if path is None else Path(path)
    name = str(path or "Standard input")
    try:
        if path and path.suffix.lower() in (".npz", ".mat", ".npy"):
            return _read_padded(path, targets)
        if path and ".p2m" in map(str.lower, path.suffixes):
            raise InputError(WIRELESS_INSITE)
        return read_table(read_lines(path), targets)
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from None


def _read_padded(path: Path, targets: bool) -> Rays:
    arrays = ArrayFile(path)
    if missing := [field for field in FIELDS if field not in arrays]:
        raise InputError(f"There is no array {' or '.join(missing)}. {arrays.contents()}")
    path_loss_db, position_m = (arrays.get(name) if targets else None for name in ("path_loss_db", "position_m"))
    return Rays.from_padded(arrays.__getitem__, path_loss_db, position_m, _count_users(arrays))


def _count_users(arrays: ArrayFile) -> int | None:
    """By an array with one value for each, if there is one that can be read."""
    for name in ("path_loss_db", "user_id"):
        with suppress(KeyError, InputError):
            return arrays[name].size
    return None
