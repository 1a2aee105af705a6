"""The interface of image sources, and the conversion of stored values to grey levels."""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.common.errors import InputError

Image = NDArray[np.float32]
"""Grey values in 0..1, (rows, columns)."""

MAX_PIXELS = 80_000_000
_BIT_DEPTHS = (1, 8, 10, 12, 14, 16)
_LUMA = np.array([0.299, 0.587, 0.114])


class ImageSource(Protocol):
    """A sequence of named grey images."""

    def __len__(self) -> int: ...

    def get_name(self, index: int) -> str: ...

    def read_image(self, index: int) -> Image: ...


def require_supported_size(shape: tuple[int, ...], name: str) -> None:
    """Raise `InputError` unless an image of `shape` has 1 to `MAX_PIXELS` pixels."""
    if not 0 < shape[0] * shape[1] <= MAX_PIXELS:
        raise InputError(
            f"{name} has {shape[0]}x{shape[1]} pixels; an image may have 1 to {MAX_PIXELS:,}."
        )


class Raster(NamedTuple):
    """An image's stored values."""

    pixels: NDArray[Any]
    """(rows, columns), or with channels last: grey and alpha, RGB, or RGBA."""
    is_inverted: bool = False
    """Zero is white."""

    @property
    def colours(self) -> NDArray[Any]:
        """(rows, columns, 1 or 3), without alpha."""
        pixels = np.atleast_3d(self.pixels)
        return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]


class RasterImages(ImageSource):
    """Images whose white level is that of the lowest bit depth that holds all of their values.

    Files seldom state it: a 12-bit camera writes 16-bit files, and a mask may hold 0 and 1.
    """

    def __init__(self) -> None:
        self._white_levels: dict[str, int] = {}

    @abstractmethod
    def _read_raster(self, index: int) -> Raster: ...

    def read_image(self, index: int) -> Image:
        """Scale by the white level, mix colours by luma, and composite alpha over black."""
        raster, name = self._read_raster(index), self.get_name(index)
        pixels, colours = np.atleast_3d(raster.pixels), raster.colours
        require_supported_size(pixels.shape, name)
        if pixels.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {pixels.dtype} values, not grey levels.")
        white = 1 if pixels.dtype.kind in "bf" else self._find_white_level(raster)
        if not 0 <= colours.min() <= colours.max() <= white:
            raise InputError(
                f"{name} has values from {colours.min():g} to {colours.max():g}, but "
                f"{pixels.dtype} images must lie in 0..{white}. Save it with 8 or 16 unsigned bits."
            )
        values = colours.astype(np.float32)
        values = (white - values if raster.is_inverted else values) / np.float32(white)
        grey = (values @ _LUMA).astype(np.float32) if values.shape[2] == 3 else values[..., 0]
        if pixels.shape[2] in (2, 4):
            alpha = np.nan_to_num(pixels[..., -1].astype(np.float32))
            opaque = white if alpha.max() <= white else _list_white_levels(pixels.dtype)[-1]
            grey = grey * (alpha / np.float32(opaque)).clip(0, 1)
        return grey

    def _find_white_level(self, raster: Raster) -> int:
        """Return the level for this integer type, reading other images until it is determined."""
        dtype = raster.pixels.dtype
        if dtype.name not in self._white_levels:
            *lower, highest = _list_white_levels(dtype)
            peak = int(raster.colours.max())
            for index in range(len(self)):
                if peak > lower[-1]:
                    break
                if (other := self._read_raster(index)).pixels.dtype.name == dtype.name:
                    peak = max(peak, int(other.colours.max()))
            self._white_levels[dtype.name] = next((n for n in lower if n >= peak), highest)
        return self._white_levels[dtype.name]


def _list_white_levels(dtype: np.dtype[Any]) -> list[int]:
    max_bits = 16 if dtype.name == "uint16" else 8
    return [2**bits - 1 for bits in _BIT_DEPTHS if bits <= max_bits]
