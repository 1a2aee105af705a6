"""The dataset file's layout, and its creation.

Every array is contiguous and allocated before the first frame. HDF5's own structures therefore
never change during a run, and the file stays readable whenever the program stops.
"""

import enum
import errno
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from calibration.record import Calibration
from drivers.device import Identity
from labapp.plan import Plan
from labapp.profile import Profile
from labapp.storage.atomic_write import create_hdf5
from labapp.storage.hdf5 import write_attributes
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.common.settings import Settings

FORMAT, FORMAT_VERSION = "labapp dataset", 3
REFERENCE_INTERVAL_FRAMES = 200
"""Frames between drift checks; `/drift` has a row for each such block."""
REFERENCE_PX = 128
"""The side of `/reference`, a central crop after binning, unless the frames are smaller."""

FRAMES, PATTERNS, OBJECT_PHASE = "frames", "patterns", "object_phase"
KERNEL_PHASE, MASKS, REFERENCE = "kernel_phase", "masks", "reference"
DARK, DARK_EXPOSURE_S = "dark", "dark_exposure_s"
LED_NA, LED_NUMBER, LED_DISTANCE_M = "led_na", "led_number", "led_distance_m"
LED_WAVELENGTH_M, COLOUR_EXPOSURE_FACTOR = "led_wavelength_m", "colour_exposure_factor"
DPC_LED_NA, DPC_LED_NUMBER, DPC_LED_MASK = "dpc/led_na", "dpc/led_number", "dpc/led_mask"
DONE, CONFIRMED = "done", "confirmed"
SOURCE, FLAGS, CHECKSUM = "record/source", "record/flags", "record/checksum"
SHOWN_AT, EXPOSED_AT, EXPOSURE_S = "record/shown_at", "record/exposed_at", "record/exposure_s"
CAMERA_FRAME, CAMERA_TIME_S = "record/camera_frame", "record/camera_time_s"
SATURATED_PIXELS = "record/saturated_pixels"
DRIFT_TIME, DRIFT_POWER, DRIFT_SHIFT_PX = "drift/time", "drift/power", "drift/shift_px"

RECORD = {
    **dict.fromkeys((SHOWN_AT, EXPOSED_AT, CAMERA_TIME_S, EXPOSURE_S), "<f8"),
    CAMERA_FRAME: "<i8",
    SATURATED_PIXELS: "<u4",
    FLAGS: "u1",
}
"""The dtype of each value that is recorded with a frame."""
DRIFT = {DRIFT_TIME: (), DRIFT_POWER: (), DRIFT_SHIFT_PX: (2,)}
"""The shape of each value of a drift check."""
FRAME_ARRAYS = (FRAMES, PATTERNS, OBJECT_PHASE, *RECORD)
"""The arrays whose rows a frame's checksum covers."""
JOURNAL, JOURNAL_INDEX = "journal/", "journal/index"
"""`/journal` has one row of each frame array. It holds a retake while that replaces its frame."""
NO_INDEX = -1

_ZERO_FILL_BYTES = 2**24

Arrays = Mapping[str, NDArray[Any]]


class ArraySpec(NamedTuple):
    """The allowed NumPy dtype kinds of an array, and each axis by name or by fixed length."""

    kinds: str
    axes: tuple[str | int, ...]
    is_required: bool = False


SCHEMA = {
    DONE: ArraySpec("b", ("frame",), True),
    FRAMES: ArraySpec("u", ("frame", "row", "column"), True),
    **dict.fromkeys(RECORD, ArraySpec("iuf", ("frame",), True)),
    **dict.fromkeys((FLAGS, CHECKSUM), ArraySpec("u", ("frame",), True)),
    **{name: ArraySpec("f", ("block", *shape), True) for name, shape in DRIFT.items()},
    PATTERNS: ArraySpec("u", ("frame", "object", "object")),
    OBJECT_PHASE: ArraySpec("f", ("frame", "object", "object")),
    KERNEL_PHASE: ArraySpec("f", ("object", "object")),
    MASKS: ArraySpec("c", ("mask", "object", "object")),
    DARK: ArraySpec("uf", ("dark", "row", "column")),
    DARK_EXPOSURE_S: ArraySpec("f", ("dark",)),
    REFERENCE: ArraySpec("uf", ("reference", "reference")),
    SOURCE: ArraySpec("S", ("frame",)),
    LED_NA: ArraySpec("f", ("frame", 2)),
    LED_NUMBER: ArraySpec("iu", ("frame",)),
    LED_DISTANCE_M: ArraySpec("f", (1,)),
    LED_WAVELENGTH_M: ArraySpec("f", ("frame",)),
    COLOUR_EXPOSURE_FACTOR: ArraySpec("f", ("colour",)),
    DPC_LED_NA: ArraySpec("f", ("led", 2)),
    DPC_LED_NUMBER: ArraySpec("iu", ("led",)),
    DPC_LED_MASK: ArraySpec("b", ("frame", "led")),
}
"""The arrays of every format version. Version 2 adds `/confirmed` and the journal."""


