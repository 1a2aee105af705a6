"""Images held in one array."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labapp.images.base import Raster, RasterImages
from models.common.errors import InputError


class ArrayImages(RasterImages):
    """The images of an (images, rows, columns) array, with any colour channels last."""

    def __init__(self, stack: NDArray[np.generic], label: str) -> None:
        super().__init__()
        self._stack, self._label = stack, label

    @classmethod
    def from_npy(cls, path: Path) -> Self:
        """Map one image or a stack; a last axis of up to four values holds colour channels."""
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except Exception as error:  # a damaged header raises whatever Python's parser does
            raise InputError(f"{path} is not a readable .npy array of numbers: {error}") from error
        axis_count = array.ndim - (array.ndim > 2 and array.shape[-1] <= 4)
        if axis_count not in (2, 3) or array.size == 0:
            raise InputError(
                f"{path} has shape {array.shape}; images need (rows, columns) or "
                "(images, rows, columns), with any colour channels last."
            )
        return cls(array[None] if axis_count == 2 else array, path.name)

    def __len__(self) -> int:
        return len(self._stack)

    def get_name(self, index: int) -> str:
        return f"{self._label}[{index}]"

    def _read_raster(self, index: int) -> Raster:
        return Raster(np.asarray(self._stack[index]))
