"""The named arrays in a file of each format."""

import zipfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.lib import format as npy

from labapp.importers.hdf5_arrays import list_hdf5_arrays
from labapp.importers.image_files import IMAGE_SUFFIXES, list_directory_stacks, list_image_stacks
from labapp.importers.lazy_array import Array, LazyArray
from labapp.importers.matlab import list_matlab_arrays
from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError

Contents = dict[str, LazyArray]
"""By name; the array of a format without names is under the empty name."""

HDF5_SUFFIXES = {".h5", ".hdf5", ".hdf", ".cxi", ".nxs"}
SUFFIXES = {".mat", ".npy", ".npz", *HDF5_SUFFIXES, *IMAGE_SUFFIXES}


def list_contents(path: Path) -> Contents:
    """Return the arrays of a file or of an image directory, without loading them."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with translate_read_errors(path):
        return {array.name: array for array in _list_arrays(path)}


def find_array(contents: Contents, name: str) -> LazyArray | None:
    """Look up a user's `name`, in any letter case; MATLAB's `s.field` and `c{2}` work too."""
    name = name.strip("/")
    matlab_name = name.translate(str.maketrans(".{(", "///", "})"))
    folded = {key.lower(): array for key, array in contents.items()}
    exact = contents.get(name) or contents.get(matlab_name)
    return exact or folded.get(name.lower()) or folded.get(matlab_name.lower())


def _list_arrays(path: Path) -> list[LazyArray]:
    if path.is_dir():
        return list_directory_stacks(path)
    suffix = path.suffix.lower()
    if suffix in HDF5_SUFFIXES or h5py.is_hdf5(path):  # MATLAB v7.3 is HDF5 too
        return list_hdf5_arrays(path)
    if suffix in IMAGE_SUFFIXES:
        return list_image_stacks(path)
    if suffix == ".npy":
        mapped = npy.open_memmap(path, mode="r")
        load_array = partial(np.load, path, allow_pickle=False)
        return [LazyArray(path, "", mapped.shape, mapped.dtype, load_array)]
    if list_arrays := {".mat": list_matlab_arrays, ".npz": _list_npz_arrays}.get(suffix):
        return list_arrays(path)
    raise InputError(
        f"{path} is of no known format. Frames are read from TIFF, PNG, BMP or PGM files or a "
        "directory of them, and from .mat, .npy, .npz, HDF5 or CXI."
    )


def _list_npz_arrays(path: Path) -> list[LazyArray]:
    def load_array(name: str) -> Array:
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[name]

    def open_member(name: str) -> LazyArray:
        with archive.open(f"{name}.npy") as member:
            is_version_1 = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(member)
        return LazyArray(path, name, shape, dtype, partial(load_array, name))

    with zipfile.ZipFile(path) as archive:
        return [open_member(name[:-4]) for name in archive.namelist() if name.endswith(".npy")]
