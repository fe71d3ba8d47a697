"""Reading a CSV with a row for each ray."""

import csv
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np

from runtime.errors import InputError
from runtime.models.pathloss.columns import USER, Header, read_header
from runtime.models.pathloss.rays import ANGLES, FIELDS, MAX_RAYS, Rays, check_values
from runtime.models.pathloss.rows import Comments, names_a_user, open_quote, refuse_swallowed_rows

_BLOCK_ROWS = 8192


class _Block(NamedTuple):
    """Some rays: each one's row in the file, its user, and its numbers in the file's units."""

    rows: Sequence[int]
    users: np.ndarray
    numbers: dict[str, np.ndarray]


class _Parser:
    """Turns lines into blocks: with NumPy where they are plain, and else cell by cell."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.numeric = {field: column for field, column in header.columns.items() if field != USER}
        types = {column.position: (field, "O" if field == USER else "f8") for field, column in header.columns.items()}
        self.record = np.dtype([types.get(i, (f"unused{i}", "U1")) for i in range(header.width)])
        self.row = header.row
        self.marks: dict[str, int] = {}  # the first row with each decimal mark
        self.comments = Comments()

    def blocks(self, lines: Iterator[str]) -> Iterator[_Block]:
        while some := list(islice(lines, _BLOCK_ROWS)):
            yield self._plain(some) or self._careful(some, lines)
            if len(self.marks) > 1:
                raise InputError(
                    f"Row {self.marks[',']} has a comma in a number, and row {self.marks['.']} a point. "
                    "Use one decimal mark, and no separator of thousands."
                )

    def _plain(self, lines: list[str]) -> _Block | None:
        rows: Sequence[int] = range(self.row + 1, (last := self.row + len(lines)) + 1)
        if "" in lines:
            rows, lines = list(compress(rows, lines)), list(filter(None, lines))
        if not lines or lines[-1].count('"') % 2:
            return None
        if commas := "," in self.marks and self.header.separator != ",":
            if "." in (text := "\n".join(lines)):
                return None
            lines = text.replace(",", ".").split("\n")
        try:
            table = np.loadtxt(
                lines, self.record, comments=None, delimiter=self.header.separator, quotechar='"', ndmin=1
            )
        except ValueError:
            return None
        if len(table) < len(lines) or (commas and "." in "".join(table[USER])):
            return None
        self.row = last
        self.comments.check(rows, lines)
        numbers = {field: table[field] for field in self.numeric}
        if not commas and "." not in self.marks:
            fractional = np.any([x != x.round() for x in numbers.values()], axis=0)
            self.marks |= {".": rows[int(fractional.argmax())]} if fractional.any() else {}
        return _Block(rows, table[USER], numbers)

    def _records(self, lines: list[str], rest: Iterator[str]) -> Iterator[list[str]]:
        """The cells of each row, while `self.row` is its number. A quoted cell may run on past the last line."""
        ended = (f"{line}\n" for line in chain(lines, rest))
        reader = csv.reader(ended, delimiter=self.header.separator, skipinitialspace=True)
        while reader.line_num < len(lines):
            self.row += 1
            lines_before = reader.line_num
            try:
                cells = next(reader)
            except csv.Error:  # a cell has passed the reader's limit of size
                raise open_quote(self.row) from None
            if reader.line_num > lines_before + 1:
                refuse_swallowed_rows(self.row, cells, self.header.separator)
            yield cells

    def _careful(self, lines: list[str], rest: Iterator[str]) -> _Block:
        header = self.header
        records = {}
        for cells in self._records(lines, rest):
            if "".join(cells).strip():
                if len(cells) != header.width and "".join(cells[header.width :]).strip():
                    raise InputError(f"Row {self.row} has {len(cells)} cells, but the header has {header.width}.")
                records[self.row] = cells + [""] * (header.width - len(cells))
        rows = list(records)
        self.comments.check(rows, [cells[0] for cells in records.values()])
        texts = {
            field: [cells[column.position] for cells in records.values()] for field, column in header.columns.items()
        }
        numbers = {field: self._numbers(texts[field], rows, column.title) for field, column in self.numeric.items()}
        return _Block(rows, np.array(texts[USER], object), numbers)

    def _numbers(self, texts: list[str], rows: list[int], title: str) -> np.ndarray:
        numbers = []
        for row, text in zip(rows, texts, strict=True):
            try:
                numbers.append(float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").strip() or "nan"))
            except ValueError:
                raise InputError(f"Row {row}, column {title} holds {text[:40]!r}, which is not a number.") from None
        joined = "".join(texts)
        for mark in ",.":
            if mark in joined and mark not in self.marks:
                self.marks[mark] = next(row for row, text in zip(rows, texts, strict=True) if mark in text)
        return np.array(numbers)


class _Collector:
    """Gathers blocks into compact arrays that grow in place."""

    def __init__(self, header: Header) -> None:
        self.columns = header.columns
        self.numbering: dict[str, int] = {}
        self.owners = array("i")
        self.values = {field: array("f") for field in header.columns if field != USER}

    def add(self, block: _Block) -> None:
        if not block.rows:
            return
        if len(self.owners) + len(block.rows) > MAX_RAYS:
            raise InputError(f"There are over {MAX_RAYS:,} rays, the limit. Use a part of them.")
        known = len(self.numbering)
        owners = self._owners(block)
        self.owners.frombytes(owners.tobytes())
        if (empty := np.all([np.isnan(block.numbers[field]) for field in FIELDS], axis=0)).any():
            row = block.rows[int(empty.argmax())]
            user = block.users[empty.argmax()]
            raise InputError(f"Row {row} has no ray for user {user[:40]}. Leave out such rows.")
        for field, numbers in block.numbers.items():
            column = self.columns[field]
            with np.errstate(over="ignore"):  # what overflows is refused as infinite
                values = (numbers * column.scale).astype(np.float32)

            def place(index: int, title: str = column.title) -> str:
                return f"Row {block.rows[index]}, column {title}"

            if field in FIELDS:
                check_values(field, values, place)
                self.values[field].frombytes(values.tobytes())
                continue
            # A user's own value may stand in each of its rows, or in some of them only.
            self.values[field].extend([np.nan] * (len(self.numbering) - known))
            stored = np.frombuffer(self.values[field], np.float32)
            given = ~np.isnan(values)
            fresh = np.flatnonzero(given & np.isnan(stored[owners]))
            users, first = np.unique(owners[fresh], return_index=True)
            stored[users] = values[fresh[first]]
            if (differs := given & (values != stored[owners])).any():
                raise InputError(f"{place(int(differs.argmax()))} differs from an earlier row of the same user.")

    def _owners(self, block: _Block) -> np.ndarray:
        """Each row's user, numbered in order of first appearance."""
        starts = np.flatnonzero(np.append(True, block.users[1:] != block.users[:-1]))
        names = [name.strip() for name in block.users[starts]]
        for start, name in zip(starts.tolist(), names, strict=True):
            if name not in self.numbering and not names_a_user(name):
                fault = f"holds {name[:40]!r}, which names no user" if name else "has no value"
                raise InputError(
                    f"Row {block.rows[start]}, column {self.columns[USER].title} {fault}. "
                    "Write each ray's user in full, and delete rows that are not rays."
                )
        numbers = [self.numbering.setdefault(name, len(self.numbering)) for name in names]
        return np.repeat(np.array(numbers, np.intc), np.diff(starts, append=len(block.rows)))

    def rays(self) -> Rays:
        counts = np.zeros(len(self.numbering), np.intp)
        self.numbering.clear()
        owners = np.frombuffer(self.owners, np.intc)
        np.add.at(counts, owners, 1)
        order = np.argsort(owners, kind="stable") if (owners[1:] < owners[:-1]).any() else None
        del owners, self.owners
        values = {field: np.frombuffer(numbers, np.float32) for field, numbers in self.values.items()}
        for field in FIELDS if order is not None else ():
            values[field][:] = values[field][order]
        position_m = np.stack([values["x_m"], values["y_m"]], axis=1) if {"x_m", "y_m"} <= values.keys() else None
        rays = Rays(counts, {field: values[field] for field in FIELDS}, values.get("path_loss_db"), position_m)
        return rays.checked({field: self.columns[field].title for field in ANGLES if self.columns[field].scale == 1})


def read_table(lines: Iterator[str], targets: bool) -> Rays:
    """The users in order of first appearance. A user's rows need not be together."""
    try:
        header = read_header(lines, targets)
    except csv.Error as error:
        raise InputError(f"This is not a CSV file: {error}.") from None
    collector = _Collector(header)
    for block in _Parser(header).blocks(lines):
        collector.add(block)
    return collector.rays()
