"""An array in a file, whose size is known before it is loaded."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil
from numpy.typing import NDArray

from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError

Array = NDArray[Any]
_COPY_COUNT = 2  # reordering the axes copies the array


@dataclass(frozen=True)
class LazyArray:
    """`load` reads the values without any check."""

    path: Path
    name: str
    """The path inside the file, with slashes; empty in formats without names."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Any]
    is_colour: bool = False
    """The values have a last axis of red, green and blue, which `shape` omits."""
    is_image: bool = False
    """The values come from image files, so any frame axis is the first."""
    identity: Hashable = None
    """Equal for all links to one HDF5 dataset."""
    members: Sequence["LazyArray"] = ()
    """The separate images that form this stack."""
    error: InputError | None = None
    """Why the entry cannot be read. It is raised only if the entry is needed."""

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path}" if self.name else str(self.path)

    @property
    def base_name(self) -> str:
        """The last component of `name`, in lower case."""
        return self.name.rpartition("/")[2].lower()

    def require_readable(self) -> Self:
        """Return this array, or raise its `error`."""
        if self.error:
            raise self.error
        return self

    def map_values(self, function: Callable[[Array], Array], **changes: Any) -> Self:
        """Return an array that applies `function` on loading, with `changes` to its fields."""
        return replace(self, load=lambda: function(np.asarray(self.load())), **changes)

    def read_array(self) -> Array:
        """Load the values in native byte order, if they are numbers and fit in memory."""
        if self.require_readable().dtype.kind not in "buifc":
            raise InputError(f"{self} must hold numbers, not {self.dtype}.")
        value_count = math.prod(self.shape) * (3 if self.is_colour else 1)
        size_bytes = _COPY_COUNT * value_count * self.dtype.itemsize
        if size_bytes > (free := psutil.virtual_memory().available):
            raise InputError(
                f"{self} has shape {self.shape} and needs {size_bytes / 1e9:.1f} GB of memory to "
                f"load, but {free / 1e9:.1f} GB are free. Use fewer or smaller frames."
            )
        with translate_read_errors(self.path):
            array = np.asarray(self.load())
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def read_number(self) -> float:
        """Load the value of an array with one real element."""
        if math.prod(self.shape) != 1 or self.dtype.kind not in "buif":
            raise InputError(f"{self} must be one real number, not {self.dtype} {self.shape}.")
        return float(self.read_array().item())

    def read_text(self) -> str:
        """Load a string, or several joined by colons, in lower case and without padding."""
        if self.dtype.kind not in "SUO" or math.prod(self.shape) * self.dtype.itemsize > 4096:
            raise InputError(f"{self} must be a short text, not {self.dtype} {self.shape}.")
        with translate_read_errors(self.path):
            items = np.ravel(self.load()).tolist()
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
        return ":".join(text.strip(" \0").lower() for text in texts)


def stack_arrays(arrays: Sequence[LazyArray], path: Path, name: str) -> LazyArray:
    """Return `arrays`, which have one shape, as (arrays, rows, columns)."""
    return replace(
        arrays[0],
        path=path,
        name=name,
        shape=(len(arrays), *arrays[0].shape),
        load=lambda: np.stack([array.load() for array in arrays]),
        is_image=True,
        identity=None,
        members=arrays,
    )
