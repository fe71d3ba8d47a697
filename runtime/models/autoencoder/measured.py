"""Measured pairs of sent and received symbols: a folder of three MATLAB files, or one file with all three arrays."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.arrayfiles import UNNAMED, read_arrays
from runtime.arrays import to_pairs
from runtime.errors import InputError
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.constellations import energy, nearest
from runtime.models.autoencoder.samples import Samples, require_every_class
from runtime.models.autoencoder.signals import MAX_MAGNITUDE

TOLERANCE = 1e-6
# What each array may be called in a single file. The first name is also that of its own file in a folder.
_NAMES = {
    "sent": ("tx_symbols", "tx_send", "tx"),
    "received": ("rx_symbols", "rx_channel", "rx", UNNAMED),
    "labels": ("labels", "messages"),
}
_SCORES_AT_ONCE = 1 << 22


class Column(NamedTuple):
    """An array with a row for each sample, and how a message names its place."""

    origin: str
    rows: np.ndarray

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.origin} {fault}")


def _only_array(file: Path) -> Column:
    arrays = read_arrays(file)
    if len(arrays) != 1:
        raise InputError(f"{file} must hold exactly one array, not {len(arrays)} ({', '.join(arrays) or 'none'}).")
    return Column(str(file), *arrays.values())


def _find(path: Path) -> dict[str, Column]:
    if path.is_dir():
        files = {file.name.lower(): file for file in path.iterdir()}
        wanted = {role: f"{names[0]}.mat" for role, names in _NAMES.items()}
        return {role: _only_array(files[name]) for role, name in wanted.items() if name in files}
    arrays = {name.lower(): Column(f"{path}: {name}", array) for name, array in read_arrays(path).items()}
    return {role: arrays[name] for role, names in _NAMES.items() for name in reversed(names) if name in arrays}


def _numbers(column: Column) -> np.ndarray:
    """The array as a matrix."""
    array = column.rows
    if array.dtype.kind not in "cfiub" or array.ndim not in (1, 2) or not array.size:
        raise column.error(f"must be a vector or a matrix of numbers, not {array.dtype} {list(array.shape)}.")
    return array[:, None] if array.ndim == 1 else array


def _upright(column: Column, array: np.ndarray, *widths: int) -> np.ndarray | None:
    """The matrix with samples down the rows, if either of its sides has one of these widths."""
    fitting = [x for x in (array, array.T) if x.shape[1] in widths]
    if fitting and not (sound := np.abs(fitting[0]) <= MAX_MAGNITUDE).all():
        row = np.flatnonzero(~sound.all(1))[0]
        fault = "NaN" if np.isnan(fitting[0][row]).any() else f"infinity or a value beyond {MAX_MAGNITUDE:g}"
        raise column.error(f"holds {fault}, first in sample {row + 1}.")
    return fitting[0] if fitting else None


def _as_values(column: Column, config: Config) -> Column:
    array = _numbers(column)
    paired = np.iscomplexobj(array)
    if (upright := _upright(column, array, config.symbols if paired else config.dimension)) is None:
        raise column.error(
            f"must be complex [n, {config.symbols}] or real [n, {config.dimension}] for this model, "
            f"not {array.dtype} {list(column.rows.shape)}."
        )
    if not upright.any():
        raise column.error("holds only zeros.")
    return column._replace(rows=(to_pairs(upright) if paired else upright).astype(np.float32, order="C"))


def _as_messages(column: Column, config: Config) -> Column:
    array, count = _numbers(column), config.messages
    upright = _upright(column, array, 1) if 1 in array.shape else _upright(column, array, count)
    if upright is None or np.iscomplexobj(array):
        raise column.error(
            f"must be one-hot [n, {count}] or whole numbers [n] for this model, not {list(column.rows.shape)}."
        )
    if upright.shape[1] == 1:
        wrong, messages = ~np.isin(upright[:, 0], np.arange(count)), upright[:, 0]
        fault = f"is not a whole number from 0 to {count - 1}. Messages count from 0."
    else:
        wrong, messages = ((upright == 1).sum(1) != 1) | (np.count_nonzero(upright, axis=1) != 1), upright.argmax(1)
        fault = "is not one-hot."
    if wrong.any():
        raise column.error(f"has a label, first in sample {wrong.argmax() + 1}, that {fault}")
    return column._replace(rows=messages.astype(np.int64))


class Measurement:
    """The arrays at `path`, checked against each other and against a model's sizes. Samples count from 1."""

    def __init__(self, path: str | PathLike[str], config: Config) -> None:
        self._path, self._config = Path(path), config
        self._columns = {
            role: (_as_messages if role == "labels" else _as_values)(column, config)
            for role, column in _find(self._path).items()
        }
        self.received = self._need("received").rows
        for column in self._columns.values():
            if len(column.rows) != len(self.received):
                other = self._columns["received"].origin
                raise column.error(f"has {len(column.rows):,} samples, but {other} has {len(self.received):,}.")

    @property
    def labelled(self) -> bool:
        return len(self._columns) > 1

    def _need(self, role: str) -> Column:
        if role not in self._columns:
            names = _NAMES[role]
            missing = f"{names[0]}.mat" if self._path.is_dir() else f"array called {' or '.join(names[:3])}"
            raise InputError(f"{self._path} has no {missing}.")
        return self._columns[role]

    def for_training(self) -> tuple[np.ndarray, Samples, float]:
        """The constellation that was sent, in the labels' order if there are any, the samples, and a factor.

        Where the constellation is far from the size of an encoder's, that factor has scaled both to unit energy.
        """
        sent, count = self._need("sent"), self._config.messages
        rows = np.ascontiguousarray(sent.rows + 0).view(f"V{4 * self._config.dimension}")[:, 0]
        _, firsts, messages = np.unique(rows, return_index=True, return_inverse=True)
        if len(firsts) != count:
            raise sent.error(f"has {len(firsts):,} distinct symbols, but {self._config.bits} bits need {count}.")
        points = sent.rows[firsts]
        if labels := self._columns.get("labels"):
            require_every_class(labels.origin, messages := labels.rows, count)
            points = sent.rows[np.unique(messages, return_index=True)[1]]
            self._require_agreement((points[messages] != sent.rows).any(1))
        factor = 1.0 if 0.1 <= energy(points) <= 1.01 * self._config.symbols else energy(points) ** -0.5
        return points * factor, Samples(self.received * factor, messages), factor

    def samples(self, points: np.ndarray, complete: bool = True) -> Samples:
        """The samples of a model whose constellation is `points`. With `complete`, every message must have one."""
        labels = self._columns.get("labels")
        if labels and "sent" not in self._columns:
            source, messages = labels, labels.rows
        else:
            source = self._need("sent")
            messages = self._match(source, points)
            if labels:
                self._require_agreement(labels.rows != messages)
        if complete:
            require_every_class((labels or source).origin, messages, len(points))
        return Samples(self.received, messages)

    @staticmethod
    def _match(sent: Column, points: np.ndarray) -> np.ndarray:
        parts = np.array_split(sent.rows, 1 + len(sent.rows) * len(points) // _SCORES_AT_ONCE)
        messages = np.concatenate([nearest(points.astype(np.float64), part) for part in parts])
        distances = np.abs(sent.rows - points[messages]).max(1)
        if (far := distances > TOLERANCE).any():
            raise sent.error(
                f"is not the bundle's constellation: sample {far.argmax() + 1} is {distances[far.argmax()]:.2g} from "
                f"its closest point, and may be {TOLERANCE:g}. Send the symbols in the bundle's symbols.mat."
            )
        return messages

    def _require_agreement(self, differs: np.ndarray) -> None:
        if differs.any():
            sent = self._columns["sent"].origin
            raise self._columns["labels"].error(f"disagrees with {sent}, first in sample {differs.argmax() + 1}.")
