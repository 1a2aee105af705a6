"""Decides which array of a file holds the frames, and their modality, without loading them."""

from functools import cached_property
from pathlib import Path

from labapp.importers.containers import Contents, find_array, list_contents
from labapp.importers.cxi import CxiData, find_cxi_frames, is_cxi_data
from labapp.importers.exported import read_export_header, reject_unsuitable_export
from labapp.importers.frames import find_frames, list_candidates, normalise_axes
from labapp.importers.hints import MODALITY_BY_HINT, Modality, StackHints
from labapp.importers.image_files import find_companion_files, open_image_file
from labapp.importers.lazy_array import LazyArray
from labapp.importers.led_table import find_adjacent_table
from labapp.importers.neighbours import Neighbours
from labapp.importers.pixels import is_diffraction_pattern
from models.common.errors import InputError

_MODALITY_BY_ARRAY_NAME: dict[str, Modality] = {
    "masks": "cdp",
    "support": "cdi",
    "led_na": "fpm",
    "encoder": "fpm",
    "ptychogram": "fpm",
}
_DECISIVE_HINTS = ("leds", "led_grid", "support", "centre_px", "frames_as")


class StackSource:
    """A file or directory with the user's hints. Each property raises `InputError` if unclear."""

    def __init__(self, path: Path, hints: StackHints) -> None:
        self.path, self.hints, self.contents = path, hints, list_contents(path)
        self.export_header = read_export_header(path)
        reject_unsuitable_export(self.contents, self.export_header, path)

    @cached_property
    def candidates(self) -> list[LazyArray]:
        """The arrays that could hold the frames."""
        return list_candidates(self.contents)

    @cached_property
    def frames(self) -> LazyArray:
        """With two or three axes."""
        dataset, array = self.hints.dataset, None
        if not dataset and self._is_series_member:
            single, series, *_ = self.contents.values()
            array = single if self._is_single_pattern(single, series) else series
        elif not dataset:
            array = find_cxi_frames(self.contents, self.path)
        array = array or find_frames(self.contents, self.path, dataset)
        if is_cxi_data(array) and (content := CxiData(self.contents, array).find_unsuitability()):
            raise InputError(f"{array} holds {content}.")
        return normalise_axes(array)

    @cached_property
    def cxi(self) -> CxiData | None:
        return CxiData(self.contents, self.frames) if is_cxi_data(self.frames) else None

    @cached_property
    def neighbours(self) -> Neighbours:
        """The other arrays in the file."""
        return Neighbours(self.contents.values(), self.frames, self.candidates)

    @cached_property
    def companion_files(self) -> dict[str, Path]:
        return find_companion_files(self.frames.path)

    @cached_property
    def modality(self) -> Modality:
        """The hints take precedence over the file's arrays."""
        hints, frames = self.hints, self.frames
        if hints.modality:
            return hints.modality
        names = [name for name in _MODALITY_BY_ARRAY_NAME if name in self.neighbours]
        names += {frames.base_name, *self.companion_files} & _MODALITY_BY_ARRAY_NAME.keys()
        hinted = {MODALITY_BY_HINT[name] for name in _DECISIVE_HINTS if getattr(hints, name)}
        if len(modalities := hinted or {_MODALITY_BY_ARRAY_NAME[name] for name in names}) > 1:
            choices = " or ".join(sorted(modalities))
            raise InputError(f"{frames.path} could be {choices}; choose one with `modality`.")
        if modalities:
            return modalities.pop()
        if self.cxi or len(frames.shape) == 2 or 1 in frames.shape:
            return "cdi"
        if self._has_fpm_hints or find_adjacent_table(frames.path):
            return "fpm"
        raise InputError(
            f"{frames} has shape {frames.shape}, but its modality is unknown. For FPM pass `leds` "
            "with an LED table, or `led_grid`, or a `profile`. For CDI pass `support` or "
            "`modality=cdi`. For CDP, store 'frames' and 'masks' in one .npz, .mat or HDF5 file."
        )

    def open_auxiliary(self, role: str, hint: Path | None, *names: str) -> LazyArray | None:
        """Open `hint`, or else the first neighbour of `names`, or else the companion file `role`.

        `hint` is a file, a directory, or the name of an array in the source.
        """
        if hint and not hint.exists() and (array := find_array(self.contents, hint.as_posix())):
            return array.require_readable()
        if not hint and (array := self.neighbours.find_array(*names)):
            return array
        if not (path := hint or self.companion_files.get(role)):
            return None
        return _select_auxiliary(list_contents(path), path, role, names)

    def reject_unused_hints(self) -> None:
        """Raise `InputError` for hints that would have no effect."""
        given = [name for name, value in self.hints if value is not None]
        for other in ("cdi", "fpm"):
            unused = [
                name for name in given if MODALITY_BY_HINT.get(name) == other != self.modality
            ]
            if labels := sorted({"`profile`" if "profile" in n else f"`{n}`" for n in unused}):
                raise InputError(
                    f"{self.path} is read as {self.modality.upper()}, which does not use "
                    f"{', '.join(labels)}. Omit that, or pass `modality={other}`."
                )
        if self.hints.frame_axis is not None and len(self.frames.shape) == 2:
            raise InputError(f"{self.frames} is a single frame; omit `frame_axis`.")

    @property
    def _is_series_member(self) -> bool:
        return self.path.name in self.contents and self.contents[self.path.name].is_image

    @property
    def _has_fpm_hints(self) -> bool:
        return any(value and MODALITY_BY_HINT.get(name) == "fpm" for name, value in self.hints)

    def _is_single_pattern(self, single: LazyArray, series: LazyArray) -> bool:
        """A numbered image stands alone for CDI. FPM's bright-field frames are no such patterns."""
        hints = self.hints
        if hints.modality:
            return hints.modality == "cdi" and not hints.frames_as
        if hints.frames_as or self._has_fpm_hints:
            return False
        if hints.support or hints.centre_px:
            return True
        if find_adjacent_table(series.path):
            return False
        samples = single, series.members[0], series.members[len(series.members) // 2]
        try:
            return all(is_diffraction_pattern(sample.read_array()) for sample in samples)
        except InputError:  # images of different formats are no series
            return True


def _select_auxiliary(
    contents: Contents, path: Path, role: str, names: tuple[str, ...]
) -> LazyArray:
    if path.name in contents and contents[path.name].is_image:  # not its numbered series
        return open_image_file(path)
    arrays = [array for array in contents.values() if array.dtype.kind in "buif"]
    named = [array for array in arrays if array.base_name in names]
    images = [array for array in arrays if sum(side > 2 for side in array.shape) >= 2]
    if len(matches := named or images or arrays) != 1:
        raise InputError(f"{path} must hold one array, or one named '{role}', for `{role}`.")
    return matches[0]
