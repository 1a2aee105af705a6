"""MATLAB's files: version 5, which Octave and SciPy read too, or 7.3, which can be streamed."""

from pathlib import Path

import numpy as np
import scipy.io

from labapp.export.source import Array, ExportSource, LazyStack
from labapp.storage.atomic_write import OutputFile, create_hdf5

MAX_VERSION_5_BYTES = 100_000_000
_HEADER = b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + b"\x00\x02IM"
_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write version 5 up to `MAX_VERSION_5_BYTES`, and version 7.3 above it."""
    arrays = source.collect_variables()
    size_bytes = sum(array.nbytes for array in arrays.values())
    with output.write(size_bytes) as path:
        if size_bytes > MAX_VERSION_5_BYTES:
            _write_version_7_3(arrays, path)
            return
        arrays |= {name: np.stack([*a]) for name, a in arrays.items() if isinstance(a, LazyStack)}
        with path.open("wb") as file:
            scipy.io.savemat(file, arrays, oned_as="column")


def _write_version_7_3(arrays: dict[str, Array | LazyStack], path: Path) -> None:
    """Write HDF5 after MATLAB's header, with each array's axes reversed."""
    with create_hdf5(path, userblock_size=512) as file:
        for name, array in arrays.items():
            if isinstance(array, LazyStack):
                shape, chunk = array.shape[::-1], (*array.shape[:0:-1], 1)
                dtype = _convert_to_matlab(np.zeros(1, array.dtype)).dtype
                dataset = file.create_dataset(name, shape, dtype, chunks=chunk)
                for index, row in enumerate(array):
                    dataset[..., index : index + 1] = _convert_to_matlab(row[None])
            else:
                dataset = file.create_dataset(name, data=_convert_to_matlab(array))
            dtype_name = np.zeros(1, array.dtype).real.dtype.name
            kind = "char" if array.dtype.kind == "U" else _CLASSES.get(dtype_name, dtype_name)
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            if kind in ("char", "logical"):
                dataset.attrs["MATLAB_int_decode"] = np.int32(dataset.dtype.itemsize)
    with path.open("r+b") as raw:
        raw.write(_HEADER)


def _convert_to_matlab(array: Array) -> Array:
    match array.dtype.kind:
        case "U":
            codes = np.atleast_1d(array).view(np.uint32).reshape(array.size, -1)
            array = np.where(codes, codes.clip(max=0xFFFD), ord(" ")).astype(np.uint16)
        case "b":
            array = array.astype(np.uint8)
        case "c":
            array = array.view([("real", array.real.dtype), ("imag", array.real.dtype)])
    return np.ascontiguousarray((array if array.ndim > 1 else array.reshape(-1, 1)).T)
