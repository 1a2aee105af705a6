"""The measurement in an FPM or DPC dataset that labapp acquired."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.record import Calibration
from labapp.storage import layout
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import translate_read_errors
from models.common.device import CPU
from models.common.errors import InputError
from models.common.memory import require_memory
from models.measurement import Measurement
from models.optics.microscope import FpmGeometry, Microscope, compute_led_na
from models.optics.microscope_modes import ColourFpmGeometry, DpcGeometry, undo_orientation

_BYTES_PER_PIXEL = 6  # uint16 counts and a float32 dark level


def find_damaged_frames(dataset: Dataset) -> list[int]:
    """Return the indices of the finished frames that fail their checksums."""
    return [i for i in np.flatnonzero(dataset.done).tolist() if not dataset.is_frame_intact(i)]


def read_fpm_dataset(
    dataset: Dataset, calibration: Calibration | None = None
) -> Measurement[FpmGeometry]:
    """Read the undamaged frames, with the LEDs of `calibration` or of the dataset's own."""
    damaged, microscope = find_damaged_frames(dataset), dataset.header.profile.microscope
    measurement = read_acquired_fpm(dataset, microscope, damaged)
    geometry, record = measurement.geometry, calibration or dataset.header.calibration
    if isinstance(geometry, DpcGeometry):
        leds = dataset[layout.DPC_LED_NUMBER][:]
    else:
        leds = np.delete(dataset[layout.LED_NUMBER][:], damaged)
    if record and record.led_positions_mm and leds.max() < len(record.led_positions_mm):
        geometry = geometry.with_measured_leds(compute_led_na(record.led_positions_mm)[leds])
        if any(offset_px := dataset.header.plan.frame_offset_px):
            offset = undo_orientation(np.array(offset_px, float), geometry.led_orientation)
            geometry = replace(geometry, led_na=geometry.compute_local_led_na(offset))
        brightness = np.array(record.led_brightness)[leds]
        if isinstance(geometry, DpcGeometry):
            geometry = replace(geometry, led_weights=geometry.led_weights * brightness)
            return replace(measurement, geometry=geometry)
        return replace(measurement, geometry=geometry, exposure=measurement.exposure * brightness)
    if calibration:
        raise InputError(
            "The calibration does not cover this stack's LEDs: labapp calibrate --steps leds."
        )
    return measurement


def read_acquired_fpm(
    dataset: Dataset, microscope: Microscope, excluded: Sequence[int] = ()
) -> Measurement[FpmGeometry]:
    """Read all frames but `excluded`, each with the dark frame of the nearest exposure."""
    if not dataset.header.plan.uses_leds:
        raise InputError(f"{dataset.path} was not acquired in mode fpm or dpc: it has no LEDs.")
    dataset.require_complete()
    dataset.require_intact_constants()
    require_memory(_BYTES_PER_PIXEL * dataset[layout.FRAMES].size, CPU)
    indices = np.delete(np.arange(len(dataset.done)), list(excluded))
    if len(indices) < (3 if dataset.header.plan.mode == "dpc" else 2):
        raise InputError(
            f"{dataset.path} is damaged: {len(excluded)} of its {len(dataset.done)} frames fail "
            "their checksums. Restore it from a copy, or acquire it again."
        )
    with translate_read_errors(dataset.path):
        exposure_s = dataset[layout.EXPOSURE_S][:][indices]
        nearest = np.abs(exposure_s[:, None] - dataset[layout.DARK_EXPOSURE_S][:]).argmin(axis=1)
        return Measurement(
            dataset[layout.FRAMES][indices][None],
            _read_geometry(dataset, microscope, indices),
            dark_counts=dataset[layout.DARK][:][nearest],
            full_scale=dataset.header.full_scale,
            exposure=exposure_s,
            simulated=dataset.header.simulated,
        )


def _read_geometry(
    dataset: Dataset, microscope: Microscope, indices: NDArray[np.intp]
) -> FpmGeometry:
    plan = dataset.header.plan
    optics: dict[str, Any] = {
        "wavelength_m": microscope.wavelength_m,
        "na": microscope.na,
        "pixel_m": microscope.pixel_m,
        "led_distance_m": dataset[layout.LED_DISTANCE_M][:].item(),
        "led_orientation": microscope.led_orientation,
    }
    if plan.mode == "dpc":
        weights = dataset[layout.DPC_LED_MASK][:][indices].astype(float)
        return DpcGeometry(dataset[layout.DPC_LED_NA][:], **optics, led_weights=weights)
    led_na = dataset[layout.LED_NA][:][indices]
    if not plan.colours:
        return FpmGeometry(led_na, **optics)
    led_count = len(dataset.done) // len(plan.colours)
    values_m = dataset[layout.LED_WAVELENGTH_M][::led_count].tolist()
    wavelengths_m = dict[str, float](zip(plan.colours, values_m, strict=True))
    optics["wavelength_m"] = wavelengths_m.get("green", values_m[0])
    if len(plan.colours) == 1:
        return FpmGeometry(led_na, **optics)
    colours = np.repeat(plan.colours, led_count)[indices]
    return ColourFpmGeometry(led_na, **optics, wavelengths_m=wavelengths_m, frame_colours=colours)
