"""Loads a stack's frames with their dark level, saturation level and mask of valid pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from labapp.importers import masks
from labapp.importers.colour import CHANNELS, BayerMosaic, select_channel
from labapp.importers.frames import normalise_axes, read_frames_first
from labapp.importers.lazy_array import Array, LazyArray
from labapp.importers.pixels import find_full_scale, find_marked_pixels
from labapp.importers.source import StackSource
from models.common.errors import InputError
from models.measurement import Measurement
from models.optics.sensor import SATURATION_MARGIN_COUNTS, get_saturation_counts

_DARK_NAMES = (
    *("dark", "darks", "dark_frame", "dark_frames", "darkframe", "dark_image", "dark_images"),
    *("data_dark", "dark_level", "dark_counts", "black_level"),
)
_SATURATION_NAMES = ("saturation", "saturation_level", "saturation_value")


@dataclass
class DetectorData:
    """The fields of `Measurement` that no modality changes; None where nothing states one."""

    frames: Array
    """(frames, rows, columns)."""
    dark: Array | None = None
    valid: Array | None = None
    full_scale: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def create_measurement(self, geometry: Any, exposure: Array | None = None) -> Measurement[Any]:
        """Return the frames as those of one object."""
        dark = 0.0 if self.dark is None else self.dark if self.dark.ndim else float(self.dark)
        return Measurement(self.frames[None], geometry, dark, self.full_scale, self.valid, exposure)

    def find_usable_pixels(self) -> Array:
        """Return a mask of the shape of `frames`, true where valid and not saturated."""
        level = get_saturation_counts(self.full_scale) if self.full_scale else np.inf
        return (self.frames < level) & (True if self.valid is None else self.valid)

    def select_frame(self, index: int) -> Self:
        """Return the frame at `index` as a stack of one."""
        return self.map_images(lambda images: images[index, None] if images.ndim == 3 else images)

    def map_images(self, function: Callable[[Array], Array]) -> Self:
        """Apply `function` to each array that has pixels."""
        arrays = {"frames": self.frames, "dark": self.dark, "valid": self.valid}
        changes: Any = {k: function(v) for k, v in arrays.items() if v is not None and v.ndim}
        return replace(self, **changes)


def read_detector_data(source: StackSource, axis: int, wavelength_m: float | None) -> DetectorData:
    """Return grey, finite, upright intensities; `axis` is the frame axis of the stored arrays."""
    hints, array = source.hints, source.frames
    data = DetectorData(read_frames_first(array, axis))
    is_amplitude = hints.data_type == "amplitude"
    if source.cxi and not hints.data_type:
        is_amplitude = source.cxi.is_amplitude
    if data.frames.dtype.kind == "c":
        if not is_amplitude:
            raise InputError(f"{array} must hold real numbers, not {data.frames.dtype}.")
        data.frames = np.abs(data.frames)
    channel_index = 0
    if array.is_colour:
        if channel := hints.channel or select_channel(data.frames, wavelength_m):
            data.details["channel"], channel_index = channel, CHANNELS.index(channel)
        data.frames = np.ascontiguousarray(data.frames[..., channel_index])
    _read_dark(source, data, axis, channel_index)
    _read_valid_mask(source, data, axis)
    _read_full_scale(source, data)
    _correct_mosaic(source, data)
    if is_amplitude:
        _convert_to_intensity(data)
    return _apply_orientation(source, data)


def _read_images(array: LazyArray, axis: int, channel_index: int | None = None) -> Array:
    """Return (rows, columns) or (several, rows, columns); by default a colour's highest channel."""
    array = normalise_axes(array)
    values = read_frames_first(array, 0 if array.is_image else axis)
    if array.is_colour:
        values = values.max(axis=-1) if channel_index is None else values[..., channel_index]
    return values[0] if len(values) == 1 else values


def _read_dark(source: StackSource, data: DetectorData, axis: int, channel_index: int) -> None:
    hint, shape = source.hints.dark, data.frames.shape
    if isinstance(hint, float):
        data.dark, data.details["dark"] = np.array(hint), hint
        return
    if source.cxi and not hint:
        array = source.cxi.find_dark()
    else:
        array = source.open_auxiliary("dark", hint, *_DARK_NAMES)
    if not array:
        return
    data.details["dark"] = array.name or array.path.name
    if (size := math.prod(array.shape)) == 1:
        data.dark = np.array(array.read_number())
    elif size == shape[0] and size in array.shape:  # a level for each frame
        data.dark = np.broadcast_to(array.read_array().reshape(-1, 1, 1), shape)
    else:
        stored_axes = [a for a in (axis, 0, 2) if _drop_axis(array.shape, a) == shape[1:]]
        data.dark = dark = _read_images(array, next(iter(stored_axes), 0), channel_index)
        if dark.shape[-2:] != shape[1:]:
            raise InputError(f"{array} has shape {array.shape}, but the frames have {shape}.")
        if dark.ndim == 3 and dark.shape != shape:
            data.dark = dark.mean(axis=0, dtype=np.float32)


