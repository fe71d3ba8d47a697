"""The header of a CSV of rays: which column is which, and in what unit."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from runtime.errors import InputError
from runtime.models.pathloss.rays import FIELDS
from runtime.models.pathloss.rows import is_number

USER = "user_id"
TARGETS = ("path_loss_db", "x_m", "y_m")
WIRELESS_INSITE = (
    "This is a .p2m file of Wireless InSite, which is not read. Write its paths as a CSV with a row for each: the "
    "receiver's number as user_id, the time of arrival as delay_s, the departure's phi and theta as aod_deg and "
    "zod_deg, and the arrival's as aoa_deg and zoa_deg. From Python, give them to Rays.from_arrays."
)

_MOST_TITLE_ROWS = 100
_USER_NAMES = (USER, "user", "userid", "ue_id", "ue", "rx_id", "rx")
# For each of our units, what a value in another is multiplied by.
_UNITS = {
    "s": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9, "ps": 1e-12},
    "deg": {"deg": 1.0, "degrees": 1.0, "rad": 180 / math.pi, "radians": 180 / math.pi},
    "db": {"db": 1.0},
    "m": {"m": 1.0},
}


def _spellings(field: str) -> dict[str, float]:
    if field == USER:
        return dict.fromkeys(_USER_NAMES, 1.0)
    stem, _, unit = field.rpartition("_")
    return {f"{name}_{other}": scale for name in (stem, stem.replace("_", "")) for other, scale in _UNITS[unit].items()}


class Column(NamedTuple):
    position: int
    title: str
    scale: float


class Header(NamedTuple):
    row: int
    separator: str
    width: int
    columns: dict[str, Column]


def _plain(title: str) -> str:
    """`Delay (ns)` as `delay_ns`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).lower().replace("°", " deg")))


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _refuse_rays_above(header: Header, lines: list[str]) -> None:
    """Titles are passed over, but sorting a sheet can put rays above its header."""
    positions = [header.columns[field].position for field in FIELDS]
    for row, line in enumerate(lines, 1):
        cells = _cells(line, header.separator)
        if len(cells) > max(positions) and all(is_number(cells[position]) for position in positions):
            raise InputError(f"Row {row} holds a ray, but the header is in row {header.row}. Move the header above it.")


def read_header(lines: Iterator[str], targets: bool) -> Header:
    """Consume `lines` up to the header. The columns of `TARGETS` are looked for only if `targets`."""
    required = (USER, *FIELDS)
    spellings = {field: _spellings(field) for field in required + (TARGETS if targets else ())}
    nearest: tuple[int, int, list[str]] = 0, 0, []
    above: list[str] = []
    for row, line in enumerate(islice(lines, _MOST_TITLE_ROWS), 1):
        for separator in ",;\t|":
            titles = _cells(line, separator)
            names = list(map(_plain, titles))
            found = {
                field: [Column(i, titles[i], scales[name]) for i, name in enumerate(names) if name in scales]
                for field, scales in spellings.items()
            }
            missing = [field for field in required if not found[field]]
            if not missing:
                for first, second, *_ in (columns for columns in found.values() if len(columns) > 1):
                    raise InputError(f"Columns {first.title} and {second.title} name the same thing. Keep one.")
                columns = {field: columns[0] for field, columns in found.items() if columns}
                header = Header(row, separator, len(titles), columns)
                _refuse_rays_above(header, above)
                return header
            nearest = max(nearest, (len(required) - len(missing), -row, missing))
        above.append(line)
    if any(line.lower().startswith("# receiver set") for line in above):
        raise InputError(WIRELESS_INSITE)
    count, row, missing = nearest
    raise InputError(
        (f"The header in row {-row} has no column {' or '.join(missing)}." if count else "No header was found.")
        + f" Expected {', '.join(required)}, separated by commas, semicolons or tabs."
        + " A name ends in its unit: s, ms, us, ns or ps, and deg or rad."
    )
