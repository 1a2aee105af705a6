"""A table with a row for each frame of a dataset, or each object of a result."""

import csv
from datetime import datetime

import numpy as np

from labapp.export.source import ExportSource
from labapp.storage.atomic_write import OutputFile
from labapp.storage.layout import LED_NA, FrameFlag

_ROW_BYTES = 300
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write UTF-8 with a byte-order mark, which Excel needs."""
    columns = source.columns | {"simulated": np.full(len(source), source.simulated)}
    if LED_NA in source.constants:
        columns["na_row"], columns["na_col"] = source.constants[LED_NA][columns["index"]].T
    size_bytes = len(source) * _ROW_BYTES
    with output.write(size_bytes) as path, path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows(
            map(_format_cell, columns, row) for row in zip(*columns.values(), strict=True)
        )


def _format_cell(name: str, value: np.generic) -> object:
    if name == "flags":
        return FrameFlag(value.item()).label
    if name.endswith("_at") and value.item() > 0:
        return datetime.fromtimestamp(value.item()).astimezone().isoformat(timespec="milliseconds")
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
