"""The LEDs and exposures of an acquisition. Imports neither PyTorch nor SciPy."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from models.common.errors import InputError
from models.common.settings import Settings
from models.optics.microscope import (
    FloatArray,
    Microscope,
    compute_led_na,
    compute_pupil_overlap,
    compute_spacing,
)

MIN_OVERLAP = 0.3
_RING_STEP = 0.7
"""In units of the objective's NA; neighbouring pupils then overlap by more than a half."""
_EXPOSURE_FACTORS = {1.15: 4, 2.0: 16, 3.0: 64}
"""The exposure's multiplier from each multiple of the objective's NA outwards."""


class Illumination(Settings):
    """The selection of LEDs in a plan."""

    layout: Literal["all", "grid", "rings"] = "all"
    """Every LED that the array reports, a central square of them, or those nearest to rings."""
    size: PositiveInt | None = None
    """LEDs along a side of the grid, or rings around the central LED; by default all that fit."""
    longest_exposure: float = Field(16, ge=1, le=64)
    """In dark field, as a multiple of the exposure in bright field."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.size and self.layout == "all":
            raise ValueError("a size needs the layout 'grid' or 'rings'")
        return self


class IlluminationSequence(NamedTuple):
    """The frames of an acquisition, ordered from the axis outwards. Arrays have a row per frame."""

    leds: NDArray[np.intp]
    """Indices into the LED array."""
    led_na: FloatArray
    is_bright_field: NDArray[np.bool_]
    exposure_factors: FloatArray
    overlap: float
    """The fraction of their area that neighbouring LEDs' pupils share."""
    synthetic_na: float
    distance_m: float

    def require_solvable(self) -> None:
        """Raise `InputError` unless there is a bright-field LED and the pupils overlap enough."""
        if not self.is_bright_field.any():
            raise InputError("No LED is in bright field; check microscope.na and the [leds].")
        if self.overlap < MIN_OVERLAP:
            raise InputError(
                f"Neighbouring LEDs' pupils overlap by {self.overlap:.0%}, but FPM needs "
                f"{MIN_OVERLAP:.0%}. Use more LEDs, or move the array away from the sample."
            )


def plan_illumination(
    illumination: Illumination, microscope: Microscope, positions_mm: FloatArray
) -> IlluminationSequence:
    """Select and order the LEDs of an array that reports `positions_mm` (LEDs, 3)."""
    all_na = compute_led_na(positions_mm)
    leds = np.arange(len(all_na))
    if illumination.layout == "rings":
        leds = _select_rings(all_na, _RING_STEP * microscope.na, illumination.size)
    elif illumination.size:
        leds = _select_central_square(positions_mm[:, :2], illumination.size)
    if not len(leds):
        raise InputError(f"No LED lies in a grid of size {illumination.size}; raise its size.")
    leds = leds[np.linalg.norm(all_na[leds], axis=1).argsort(kind="stable")]
    sines = np.linalg.norm(all_na[leds], axis=1)
    zones = np.digitize(sines / microscope.na, list(_EXPOSURE_FACTORS))
    return IlluminationSequence(
        leds,
        all_na[leds],
        sines < microscope.na,
        np.take([1.0, *_EXPOSURE_FACTORS.values()], zones).clip(max=illumination.longest_exposure),
        compute_pupil_overlap(all_na[leds], microscope.na),
        microscope.na + float(sines.max()),
        float(np.median(positions_mm[leds, 2])) * 1e-3,
    )


def _select_central_square(positions_mm: FloatArray, size: int) -> NDArray[np.intp]:
    steps = positions_mm / compute_spacing(positions_mm)
    return np.flatnonzero(((-size / 2 - 0.25 < steps) & (steps < size / 2 - 0.25)).all(axis=1))


def _select_rings(led_na: FloatArray, step_na: float, ring_count: int | None) -> NDArray[np.intp]:
    max_count = round(np.abs(led_na).max() / step_na)
    rings = [
        ring * step_na * np.exp(1j * np.linspace(0, math.tau, 6 * ring or 1, endpoint=False))
        for ring in range(min(ring_count or max_count, max_count) + 1)
    ]
    return np.unique(np.abs(np.concatenate(rings)[:, None] - led_na @ [1, 1j]).argmin(axis=1))
