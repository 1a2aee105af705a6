"""Images in files."""

import io
import threading
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from labapp.images.base import Image, Raster, RasterImages, require_supported_size
from labapp.images.directories import TIFF_SUFFIXES, list_directory, warn_of_skipped
from labapp.images.low_bytes import read_16_bit_colour
from labapp.images.tiff import TIFF_SIGNATURES, TiffPages
from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError

_PILLOW_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM"]
_FORMAT_NAMES = "PNG, JPEG, TIFF, BMP, GIF, WebP or PGM"
_GREY_DTYPES = {"1": bool, "L": np.uint8, "I": np.uint16, "I;16": np.uint16, "F": np.float32}
_MULTI_PAGE_SUFFIXES = {".gif", ".webp", *TIFF_SUFFIXES}


class FileImages(RasterImages):
    """Each file is an image, and so is each page of a TIFF, GIF or WebP."""

    def __init__(self, paths: list[Path], skipped: Sequence[Path] = ()) -> None:
        super().__init__()
        self._skipped, self._lock = skipped, threading.Lock()
        self._open_pages = lru_cache(maxsize=1)(open_pages)
        self._pages = [(path, page) for path in paths for page in range(self._count_pages(path))]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Open the images in `directory`, in natural order."""
        paths, skipped = list_directory(directory)
        if not paths:
            raise InputError(f"The directory {directory} holds no {_FORMAT_NAMES} images.")
        return cls(paths, skipped)

    def __len__(self) -> int:
        return len(self._pages)

    def get_name(self, index: int) -> str:
        path, page = self._pages[index]
        return f"{path.name}[{page}]" if page else path.name

    def read_image(self, index: int) -> Image:
        warn_of_skipped(self._skipped, f"not {_FORMAT_NAMES}")  # on use, not when only counted
        self._skipped = ()
        return super().read_image(index)

    def _read_raster(self, index: int) -> Raster:
        path, page = self._pages[index]
        with self._lock, translate_read_errors(path):
            return self._open_pages(path).read_raster(page)

    def _count_pages(self, path: Path) -> int:
        if path.suffix.lower() not in _MULTI_PAGE_SUFFIXES:
            return 1
        with translate_read_errors(path):
            return len(self._open_pages(path))


class PillowPages:
    """The frames of a file in any format but TIFF. Reading them in order takes linear time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with warnings.catch_warnings(action="ignore"):  # about size, which is checked below
                self._file = PIL.Image.open(io.BytesIO(path.read_bytes()), formats=_PILLOW_FORMATS)
        except PIL.UnidentifiedImageError as error:
            raise InputError(f"{path} is damaged, or not a {_FORMAT_NAMES} image.") from error
        except PIL.Image.DecompressionBombError as error:
            raise InputError(f"{path} has too many pixels: {error}") from error
        require_supported_size((self._file.height, self._file.width), str(path))
        self._is_16_bit = self._file.format == "PNG" and ";16" in str(self._file.tile[0].args)

    def __len__(self) -> int:
        return int(getattr(self._file, "n_frames", 1))

    def describe(self, index: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """Return the shape and type of `read_samples(index)`, from the header alone."""
        image = self._file
        is_grey = image.mode in _GREY_DTYPES
        dtype = np.uint16 if self._is_16_bit else _GREY_DTYPES.get(image.mode, np.uint8)
        return (image.height, image.width, 3)[: 3 - is_grey], np.dtype(dtype)

    def read_samples(self, index: int) -> NDArray[Any]:
        """Return the stored values, with any palette applied: (rows, columns), or RGB last."""
        self._file.seek(index)
        if self._file.mode in _GREY_DTYPES:
            return np.array(self._file, self.describe(index)[1])
        if self._is_16_bit:
            return read_16_bit_colour(self._path.read_bytes(), self._path)
        return np.array(self._file.convert("RGBA"))[..., :3]

    def read_raster(self, index: int) -> Raster:
        """Return the frame with its orientation and palette applied."""
        with warnings.catch_warnings(action="ignore"):  # about damaged tags that we do not read
            self._file.seek(index)
            image = PIL.ImageOps.exif_transpose(self._file)
        if image.mode.startswith("I"):
            return Raster(np.asarray(image).astype(np.uint16))
        is_plain = image.mode in ("1", "L", "F") and not image.has_transparency_data
        pixels = np.asarray(image if is_plain else image.convert("RGBA"))
        # Pillow keeps the high byte of 16-bit colour; the dtype still records the bit depth.
        return Raster(pixels * np.uint16(257) if self._is_16_bit else pixels)


def open_pages(path: Path) -> TiffPages | PillowPages:
    """Return the reader that suits the file's content, whatever its suffix."""
    with path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    return TiffPages(path) if is_tiff else PillowPages(path)