class FrameFlag(enum.IntFlag):
    """The bits of `/record/flags`."""

    RETAKEN = 1
    SATURATED = 2
    DARK = 4
    LIKE_PREVIOUS = 8
    RESUMED = 16
    """The first frame after the run was resumed."""

    @property
    def label(self) -> str:
        return " ".join(str(flag.name).lower() for flag in self)


class DatasetHeader(Settings):
    """The metadata of a run, fixed before its first frame. Each field is a root attribute."""

    created: str
    simulated: bool
    plan: Plan
    profile: Profile
    calibration: Calibration | None = None
    flaws: int | None = None
    """The seed of a simulated bench's imperfections."""
    devices: dict[str, Identity]
    versions: dict[str, str]
    exposure_s: PositiveFloat
    reference_exposure_s: PositiveFloat
    reference_bin_px: int = Field(1, ge=1, le=64)
    """The camera pixels per pixel of `/reference`, along each axis; 1 before version 3."""
    full_scale: int = Field(ge=1, le=65535)
    images_sha256: str


def count_blocks(frame_count: int) -> int:
    """Return the number of rows of `/drift` in a dataset of `frame_count` frames."""
    return -(-frame_count // REFERENCE_INTERVAL_FRAMES)


def compute_checksum(row: Arrays) -> int:
    """Return the CRC-32 of the arrays' bytes, in the order of their names."""
    crc = 0
    for name in sorted(row):
        crc = zlib.crc32(np.ascontiguousarray(row[name]).data, crc)
    return crc


def list_arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return all arrays by name, except `/confirmed` and the journal."""
    names: list[str] = []
    file.visit(names.append)
    nodes = {n: file[n] for n in names if n != CONFIRMED and not n.startswith(JOURNAL)}
    return {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset)}


def create_text_array(texts: list[bytes]) -> NDArray[np.bytes_]:
    """Return fixed-length UTF-8 strings, which HDF5 stores without a heap."""
    return np.array(texts, h5py.string_dtype(length=max(map(len, texts))))


def encode_name(name: str) -> bytes:
    """Encode a file name as valid UTF-8; an undecodable byte becomes an escape such as `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace").encode()


def estimate_size_bytes(count: int, row: Arrays) -> int:
    """Return the approximate size of a dataset of `count` frames that each store `row`."""
    row_bytes = sum(array.nbytes for array in row.values()) + 100
    return (count + 1) * row_bytes + 4 * row[FRAMES].nbytes


def create_dataset(
    path: Path,
    header: DatasetHeader,
    count: int,
    row: Arrays,
    constants: Arrays,
    on_progress: ProgressCallback = ignore_progress,
) -> None:
    """Create an empty dataset for `count` frames that each store arrays like those of `row`."""
    with create_hdf5(path) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        write_attributes(file, header.model_dump(mode="json"))
        for name, array in constants.items():
            file[name] = array
            file[name].attrs["checksum"] = compute_checksum({name: array})
        for name, shape in DRIFT.items():
            file[name] = np.full((count_blocks(count), *shape), np.nan)
        for name, dtype in {CHECKSUM: "<u4", DONE: "?", CONFIRMED: "?", **RECORD}.items():
            file[name] = np.zeros(count, dtype)
        create_journal(file, row)
        names = sorted(row, key=lambda name: row[name].nbytes)
        for name in names:
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            shape = count, *row[name].shape
            file.create_dataset(name, shape, row[name].dtype, dcpl=properties, fill_time="never")
        if not hasattr(os, "posix_fallocate"):
            for name in names[:-1]:
                _fill_with_zeros(file[name], on_progress)
    _allocate_disk_space(path)


def create_journal(file: h5py.File, row: Arrays) -> None:
    """Add an empty journal for the record and for arrays like those of `row`."""
    file[JOURNAL_INDEX] = np.array([NO_INDEX], "<i8")
    scalars = {name: np.zeros((), dtype) for name, dtype in {**RECORD, CHECKSUM: "<u4"}.items()}
    for name, array in {**scalars, **row}.items():
        file[JOURNAL + name] = np.zeros((1, *array.shape), array.dtype)


def _fill_with_zeros(array: h5py.Dataset, on_progress: ProgressCallback) -> None:
    """NTFS zero-fills a file up to the offset of a write, while that write waits.

    With all arrays but the last filled in advance, a run only ever appends to the valid data.
    """
    step = max(_ZERO_FILL_BYTES * len(array) // array.nbytes, 1)
    for start in range(0, len(array), step):
        on_progress(Progress(f"allocating {array.name}", start, len(array)))
        row_count = min(step, len(array) - start)
        array[start : start + row_count] = np.zeros((row_count, *array.shape[1:]), array.dtype)


def _allocate_disk_space(path: Path) -> None:
    """Allocate the whole file, so that a run cannot fill the disk. Windows does so by itself."""
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # unsupported here
                    raise
