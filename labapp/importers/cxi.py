"""CXI files: the members of the Image and Detector classes that describe the data."""

import re
from pathlib import Path

import numpy as np

from labapp.importers.containers import Contents
from labapp.importers.frames import list_candidates, select_only_array
from labapp.importers.lazy_array import Array, LazyArray
from models.common.errors import InputError

_DATA_NAME = re.compile(r"(entry_\d+)/(data_\d+|image_\d+|.*detector_\d+)/data")
_BAD_PIXEL_BITS = 0xFFF  # the higher bits mark signal and support
_SUPPORT_BIT = 0x10000
_AMPLITUDE_TYPES = ("unphased amplitude", "amplitude")
_UNSUPPORTED_AXES = {
    "module_identifier": "the modules of a detector; assemble them into one image",
    "translation": "scanning ptychography, which labapp does not reconstruct",
    "z": "a volume, but labapp reconstructs two-dimensional patterns",
}


def is_cxi_data(array: LazyArray) -> bool:
    """Return whether `array` is the `data` of a CXI class."""
    return bool(_DATA_NAME.fullmatch(array.name))


def find_cxi_frames(contents: Contents, path: Path) -> LazyArray | None:
    """Return an entry's first diffraction pattern; with several entries, the choice is open."""
    entries: dict[str, list[LazyArray]] = {}
    for array in filter(is_cxi_data, contents.values()):
        entries.setdefault(array.name.partition("/")[0], []).append(array)
    if not entries:
        return None
    names = {array.name for array in list_candidates(contents)} | {"entry_1/data_1/data"}
    patterns = []
    for arrays in entries.values():
        arrays = [array for array in arrays if array.name in names]
        patterns += [a for a in arrays if not CxiData(contents, a).find_unsuitability()][:1]
    return select_only_array(patterns or next(iter(entries.values()))[:1], path)


class CxiData:
    """The description of `frames`, for which `is_cxi_data` is true."""

    def __init__(self, contents: Contents, frames: LazyArray) -> None:
        self._contents, self._frames = contents, frames
        self._entry = frames.name.partition("/")[0]
        members = [a for a in contents.values() if a.name.startswith(f"{self._entry}/")]
        self._data = list(filter(is_cxi_data, members))
        links = [array for array in self._data if array.identity == frames.identity]
        if all("/data_" in array.name for array in links):  # a copy in place of a link
            links += [array for array in self._data if self._is_copy(array)]
        self._groups = [array.name.removesuffix("/data") for array in links]

    @property
    def is_amplitude(self) -> bool:
        return self._read_text("data_type") in _AMPLITUDE_TYPES

    @property
    def has_separate_objects(self) -> bool:
        """Whether the first axis scans anything but the exposure."""
        if len(self._frames.shape) < 3:
            return False
        if axis := self._get_first_axis():
            return not re.search("exposure|time|frame|repe", axis)
        identifiers = self._contents.get(f"{self._entry}/experiment_identifier")
        return identifiers is not None and identifiers.shape == self._frames.shape[:1]

    def find_unsuitability(self) -> str | None:
        """Return what the data is, unless it is a diffraction pattern or a stack of them."""
        if self._read_text("data_space") == "real":
            return "a real-space image, not a diffraction pattern; choose another with `dataset`"
        if (data_type := self._read_text("data_type")) not in ("", "intensity", *_AMPLITUDE_TYPES):
            return f"data of the type '{data_type}', not intensities or amplitudes"
        dimensionality = self._find_member("dimensionality")
        if dimensionality and dimensionality.read_number() == 3 and self._frames.shape[0] > 1:
            return _UNSUPPORTED_AXES["z"]
        axes = self._read_text("data/axes").split(":")[:-2]
        return next(filter(None, map(_UNSUPPORTED_AXES.get, axes)), None)

    def find_dark(self) -> LazyArray | None:
        """Return the detector's dark image, unless the data is a processed image."""
        if any("/image_" in group and "detector_" not in group for group in self._groups):
            return None
        return self._find_member("data_dark") or self._find_detector_member("data_dark")

    def read_valid_masks(self) -> list[Array]:
        """Return the masks of the image and of its detector, true at usable pixels."""
        masks = [self._contents.get(f"{group}/mask") for group in self._groups]
        if not self._is_shifted and not any("detector_" in group for group in self._groups):
            masks.append(self._find_detector_member("mask"))
        valid_masks = []
        for flags in (mask.read_array().astype(np.uint32) for mask in masks if mask):
            is_inverted = flags.max() == 1 and flags.mean() > 0.5  # libspimage marks good pixels
            valid_masks.append(flags == 1 if is_inverted else flags & _BAD_PIXEL_BITS == 0)
        return valid_masks

    def read_support(self) -> Array | None:
        """Return the pixels that an image's mask marks as inside the support."""
        for data in self._data:
            mask = self._contents.get(data.name.removesuffix("data") + "mask")
            if not mask or "detector_" in mask.name or mask.shape != self._frames.shape[-2:]:
                continue
            if (support := mask.read_array().astype(np.uint32) & _SUPPORT_BIT != 0).any():
                is_shifted = CxiData(self._contents, data)._is_shifted
                return np.fft.fftshift(support) if is_shifted else support
        return None

    def read_centres_px(self) -> Array | None:
        """Return the zero frequency's (row, column) index, (1 or frames, 2), if it is stated."""
        if not (member := self._find_member("image_center")):
            return np.zeros((1, 2)) if self._is_shifted else None
        points = np.atleast_2d(member.read_array().real.astype(float))
        frame_count = self._frames.shape[0] if len(self._frames.shape) == 3 else 1
        if points.shape[1:] not in ((2,), (3,)) or len(points) not in (1, frame_count):
            raise InputError(f"{member} has shape {member.shape}; it needs x, y and z.")
        centres = points[:, 1::-1] - 0.5  # from (x, y), whose origin is the first pixel's corner
        # Writers leave it at zero if they do not know it, and unchanged by shifting the quadrants.
        is_at_corner = (np.abs(centres) < 1).all()
        is_usable = np.isfinite(centres).all() and is_at_corner == self._is_shifted
        return centres * (points[:, 1::-1] != 0) if is_usable else None

    @property
    def _is_shifted(self) -> bool:
        flag = self._find_member("is_fft_shifted")
        return flag is not None and bool(flag.read_array().any())

    def _is_copy(self, other: LazyArray) -> bool:
        frames = self._frames
        if other.identity == frames.identity or other.error or other.shape != frames.shape:
            return False
        return np.array_equal(other.read_array(), frames.read_array(), equal_nan=True)

    def _get_first_axis(self) -> str:
        return next(iter(self._read_text("data/axes").split(":")[:-2]), "")

    def _find_member(self, name: str) -> LazyArray | None:
        members = (self._contents.get(f"{group}/{name}") for group in self._groups)
        return next((member.require_readable() for member in members if member), None)

    def _find_detector_member(self, name: str) -> LazyArray | None:
        """Return a member of the detector that the data came from, if it has the data's pixels."""
        for group in (*self._groups, f"{self._entry}/instrument_1"):
            member = self._contents.get(f"{group}/detector_1/{name}")
            if member and member.require_readable().shape[-2:] == self._frames.shape[-2:]:
                return member
        return None

    def _read_text(self, name: str) -> str:
        return member.read_text() if (member := self._find_member(name)) else ""
