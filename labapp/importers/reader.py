"""Reads a stack of any supported format and modality as `Measurement`s."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labapp.importers.detector import DetectorData, read_detector_data
from labapp.importers.frames import find_frame_axis, read_frames_first
from labapp.importers.geometry import Optics, read_fpm_geometry
from labapp.importers.hints import FrameRole, StackHints
from labapp.importers.lazy_array import Array
from labapp.importers.pixels import correct_half_pixel, has_different_objects
from labapp.importers.source import StackSource
from models.common.errors import InputError
from models.measurement import CdiGeometry, CdpGeometry, Measurement

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportedStack:
    """The content of another program's file."""

    measurements: list[Measurement[Any]]
    """One for each object, since their masks and centres may differ."""
    dataset: str
    """The name of the frames' array, or of their file or directory."""
    details: dict[str, Any]
    """The corrections that were applied, and where their values came from; valid as JSON."""


def read_stack(path: Path, hints: StackHints | None = None) -> Measurement[Any]:
    """Read a directory or a file as one object's frames, (1, frames, rows, columns).

    Raises `InputError`, naming whatever is missing or ambiguous.
    """
    first, *others = import_stack(StackSource(path, hints or StackHints())).measurements
    if others:
        raise InputError(f"{path} holds {1 + len(others)} objects, but one was expected.")
    return first


def import_stack(source: StackSource) -> ImportedStack:
    """Load and correct the frames of every object in `source`."""
    source.reject_unused_hints()
    array, hints, neighbours = source.frames, source.hints, source.neighbours
    geometry: Any = None
    exposure, details = None, dict[str, Any]()
    if source.modality == "fpm":
        geometry, exposure, details["leds"] = read_fpm_geometry(array, neighbours, hints)
        details |= {name: getattr(geometry, name) for name in Optics._fields}
    axis = find_frame_axis(array, hints.frame_axis, len(geometry.led_na) if geometry else None)
    if source.modality == "cdp":
        geometry = _read_cdp_geometry(source, axis)
    data = read_detector_data(source, axis, getattr(geometry, "wavelength_m", None))
    if (stored := neighbours.find_array("exposure")) and math.prod(stored.shape) > 1:
        exposure = stored.read_array().ravel()
    if geometry:
        measurements = [data.create_measurement(geometry, exposure)]
    else:
        measurements = _create_cdi_measurements(source, data, exposure)
    flag = neighbours.find_array("simulated")
    is_flagged = flag and flag.dtype.kind in "buif" and flag.read_array().any()
    if is_flagged or source.export_header.get("simulated") is True:
        measurements = [replace(measurement, simulated=True) for measurement in measurements]
    details = {"shape": list(data.frames.shape), **details, **data.details}
    return ImportedStack(measurements, array.name or array.path.resolve().name, details)


def _read_cdp_geometry(source: StackSource, axis: int) -> CdpGeometry:
    """The array `masks` has the shape and the axis order of the frames."""
    if (masks := source.neighbours.find_array("masks")) is None:
        raise InputError(
            f"{source.path} holds no 'masks'. CDP needs an .npz, .mat or HDF5 file with 'frames' "
            "and complex 'masks', both (frames, rows, columns)."
        )
    if (1, *masks.shape)[-3:] != (1, *(shape := source.frames.shape))[-3:]:
        raise InputError(f"{masks} has shape {masks.shape}, but the frames have {shape}.")
    return CdpGeometry(read_frames_first(masks, axis))


def _create_cdi_measurements(
    source: StackSource, data: DetectorData, exposure: Array | None
) -> list[Measurement[Any]]:
    hints, cxi, frame_count = source.hints, source.cxi, len(data.frames)
    support = cxi.read_support() if cxi else None
    if array := source.open_auxiliary("support", hints.support, "support"):
        values = array.read_array()
        support = values.max(axis=-1) if array.is_colour else values
    centres = cxi.read_centres_px() if cxi and not hints.centre_px else None
    is_usable = data.find_usable_pixels()

    def create_geometry(index: int) -> CdiGeometry:
        centre = hints.centre_px
        if centres is not None:
            stated = centres[index % len(centres)]
            centre = tuple(
                correct_half_pixel(stated, data.frames[index], is_usable[index]).tolist()
            )
        return CdiGeometry(support, centre, is_dark_stated=data.dark is not None)

    merged = data.create_measurement(create_geometry(0), exposure)
    if frame_count == 1:
        return [merged]
    data.details["frames_as"] = role = hints.frames_as or _detect_frame_role(source, data, exposure)
    if role == "exposures":
        return [merged]
    return [data.select_frame(i).create_measurement(create_geometry(i)) for i in range(frame_count)]


def _detect_frame_role(
    source: StackSource, data: DetectorData, exposure: Array | None
) -> FrameRole:
    if source.cxi and source.cxi.has_separate_objects:
        return "objects"
    if exposure is None and has_different_objects(data.frames, data.find_usable_pixels()):
        log.warning("Warning: the patterns in %s differ, so each is one object.", source.path)
        return "objects"
    return "exposures"
