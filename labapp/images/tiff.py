"""The pages of a TIFF file, each read in constant time and without keeping the file open."""

import io
import logging
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import tifffile
from numpy.typing import NDArray
from PIL import TiffImagePlugin as pillow_tiff
from tifffile import PHOTOMETRIC

from labapp.images.base import Raster, require_supported_size
from labapp.images.low_bytes import read_16_bit_colour
from models.common.errors import InputError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DECODING_TAGS = """
    ImageWidth ImageLength BitsPerSample Compression PhotometricInterpretation FillOrder
    SamplesPerPixel RowsPerStrip PlanarConfiguration T4Options T6Options Predictor ColorMap
    TileWidth TileLength ExtraSamples SampleFormat JPEGTables YCbCrSubSampling
"""
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.CFA)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # damage raises an error here


class TiffPages:
    """Only this file is read, whatever other files its metadata names. Not thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False) as file:
            self._file, self._page_offsets = file, _list_page_offsets(file)
            self._count = len(self._page_offsets)
            if self._count == 1:  # ImageJ and others may store a whole stack behind one header
                series = file.series[0]
                self._count = series.size // series.keyframe.size if series.is_truncated else 1
            metadata = file.imagej_metadata or {}
            self.info = str(metadata.get("Info", ""))
            """The free text that ImageJ shows for the file."""
            if (expected := metadata.get("images", 1)) > self._count:
                raise OSError(f"truncated: it holds {self._count} of {expected} images")

    def __len__(self) -> int:
        return self._count

    def describe(self, index: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """Return the shape and type of `read_samples(index)`, from the header alone."""
        with self._open_page(index) as page:
            channel_count = page.samplesperpixel
            shape = (page.imagelength, page.imagewidth, channel_count)[: 2 + (channel_count > 1)]
            return shape, np.dtype(page.dtype)

    def read_samples(self, index: int) -> NDArray[Any]:
        """Return the stored values: (rows, columns), with any channels last."""
        with self._open_page(index) as page:
            return self._decode_page(page, index, is_exact=True)

    def read_raster(self, index: int) -> Raster:
        """Return the page with its orientation and palette applied."""
        with self._open_page(index) as page:
            pixels = self._decode_page(page, index)
            if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
                pixels = (page.colormap.T >> 8).astype(np.uint8)[pixels.astype(np.uint16)]
            elif page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNASSALPHA:
                if page.photometric == PHOTOMETRIC.RGB:  # padding, or premultiplied alpha
                    pixels = pixels[..., :3]
                elif page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA:
                    pixels = pixels[..., 0]
            orientation = page.tags.valueof("Orientation", 1)
        pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
        pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
        pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
        return Raster(pixels, is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE)

    @contextmanager
    def _open_page(self, index: int) -> Iterator[tifffile.TiffPage]:
        self._file.filehandle.open()
        with closing(self._file.filehandle) as handle:
            handle.seek(self._page_offsets[min(index, len(self._page_offsets) - 1)])
            yield tifffile.TiffPage(self._file, index=index)

    def _decode_page(
        self, page: tifffile.TiffPage, index: int, is_exact: bool = False
    ) -> NDArray[Any]:
        require_supported_size((page.imagelength, page.imagewidth), str(self._path))
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise ValueError(f"a page has shape {page.shape}; save one image on each page")
        handle = self._file.filehandle
        if sum(page.databytecounts) > handle.size or not any(page.databytecounts):
            raise OSError(f"truncated: the data of page {index + 1} is missing")
        if index >= len(self._page_offsets):
            handle.seek(page.dataoffsets[0] + index * page.nbytes)
            dtype = np.dtype(page.dtype).newbyteorder(self._file.byteorder)
            samples = handle.read_array(dtype, page.size)
        elif _is_decodable_by_tifffile(page):
            samples = page.asarray()
        else:
            try:
                return _decode_with_pillow(page, self._path, is_exact)
            except PIL.UnidentifiedImageError as error:
                compression = getattr(page.compression, "name", page.compression)
                raise InputError(
                    f"{self._path} holds {page.dtype} values with the compression {compression}, "
                    "which labapp cannot decode. Save it uncompressed or with deflate (ZIP)."
                ) from error
        planes = samples.reshape(page.shaped)[:, 0]  # (planes, rows, columns, channels)
        pixels = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def _list_page_offsets(file: tifffile.TiffFile) -> list[int]:
    """tifffile would drop the pages behind a broken link, and can follow a circular one."""
    handle, layout = file.filehandle, file.tiff
    offsets: dict[int, None] = {}
    offset = file.pages.first.offset
    while offset:
        if offset in offsets:
            raise OSError(f"page {len(offsets)} links to an earlier page")
        if offset >= handle.size:
            raise OSError(f"truncated after page {len(offsets)}")
        offsets[offset] = None
        handle.seek(offset)
        (tag_count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(offset + layout.tagnosize + tag_count * layout.tagsize)
        (offset,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))
    return list(offsets)


def _is_decodable_by_tifffile(page: tifffile.TiffPage) -> bool:
    """tifffile leaves LZW, JPEG and packed bits to an optional package; Pillow includes them."""
    return (
        page.compression in (1, 8, 32773, 32946, 34925, 50000)  # none, deflate, PackBits, LZMA...
        and page.predictor in (1, 2)
        and page.bitspersample in (1, 8, 16, 32, 64)
        and page.photometric in (*_GREY, PHOTOMETRIC.RGB)
    )


def _decode_with_pillow(page: tifffile.TiffPage, path: Path, is_exact: bool) -> NDArray[Any]:
    """Decode a one-page copy in memory, since Pillow seeks a page from the start of the file."""
    handle, stream = page.parent.filehandle, io.BytesIO()
    tags = pillow_tiff.ImageFileDirectory_v2(
        prefix=b"II" if page.parent.byteorder == "<" else b"MM"
    )
    for code in (tifffile.TIFF.TAGS[name] for name in _DECODING_TAGS.split()):
        if (value := page.tags.valueof(code)) is not None:
            tags[code] = value if isinstance(value, bytes) else tuple(np.ravel(value).tolist())
    if page.photometric in _GREY and page.photometric != PHOTOMETRIC.PALETTE:
        tags[pillow_tiff.PHOTOMETRIC_INTERPRETATION] = 1  # Pillow inverts only some bit depths
    tags[pillow_tiff.STRIPBYTECOUNTS] = page.databytecounts
    tags[pillow_tiff.STRIPOFFSETS] = (0, *accumulate(page.databytecounts[:-1]))  # after the tags
    tags.save(stream)
    for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True):
        handle.seek(offset)
        stream.write(handle.read(size))
    if is_exact and page.bitspersample == 16 and page.photometric not in _GREY:
        return read_16_bit_colour(stream.getvalue(), path)
    with PIL.Image.open(stream, formats=["TIFF"]) as image:
        if page.photometric in _GREY:
            return np.asarray(image).astype(page.dtype)
        pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return pixels * np.uint16(257) if page.bitspersample == 16 else pixels  # Pillow keeps 8 bits
