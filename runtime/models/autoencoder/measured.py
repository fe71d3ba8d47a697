"""Measured pairs of sent and received symbols: a folder of three MATLAB files, or one file with all three arrays."""

import warnings
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.channels.constellations import energy, nearest
from runtime.channels.messages import MAX_MAGNITUDE
from runtime.errors import InputError
from runtime.io.arrayfiles import UNNAMED, ArrayFile
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.samples import Samples, require_every_class

TOLERANCE = 1e-6
# What each array may be called in a single file. The first name is also that of its own file in a folder.
_NAMES = {
    "sent": ("tx_symbols", "tx_send", "tx"),
    "received": ("rx_symbols", "rx_channel", "rx", UNNAMED),
    "labels": ("labels", "messages"),
}
_SCORES_AT_ONCE = 1 << 17


class Column(NamedTuple):
    """An array with a row for each sample, and how a message names its place."""

    origin: str
    rows: np.ndarray

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.origin} {fault}")


def _only_array(file: Path) -> Column:
    arrays = ArrayFile(file)
    if len(arrays) != 1:
        raise InputError(f"{file} must hold exactly one array, not {len(arrays)}. {arrays.contents()}")
    return Column(str(file), *arrays.values())


def _find(path: Path, role: str) -> Column | str:
    """The array with this role, or what to say if it turns out to be needed."""
    names = _NAMES[role]
    if path.is_dir():
        files = {file.name.lower(): file for file in path.iterdir()}
        return _only_array(files[own]) if (own := f"{names[0]}.mat") in files else f"{path} has no {own}."
    arrays = ArrayFile(path)
    if found := [name for name in names if name in arrays]:
        column = Column(f"{path}: {found[0]}", arrays[found[0]])
        for other in found[1:]:
            # A single number, such as how many messages there are, is no rival.
            if (rival := arrays[other]).size > 1 and not np.array_equal(rival, column.rows):
                raise InputError(f"{path} holds both {found[0]} and {other}, which differ. Keep the one to be read.")
        return column
    return f"{path} has no array called {' or '.join(names[:3])}. {arrays.contents()}"


def _numbers(column: Column) -> np.ndarray:
    """The array as a matrix."""
    array = column.rows
    if array.dtype.kind not in "cfiub" or array.ndim not in (1, 2) or not array.size:
        raise column.error(f"must be a vector or a matrix of numbers, not {array.dtype} {list(array.shape)}.")
    return array[:, None] if array.ndim == 1 else array


def _upright(column: Column, array: np.ndarray, *widths: int) -> np.ndarray | None:
    """The matrix with samples down the rows, if either of its sides has one of these widths."""
    fitting = [x for x in (array, array.T) if x.shape[1] in widths]
    if fitting and not (sound := np.abs(fitting[0]) <= np.float32(MAX_MAGNITUDE)).all():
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
    rows = np.ascontiguousarray(upright, np.complex64 if paired else np.float32)
    return column._replace(rows=rows.view(np.float32))


def _as_messages(column: Column, config: Config) -> Column:
    array, count = _numbers(column), config.messages
    upright = _upright(column, array, 1) if 1 in array.shape else _upright(column, array, count)
    if upright is None or np.iscomplexobj(array):
        raise column.error(
            f"must be one-hot [n, {count}] or whole numbers [n] for this model, not {list(column.rows.shape)}."
        )
    if upright.shape[1] == 1:
        messages = upright[:, 0]
        wrong = (messages < 0) | (messages >= count) | (messages != messages.astype(np.int32))
        fault = f"is not a whole number from 0 to {count - 1}. Messages count from 0."
    else:
        wrong = ((upright == 1).sum(1) != 1) | (np.count_nonzero(upright, axis=1) != 1)
        messages = upright.argmax(1)
        fault = "is not one-hot."
    if wrong.any():
        raise column.error(f"has a label, first in sample {wrong.argmax() + 1}, that {fault}")
    return column._replace(rows=messages.astype(np.int64, copy=False))


def _warn_if_unrelated(samples: Samples, origin: str) -> None:
    """A receiver's delay puts the samples out of step with what was sent, and then every class has the same mean."""
    counts = np.bincount(samples.messages)
    if len(samples) < 4 * len(counts):
        return
    centred = samples.values - samples.values.mean(0, dtype=np.float64)
    sums = np.stack([np.bincount(samples.messages, values) for values in centred.T], 1)
    between_classes = (np.square(sums).sum(1) / counts).sum()
    by_chance = (len(counts) - 1) / (len(samples) - 1)
    if between_classes <= (0.02 + 2 * by_chance) * np.square(centred).sum():
        warnings.warn(
            f"The received symbols hardly depend on {origin}. Check that the two are in step, sample by sample.",
            stacklevel=3,
        )


class Measurement:
    """The arrays at `path`, checked against each other and against a model's sizes. Samples count from 1."""

    def __init__(self, path: str | PathLike[str], config: Config) -> None:
        self._config = config
        self._columns: dict[str, Column] = {}
        self._lacking: dict[str, str] = {}
        for role in _NAMES:
            if isinstance(found := _find(Path(path), role), str):
                self._lacking[role] = found
            else:
                self._columns[role] = (_as_messages if role == "labels" else _as_values)(found, config)
        self.received = self._need("received").rows
        for column in self._columns.values():
            if len(column.rows) != len(self.received):
                other = self._columns["received"].origin
                raise column.error(f"has {len(column.rows):,} samples, but {other} has {len(self.received):,}.")

    @property
    def labelled(self) -> bool:
        return len(self._columns) > 1

    def _need(self, role: str) -> Column:
        if role in self._lacking:
            raise InputError(self._lacking[role])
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
        samples = Samples(self.received * factor, messages)
        _warn_if_unrelated(samples, sent.origin)
        return points * factor, samples, factor

    def samples(self, points: np.ndarray, complete: bool = True) -> Samples:
        """The samples of a model whose constellation is `points`. With `complete`, every message must have one."""
        sent, labels = self._columns.get("sent"), self._columns.get("labels")
        if sent is None:
            source = self._need("labels")
            messages = source.rows
        elif labels and np.abs(sent.rows - points.take(labels.rows, axis=0)).max() <= TOLERANCE:
            source, messages = labels, labels.rows
        else:
            source = labels or sent
            messages = self._match(sent, points)
            if labels:
                self._require_agreement(labels.rows != messages)
        samples = Samples(self.received, messages)
        if complete:
            require_every_class(source.origin, messages, len(points))
            _warn_if_unrelated(samples, source.origin)
        return samples

    @staticmethod
    def _match(sent: Column, points: np.ndarray) -> np.ndarray:
        parts = np.array_split(sent.rows, 1 + len(sent.rows) * len(points) // _SCORES_AT_ONCE)
        messages = np.concatenate([nearest(points.astype(np.float64), part) for part in parts])
        gaps = np.abs(sent.rows - points.take(messages, axis=0))
        if gaps.max() > TOLERANCE:
            row = int((gaps > TOLERANCE).any(1).argmax())
            raise sent.error(
                f"is not the bundle's constellation: sample {row + 1} is {gaps[row].max():.2g} from "
                f"its closest point, and may be {TOLERANCE:g}. Send the symbols in the bundle's symbols.mat."
            )
        return messages

    def _require_agreement(self, differs: np.ndarray) -> None:
        if differs.any():
            sent = self._columns["sent"].origin
            raise self._columns["labels"].error(f"disagrees with {sent}, first in sample {differs.argmax() + 1}.")
