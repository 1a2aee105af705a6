"""The geometry of an FPM stack: from the hints, or else the file, or else the profile."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labapp.importers.frames import find_frame_axis
from labapp.importers.hints import StackHints
from labapp.importers.lazy_array import Array, LazyArray
from labapp.importers.led_table import LedTable, find_adjacent_table, read_led_table
from labapp.importers.neighbours import Neighbours
from models.common.errors import InputError
from models.optics.microscope import FpmGeometry

_REQUIRED_HINTS = (
    "an LED table (`leds`, a CSV file with the columns na_row and na_col) or a grid (`led_grid`)",
    "the wavelength (`wavelength_nm`)",
    "the objective's numerical aperture (`na`)",
    "the pixel size at the sample (`pixel_um`, the camera's divided by the magnification)",
)
_UNITS_M = {"m": 1, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}


class Optics(NamedTuple):
    """The values of `FpmGeometry` other than the LEDs; None where nothing states one."""

    wavelength_m: float | None
    na: float | None
    pixel_m: float | None
    led_distance_m: float | None
    defocus_m: float | None


def read_optics(neighbours: Neighbours, hints: StackHints) -> Optics:
    """Resolve each value separately."""

    def resolve_length_m(name: str, hint: float | None, unit: str) -> float | None:
        if hint is not None:
            return hint * _UNITS_M[unit]
        array = neighbours.find_array(*(f"{name}_{unit}" for unit in _UNITS_M))
        return array.read_number() * _UNITS_M[array.base_name.split("_")[-1]] if array else None

    def find_pixel_m() -> float | None:
        pitch_m, magnification = map(neighbours.find_number, ("dxd", "magnification"))
        return pitch_m / magnification if pitch_m and magnification else None

    def find_wavelength_m() -> float | None:
        """Light's wavelengths span less than a factor of 1000, so the value implies its unit."""
        if not (value := neighbours.find_number("wavelength", "wlength", "lambda")):
            return None
        return next((value * u for u in _UNITS_M.values() if 1e-7 <= value * u <= 2e-5), value)

    def find_defocus_m() -> float | None:
        """`z` has this meaning only in the layout of Zheng's group, which `wlength` identifies."""
        is_stated = hints.defocus_um is None and "wlength" in neighbours
        return neighbours.find_number("z") if is_stated else None

    stated = Optics(
        resolve_length_m("wavelength", hints.wavelength_nm, "nm") or find_wavelength_m(),
        hints.na or neighbours.find_number("na", "numerical_aperture"),
        resolve_length_m("pixel", hints.pixel_um, "um") or find_pixel_m(),
        resolve_length_m("led_distance", hints.led_distance_mm, "mm")
        or neighbours.find_number("zled"),
        resolve_length_m("defocus", hints.defocus_um, "um") or find_defocus_m(),
    )
    defaults = (getattr(hints.profile_microscope, name, None) for name in Optics._fields)
    return Optics(*(value or default for value, default in zip(stated, defaults, strict=True)))


def read_fpm_geometry(
    frames: LazyArray, neighbours: Neighbours, hints: StackHints
) -> tuple[FpmGeometry, Array | None, str]:
    """Return the geometry, any exposures (LEDs,) in the LED table, and the origin of the LEDs."""
    wavelength_m, na, pixel_m, distance_m, defocus_m = read_optics(neighbours, hints)
    leds, origin = _read_leds(frames.path, neighbours, hints, distance_m)
    if leds is None or wavelength_m is None or na is None or pixel_m is None:
        values = zip(_REQUIRED_HINTS, (leds, wavelength_m, na, pixel_m), strict=True)
        missing = "; ".join(hint for hint, value in values if value is None)
        raise InputError(
            f"To reconstruct {frames} as FPM, also give {missing}. "
            "A `profile` can give the geometry instead."
        )
    axis = find_frame_axis(frames, hints.frame_axis, len(leds.na))
    if (count := frames.shape[axis] if len(frames.shape) == 3 else 1) != len(leds.na):
        raise InputError(f"{frames} holds {count} frames, but {origin} has {len(leds.na)} LEDs.")
    orientation = hints.profile_microscope.led_orientation if hints.profile_microscope else None
    distance_m = distance_m or leds.distance_m
    geometry = FpmGeometry(leds.na, wavelength_m, na, pixel_m, distance_m, orientation, defocus_m)
    return geometry, leds.exposure, origin


def _read_leds(
    path: Path, neighbours: Neighbours, hints: StackHints, distance_m: float | None
) -> tuple[LedTable | None, str]:
    """Return the LEDs, and their origin for use in messages."""
    if hints.led_grid or hints.led_pitch_mm:
        if not (hints.led_grid and hints.led_pitch_mm and distance_m):
            raise InputError("An LED grid needs `led_grid`, `led_pitch_mm` and `led_distance_mm`.")
        steps = np.indices(hints.led_grid).reshape(2, -1).T - (np.array(hints.led_grid) - 1) / 2
        return _create_table(steps * hints.led_pitch_mm * 1e-3, distance_m), "the LED grid"
    if not hints.leds and (led_na := neighbours.find_array("led_na")):
        return LedTable(_read_pairs(led_na)), "its led_na"
    if not hints.leds and (encoder := neighbours.find_array("encoder")):
        if distance_m is None and "zo" in neighbours:
            raise InputError(f"{path} holds scanning ptychography, not Fourier ptychography.")
        if distance_m is None:
            raise InputError(f"{path} lacks the LEDs' distance 'zled'; pass `led_distance_mm`.")
        return _create_table(_read_encoder(encoder, neighbours), distance_m), "its encoder"
    if table := hints.leds or find_adjacent_table(path):
        return read_led_table(table, hints.led_distance_mm), f"the LED table {table}"
    if hints.profile_led_positions_mm:
        positions_mm = np.array(hints.profile_led_positions_mm)
        positions_mm[:, 2] = hints.led_distance_mm or positions_mm[:, 2]
        return LedTable.from_positions(positions_mm * 1e-3), "the profile (pass `leds` for others)"
    return None, ""


def _create_table(offsets_m: Array, distance_m: float) -> LedTable:
    return LedTable.from_positions(np.insert(offsets_m, 2, distance_m, axis=1))


def _read_encoder(encoder: LazyArray, neighbours: Neighbours) -> Array:
    """PtyLab negates `encoder`, but also mirrors its spectrum."""
    offsets_m = _read_pairs(encoder)
    if encoder.shape[1] != 2 and (offsets_m.min(0) * offsets_m.max(0) > 0).any():
        offsets_m -= offsets_m.mean(0)  # coordinates from a corner, which PtyLab centres too
    if "simulated" in neighbours and "labapp" not in neighbours:
        return -offsets_m  # labapp 0.1.0 exported the opposite sign, without its version
    return offsets_m


def _read_pairs(array: LazyArray) -> Array:
    shape = array.shape
    if len(shape) != 2 or 2 not in shape or not math.prod(shape) or array.dtype.kind == "c":
        raise InputError(f"{array} has shape {shape}; it needs (frames, 2): row, column.")
    pairs = array.read_array().astype(np.float64)
    return pairs if shape[1] == 2 else pairs.T
