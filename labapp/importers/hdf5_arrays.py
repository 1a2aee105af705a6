"""The datasets and attributes of an HDF5 file, at any depth."""

import logging
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from natsort import natsorted

from labapp.importers.lazy_array import Array, LazyArray
from labapp.storage.hdf5 import open_for_reading
from models.common.errors import InputError

MAX_ENTRY_COUNT = 20_000
_MAX_DEPTH = 16
_ATTRIBUTE_CLASSES = {h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM, h5py.h5t.STRING}
_MATLAB_REFERENCES, _MATLAB_OBJECTS = "#refs#", "#subsystem#"

log = logging.getLogger(__name__)


def list_hdf5_arrays(path: Path) -> list[LazyArray]:
    """Name attributes like members of their node, and MATLAB's cells by their number from 1."""
    with open_for_reading(path) as file:
        entries = list(islice(_Walker(file, path).visit_node("", "/", ()), MAX_ENTRY_COUNT))
    if len(entries) == MAX_ENTRY_COUNT:
        log.warning("Warning: only the first %d entries of %s are read.", MAX_ENTRY_COUNT, path)
    return [entry for entry in entries if entry]


class _Walker:
    """Opens each node through the file, which validates it and follows no external link."""

    def __init__(self, file: h5py.File, path: Path) -> None:
        self._file, self._path = file, path

    def visit_node(
        self, name: str, location: str, ancestors: tuple[Any, ...]
    ) -> Iterator[LazyArray | None]:
        """Yield the arrays at and below the HDF5 path `location`, and None for each node."""
        yield None
        try:
            node = self._file.get(location)
        except InputError as error:
            yield LazyArray(self._path, name, (), np.dtype(object), tuple, error=error)
            return
        if node is None or node.id in ancestors or len(ancestors) > _MAX_DEPTH:
            return
        prefix, children = name and f"{name}/", {}
        if "MATLAB_empty" in node.attrs:  # its values are its shape
            return
        for key in () if "MATLAB_class" in node.attrs else node.attrs:
            attribute = node.attrs.get_id(key)
            if (
                attribute.shape is not None
                and attribute.get_type().get_class() in _ATTRIBUTE_CLASSES
            ):
                load = partial(_load_attribute, self._path, location, key)
                yield LazyArray(
                    self._path, f"{prefix}{key}", attribute.shape, attribute.dtype, load
                )
        if isinstance(node, h5py.Group):
            keys = natsorted(key for key in node if isinstance(key, str))
            keys = [key for key in keys if key not in (_MATLAB_REFERENCES, _MATLAB_OBJECTS)]
            children = {key: f"{location.rstrip('/')}/{key}" for key in keys}
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            if node.dtype.metadata and h5py.check_ref_dtype(node.dtype) is h5py.Reference:
                children = self._list_cells(node)
            else:
                yield _open_dataset(self._path, name, location, node)
        for key, child in children.items():
            yield from self.visit_node(prefix + key, child, (*ancestors, node.id))

    def _list_cells(self, references: h5py.Dataset) -> dict[str, str]:
        if references.size > MAX_ENTRY_COUNT or not self._cell_locations:
            return {}
        ids = (h5py.h5r.dereference(item, self._file.id) for item in np.ravel(references[()]))
        locations = enumerate(map(self._cell_locations.get, ids), 1)
        return {str(number): location for number, location in locations if location}

    @cached_property
    def _cell_locations(self) -> dict[Any, str]:
        keys = islice(self._file.get(_MATLAB_REFERENCES, ()), MAX_ENTRY_COUNT)
        locations = (f"/{_MATLAB_REFERENCES}/{key}" for key in keys)
        return {self._file[location].id: location for location in locations}


def _load_attribute(path: Path, location: str, key: str) -> Any:
    with open_for_reading(path) as file:
        return file[location].attrs[key]


def _open_dataset(path: Path, name: str, location: str, dataset: h5py.Dataset) -> LazyArray:
    """MATLAB stores its axes in reverse, and complex numbers as records."""
    order = -1 if "MATLAB_class" in dataset.attrs else 1
    is_record = dataset.dtype.names == ("real", "imag")

    def load_array() -> Array:
        with open_for_reading(path) as file:
            values = np.asarray(file[location][()])
        values = values["real"] + 1j * values["imag"] if is_record else values
        return values.T if order < 0 else values

    dtype = np.dtype(complex) if is_record else dataset.dtype
    shape = dataset.shape[::order]
    return LazyArray(path, name, shape, dtype, load_array, identity=hash(dataset.id))
