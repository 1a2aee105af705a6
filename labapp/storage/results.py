"""The result file: one row of each array for each reconstructed object."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from calibration.record import Calibration
from labapp import __version__
from labapp.plan import MAX_FRAMES
from labapp.storage import hdf5
from labapp.storage.atomic_write import OutputFile, create_hdf5
from labapp.storage.layout import Arrays, list_arrays
from models.common.errors import InputError

FORMAT, FORMAT_VERSION = "labapp result", 1
MAX_PIXELS = 500_000_000


@contextmanager
def create_result_file(
    output: OutputFile | None, count: int, attributes: Mapping[str, Any]
) -> Iterator[Callable[[int, Mapping[str, ArrayLike]], None]]:
    """Yield a function that stores one object's arrays. `attributes` are read only on exit."""
    if output is None:
        yield lambda row, values: None
        return
    with output.write() as temporary_path, create_hdf5(temporary_path) as file:
        arrays: dict[str, h5py.Dataset] = {}

        def store_row(row: int, values: Mapping[str, ArrayLike]) -> None:
            for name, value in values.items():
                array = np.asarray(value)
                if name not in arrays:
                    fill = np.nan if array.dtype.kind == "f" else None
                    shape = (count, *array.shape)
                    arrays[name] = file.create_dataset(name, shape, array.dtype, fillvalue=fill)
                arrays[name][row] = array

        yield store_row
        identity = {"format": FORMAT, "format_version": FORMAT_VERSION, "labapp": __version__}
        hdf5.write_attributes(file, {**identity, **attributes})


def read_structure(file: h5py.File, path: Path) -> tuple[dict[str, Any], dict[str, h5py.Dataset]]:
    """Return a result's attributes and its unread arrays, after validating their shapes."""
    with hdf5.translate_read_errors(path):
        attributes = hdf5.read_versioned_attributes(file, path, FORMAT, FORMAT_VERSION)
        arrays = list_arrays(file)
        shape = arrays["phase"].shape
        if len(shape) != 3 or not all(shape) or arrays["amplitude"].shape != shape:
            raise ValueError(f"/phase has shape {shape}, /amplitude {arrays['amplitude'].shape}")
        for name, array in arrays.items():
            if array.shape[0] > MAX_FRAMES or math.prod(array.shape[1:]) > MAX_PIXELS:
                raise InputError(f"{path} is too large to be a result: /{name} is {array.shape}.")
            if array.shape[0] != shape[0] or array.dtype.kind not in "buifc":
                raise ValueError(f"/{name} does not hold numbers for each object")
    return attributes, arrays


def read_first_object(path: Path) -> Arrays:
    """Return the first row of each array of the result file `path`."""
    with hdf5.open_for_reading(path) as file, hdf5.translate_read_errors(path):
        return {name: array[0] for name, array in read_structure(file, path)[1].items()}


def read_summary(path: Path) -> dict[str, Any]:
    """Return a result's shape and attributes, as `labapp info` prints them."""
    with hdf5.open_for_reading(path) as file:
        attributes, arrays = read_structure(file, path)
        if record := attributes.get("calibration"):
            attributes["calibration"] = Calibration.parse(record, f"In {path}").get_summary()
        return {"file": str(path), "shape": arrays["phase"].shape, **attributes}