def _drop_axis(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _read_valid_mask(source: StackSource, data: DetectorData, axis: int) -> None:
    """Combine the stated masks with the markers, and set non-finite and marked values to zero."""
    found, shape = [], data.frames.shape
    if (marked := find_marked_pixels(data.frames)) is not None:
        found.append(~marked)
        data.frames[marked] = 0
    if data.dark is not None and data.dark.ndim:
        dark = data.dark.reshape(-1, *shape[1:])
        if (marked := find_marked_pixels(dark) if dark.dtype.kind != "i" else None) is not None:
            found.append(~marked.reshape(data.dark.shape))
            data.dark = np.where(found[-1], data.dark, np.median(dark[~marked]))
    if source.cxi and not source.hints.valid:
        found += [mask[0] if len(mask) == 1 else mask for mask in source.cxi.read_valid_masks()]
    for name, array in _list_masks(source, shape).items():
        values = _read_images(array, axis)
        is_cdi_mask = name == "mask" and source.modality == "cdi" and values.shape == shape[1:]
        if is_cdi_mask and not source.open_auxiliary("support", source.hints.support, "support"):
            masks.reject_possible_support(array, values, data.frames[0])
        found.append(masks.interpret_mask(array, values, name))
        data.details.setdefault("masks", []).append(array.name or array.path.name)
    data.valid = masks.combine_masks(found, shape)
    if data.valid is not None:
        invalid = ~data.valid if data.valid.ndim == 2 else (~data.valid).any(axis=0)
        data.details["invalid_pixel_count"] = int(invalid.sum())


def _list_masks(source: StackSource, shape: tuple[int, ...]) -> dict[str, LazyArray]:
    """Return each mask by its role. The user's replaces the file's."""
    hints = source.hints
    if source.cxi and not hints.valid:
        return {}
    valid = source.open_auxiliary("valid", hints.valid, *masks.VALID_NAMES)
    arrays = {"valid": valid} if valid else {}
    for name in () if hints.valid else (*masks.INVALID_NAMES, *masks.EITHER_NAMES):
        array = source.open_auxiliary(name, None, name)
        is_image = array and array.dtype.kind in "buif" and set(shape[1:]) <= set(array.shape)
        if array and is_image and hints.support not in (Path(array.name), array.path):
            arrays[name] = array
    return arrays


def _read_full_scale(source: StackSource, data: DetectorData) -> None:
    level = source.hints.saturation or source.neighbours.find_number(*_SATURATION_NAMES)
    if level is not None:
        data.full_scale = level + min(SATURATION_MARGIN_COUNTS, level / 100)
    else:
        level = data.full_scale = find_full_scale(data.frames)
    if level is not None:
        data.details["saturation"] = level


def _correct_mosaic(source: StackSource, data: DetectorData) -> None:
    """A diffraction pattern can resemble a mosaic, so only FPM detects one."""
    pattern, channel, is_colour = source.hints.bayer, source.hints.channel, source.frames.is_colour
    mosaic = None
    if is_colour and "channel" in data.details and pattern not in (None, "none"):
        raise InputError(f"{source.frames} is in colour, not a raw mosaic; omit `bayer`.")
    if pattern != "none" and (pattern or source.modality == "fpm"):
        raw_channel = channel if pattern or not is_colour else None
        mosaic = BayerMosaic.from_frames(
            data.frames, data.find_usable_pixels(), pattern, raw_channel
        )
    if not mosaic:
        if channel and not is_colour:
            raise InputError(f"{source.frames} is grey; omit `channel`, or pass `bayer`.")
        return
    data.frames = mosaic.correct_images(data.frames)
    if data.dark is not None and data.dark.ndim:
        data.dark = mosaic.correct_images(data.dark)
    if not (is_measured := mosaic.find_measured_pixels(data.frames)).all():
        data.valid = is_measured if data.valid is None else is_measured & data.valid
    data.details["bayer_gains"] = mosaic.gains.round(3).tolist()


def _convert_to_intensity(data: DetectorData) -> None:
    dark = 0 if data.dark is None else data.dark
    data.frames = np.square(np.subtract(data.frames, dark, dtype=float).clip(0))
    if data.full_scale:
        data.full_scale = (get_saturation_counts(data.full_scale) - float(np.max(dark))) ** 2
    data.dark = None if data.dark is None else np.array(0.0)
    data.details["data_type"] = "amplitude"


def _apply_orientation(source: StackSource, data: DetectorData) -> DetectorData:
    """In PtyLab's `orientation`, 4 transposes; then 2 reverses the rows, and 1 the columns."""
    is_ptylab = source.frames.base_name == "ptychogram" or "encoder" in source.neighbours
    if not is_ptylab or not (value := source.neighbours.find_number("orientation")):
        return data
    if value not in range(8):
        raise InputError(f"'orientation' in {source.path} is {value:g}; PtyLab defines 0 to 7.")
    data.details["orientation"] = code = int(value)

    def orient_images(images: Array) -> Array:
        images = images.swapaxes(-2, -1) if code & 4 else images
        return np.flip(images, tuple(axis for axis in (-2, -1) if code & -axis)).copy()

    return data.map_images(orient_images)
