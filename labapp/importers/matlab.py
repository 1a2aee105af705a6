"""Numeric arrays in MATLAB's files up to version 7, also inside structs and cells.

SciPy reads only version 4: it lists nothing inside a struct, and crashes on damaged elements.
"""

import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import scipy.io

from labapp.importers.hdf5_arrays import MAX_ENTRY_COUNT
from labapp.importers.lazy_array import Array, LazyArray
from models.common.errors import InputError

_ELEMENT_DTYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_MATRIX_ELEMENT, _COMPRESSED_ELEMENT = 14, 15
_CELL_CLASS, _STRUCT_CLASS, _NUMERIC_CLASSES = 1, 2, range(6, 16)
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800
_FILE_HEADER_BYTES, _TAG_BYTES, _MATRIX_HEADER_BYTES = 128, 8, 4096


class _Element(NamedTuple):
    type_code: int
    content: memoryview
    byte_order: str

    def iterate_children(self) -> Iterator["_Element"]:
        offset = 0
        while offset < len(self.content):
            code, size = struct.unpack_from(f"{self.byte_order}II", self.content, offset)
            start, step = offset + _TAG_BYTES, _TAG_BYTES + (size + 7) // 8 * 8
            if code > 0xFFFF:  # up to 4 bytes are stored in the tag itself
                code, size, start, step = code & 0xFFFF, code >> 16, offset + 4, _TAG_BYTES
            yield _Element(code, self.content[start : start + size], self.byte_order)
            offset += step

    def get_dtype(self) -> np.dtype:
        if self.type_code not in _ELEMENT_DTYPES:
            raise ValueError(f"an array has the element type {self.type_code}")
        return np.dtype(self.byte_order + _ELEMENT_DTYPES[self.type_code])

    def read_values(self) -> Array:
        return np.frombuffer(self.content, self.get_dtype())


def list_matlab_arrays(path: Path) -> list[LazyArray]:
    """Name the elements of cells and of struct arrays by their number from 1."""
    if scipy.io.matlab.matfile_version(path)[0] == 0:
        names = [name for name, _, kind in scipy.io.whosmat(path) if kind == "double"]
        arrays = scipy.io.loadmat(path, variable_names=names)
        return [
            LazyArray(path, k, v.shape, v.dtype, v.copy) for k, v in arrays.items() if k in names
        ]
    return list(filter(None, islice(_visit_variables(path), MAX_ENTRY_COUNT)))


def _visit_variables(path: Path) -> Iterator[LazyArray | None]:
    with path.open("rb") as file:
        byte_order = "<" if file.read(_FILE_HEADER_BYTES).endswith(b"IM") else ">"
        while tag := file.read(_TAG_BYTES):
            offset = file.tell() - _TAG_BYTES
            if file.seek(struct.unpack(f"{byte_order}II", tag)[1], 1) > path.stat().st_size:
                raise OSError(f"truncated in the variable at byte {offset}")
            read_matrix = partial(_read_variable, path, offset, byte_order)
            yield from _visit_matrix(path, None, read_matrix(_MATRIX_HEADER_BYTES), read_matrix)


def _read_variable(path: Path, offset: int, byte_order: str, max_bytes: int = 0) -> _Element:
    """Read the whole variable, or its first `max_bytes`."""
    limit = max_bytes or psutil.virtual_memory().available // 2
    with path.open("rb") as file:
        file.seek(offset)
        code, size = struct.unpack(f"{byte_order}II", file.read(_TAG_BYTES))
        content = memoryview(file.read(min(size, limit)))
    if code == _COMPRESSED_ELEMENT:
        stream = zlib.decompressobj()
        content = memoryview(stream.decompress(content, limit))
        if not (max_bytes or stream.eof or len(content) == limit):
            raise OSError(f"truncated in the variable at byte {offset}")
    elif code != _MATRIX_ELEMENT:
        raise ValueError(f"a variable has the element type {code}")
    if not max_bytes and len(content) == limit:
        raise InputError(f"A variable in {path} is too large for the free memory.")
    return _Element(code, content[_TAG_BYTES * (code == _COMPRESSED_ELEMENT) :], byte_order)


def _visit_matrix(
    path: Path, name: str | None, header: _Element, read_matrix: Callable[[], _Element]
) -> Iterator[LazyArray | None]:
    """Yield the arrays at and below a matrix, and None for each matrix, so that it counts."""
    yield None
    children = header.iterate_children()
    flags = int(next(children).read_values()[0]) if header.content else 0
    if (array_class := flags & 0xFF) not in (_CELL_CLASS, _STRUCT_CLASS, *_NUMERIC_CLASSES):
        return
    shape, stored_name = tuple(next(children).read_values().tolist()), next(children).content
    if min(shape) <= 0 or not (name := name or bytes(stored_name).decode("latin-1")):
        return
    if array_class in _NUMERIC_CLASSES:
        dtype = np.dtype(bool) if flags & _LOGICAL_FLAG else next(children).get_dtype()
        dtype = np.dtype(complex) if flags & _COMPLEX_FLAG else dtype
        yield LazyArray(path, name, shape, dtype, lambda: _read_values(read_matrix(), shape, dtype))
        return
    members, fields = islice(read_matrix().iterate_children(), 3, None), [""]
    if array_class == _STRUCT_CLASS:
        width = int(next(members).read_values()[0])
        texts = np.frombuffer(next(members).content, f"S{width}")
        fields = [f"/{text.decode('latin-1')}" for text in texts]
    is_numbered = array_class == _CELL_CLASS or math.prod(shape) > 1
    for index, member in enumerate(members):
        number, field = divmod(index, len(fields))
        member_name = name + f"/{number + 1}" * is_numbered + fields[field]
        yield from _visit_matrix(path, member_name, member, member._replace)


def _read_values(matrix: _Element, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    real, *imaginary = (part.read_values() for part in islice(matrix.iterate_children(), 3, 5))
    values = real + 1j * imaginary[0] if dtype.kind == "c" else real.astype(dtype)
    return values.reshape(shape, order="F")
