"""LED tables: for each frame, its illumination NA or its LED's position."""

import codecs
import csv
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from labapp.importers.lazy_array import Array
from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError
from models.optics.microscope import compute_led_na

_MAX_BYTES = 5_000_000
_PATTERNS = {
    "frame": r"frames?|(frame|image|img)(number|num|no|nr|index|idx|id)",
    "na_row": r"na(row|y)",
    "na_col": r"na(col|column|x)",
    "row_mm": r"(row|y)mm",
    "col_mm": r"(col|column|x)mm",
    "distance_mm": r"(distance|z)mm",
    "exposure": r"exposure.*|(exp|exptime|integrationtime|shutter)(in)?([muµμ]?s(ec)?)?",
    "order": r"index|idx|order|image|img|(image)?(file|filename|name)",
}
"""Headings in lower case, without punctuation. `order` may number the frames or the LEDs."""

log = logging.getLogger(__name__)


class LedTable(NamedTuple):
    """`na` is (LEDs, 2), along rows and columns; `exposure` is (LEDs,), in any one unit."""

    na: Array
    distance_m: float | None = None
    exposure: Array | None = None

    @classmethod
    def from_positions(cls, positions_m: Array, exposure: Array | None = None) -> "LedTable":
        """Convert (LEDs, 3) positions: along rows, along columns, and the distance."""
        return cls(compute_led_na(positions_m), float(np.median(positions_m[:, 2])), exposure)


def find_adjacent_table(stack: Path) -> Path | None:
    """Find `<stem>_leds.csv` or `leds.csv`, in any letter case, inside or next to the stack."""
    stack = stack.resolve()
    for directory in (stack, stack.parent) if stack.is_dir() else (stack.parent,):
        files = {file.name.lower(): file for file in directory.glob("*.[cC][sS][vV]")}
        for name in (f"{stack.name}_leds.csv", f"{stack.stem}_leds.csv", "leds.csv"):
            if name.lower() in files:
                return files[name.lower()]
    return None


def read_led_table(path: Path, distance_mm: float | None = None) -> LedTable:
    """Read the LEDs in the order of their frames. `distance_mm` overrides the table's."""
    with translate_read_errors(path):
        columns = _sort_by_frame(_read_columns(path), path)
    exposure = columns.get("exposure")
    if "na_row" in columns:
        distance_m = 1e-3 * np.median(columns["distance_mm"]) if "distance_mm" in columns else None
        return LedTable(np.c_[columns["na_row"], columns["na_col"]], distance_m, exposure)
    if distance_mm is not None:
        columns["distance_mm"] = np.full_like(columns["row_mm"], distance_mm)
    if "distance_mm" not in columns:
        raise InputError(
            f"{path} gives the LEDs' positions but not their distance from the sample; "
            "pass `led_distance_mm`, or add a column distance_mm."
        )
    positions_mm = np.column_stack([columns[name] for name in ("row_mm", "col_mm", "distance_mm")])
    return LedTable.from_positions(positions_mm * 1e-3, exposure)


def _read_columns(path: Path) -> dict[str, Array]:
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"The LED table {path} is missing, or too large to be one.")
    raw = path.read_bytes()  # only titles hold letters that a legacy encoding would garble
    encoding = "utf-16" if raw.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
    lines = raw.decode(encoding, "replace").splitlines()
    start, delimiter, names = _find_header(lines, path)
    headings = _split_cells(lines[start][:1000], delimiter)
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = _split_cells(line, delimiter)
        if not any(cells) or cells[0].startswith("#") or cells == headings:
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {number} has {len(cells)} values under {len(names)} headings. "
                "Decimal commas need semicolons between the values."
            )
        rows[number] = cells + [""] * (len(names) - len(cells))
    if not rows:
        raise InputError(f"The LED table {path} lists no LEDs.")
    geometry = {"na_row", "na_col"} if {"na_row", "na_col"} <= set(names) else {"row_mm", "col_mm"}
    columns, unused = {}, []
    for index, (name, heading) in enumerate(zip(names, headings, strict=True)):
        cells = [row[index] for row in rows.values()]
        if name in {*geometry, "frame", "distance_mm", "exposure"}:
            _reject_thousands_separators(cells, delimiter, f"In {path}, the column {name}")
            locations = (f"{path}, line {number}: {name}" for number in rows)
            columns[name] = np.array([*map(_parse_number, cells, locations)])
        elif name == "order" and "frame" not in names and cells != natsorted(cells):
            raise InputError(
                f"The LED table {path} is not sorted by its column '{heading}'. Give the frames' "
                "numbers in a column 'frame', or remove that column if the lines are in order."
            )
        elif any(cells):
            unused.append(repr(heading))
    if unused:
        log.warning("Warning: unused columns in the LED table %s: %s", path, ", ".join(unused))
    return columns


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line index, delimiter and column names, skipping any title."""
    for index, line in enumerate(lines[:100]):
        for delimiter in ",;\t| ":
            names = [_identify_column(cell) for cell in _split_cells(line[:1000], delimiter)]
            if {"na_row", "na_col"} <= set(names) or {"row_mm", "col_mm"} <= set(names):
                if repeated := [n for n in _PATTERNS if n != "order" and names.count(n) > 1]:
                    raise InputError(f"The LED table {path} has two columns for {repeated[0]}.")
                return index, delimiter, names
    raise InputError(
        f"{path} is not an LED table: it must be CSV text with the headings na_row and na_col, "
        "or row_mm and col_mm, above one line for each frame."
    )


def _split_cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _identify_column(heading: str) -> str:
    letters = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, regex in _PATTERNS.items() if re.fullmatch(regex, letters)), "")


def _reject_thousands_separators(cells: list[str], delimiter: str, location: str) -> None:
    """`1,200` is ambiguous where points mark decimals, and `1.200` where commas do."""
    text = "".join(cells)
    marks = "," * ("." in text or delimiter == ",") + "." * ("," in text)
    for cell in cells:
        if (match := re.fullmatch(r"-?[1-9]\d{0,2}([.,])\d{3}", cell)) and match[1] in marks:
            raise InputError(f"{location} holds {cell!r}; remove the thousands separators.")


def _parse_number(cell: str, location: str) -> float:
    with suppress(ValueError):
        if np.isfinite(value := float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
            return value
    raise InputError(f"{location} is {cell!r}, which is not a number.")


def _sort_by_frame(columns: dict[str, Array], path: Path) -> dict[str, Array]:
    if "frame" not in columns:
        return columns
    order = np.argsort(columns["frame"])
    numbers = columns["frame"][order]
    expected = np.arange(len(numbers)) + (numbers[0] != 0)
    if (mismatches := np.flatnonzero(numbers != expected)).size:
        actual, number = numbers[mismatches[0]], expected[mismatches[0]]
        problem = f"{number} is missing" if actual > number else f"{actual:g} is listed twice"
        raise InputError(f"In the LED table {path}, frame {problem}; number them from 1 or 0.")
    return {name: values[order] for name, values in columns.items()}
