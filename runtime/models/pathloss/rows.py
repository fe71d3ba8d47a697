"""Rows of a CSV that would parse without an error, and yet lose a ray or give it to the wrong user."""

import re
from collections.abc import Sequence

from runtime.errors import InputError

COMMENT_MARKS = ("#", "%", "//")

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NUMBERS_OF_A_ROW = 4  # a ray's five, of which the quotation mark may spoil one
# Ditto marks, missing values, a spreadsheet's summary rows, and a long number that it has rounded.
_NO_USER = re.compile(
    r"[\W_]+|ditto|nan?|#?n/a|null|none|total|sum|mean|average|median|\d[.,]\d{1,5}e\+1\d", re.IGNORECASE
)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def refuse_swallowed_rows(row: int, cells: Sequence[str], separator: str) -> None:
    """A quoted cell may have several lines, but not the numbers of another row."""
    for cell in (cell for cell in cells if "\n" in cell):
        if sum(map(is_number, cell.replace("\n", separator).split(separator))) >= _NUMBERS_OF_A_ROW:
            raise open_quote(row)


def open_quote(row: int) -> InputError:
    return InputError(
        f"Row {row} has a quotation mark that it does not close, so the rows after it would be read as one cell. "
        "Delete the mark, or write out what a ditto mark stands for."
    )


def names_a_user(name: str) -> bool:
    return bool(name) and not _NO_USER.fullmatch(name)


class Comments:
    """Refuses a row that is commented out. Where every row starts so, the mark is part of a name such as `#1`."""

    def __init__(self) -> None:
        self._first_rows: dict[bool, int] = {}  # with a mark, and without

    def check(self, rows: Sequence[int], texts: Sequence[str]) -> None:
        """`texts` are the rows, or their first cells."""
        marked = [text.lstrip(' \t"').startswith(COMMENT_MARKS) for text in texts]
        for kind in set(marked):
            self._first_rows.setdefault(kind, rows[marked.index(kind)])
        if len(self._first_rows) > 1:
            raise InputError(f"Row {self._first_rows[True]} seems to be commented out. Delete it, or its mark.")
