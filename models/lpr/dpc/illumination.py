"""The LEDs of the four DPC frames. Imports neither PyTorch nor SciPy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.common.errors import InputError
from models.optics.microscope import FloatArray, Microscope, compute_led_na, compute_spacing

HALF_NAMES = "top", "bottom", "left", "right"
_LED_TOLERANCE_MM, _FIELD_RADIUS_PX = 0.3, 128
"""An LED must stay in bright field with this error of position, this far from a tile's centre."""


class HalfIllumination(NamedTuple):
    """The bright-field LEDs on each side of the axis, in the order of `HALF_NAMES`."""

    leds: NDArray[np.intp]
    """Indices into the LED array."""
    led_na: FloatArray
    masks: NDArray[np.bool_]
    """(4, LEDs): which of `leds` are on in each frame."""
    distance_m: float

    def get_frame_leds(self, index: int) -> tuple[int, ...]:
        """Return the array's indices of the LEDs of frame `index`."""
        return tuple(self.leds[self.masks[index]].tolist())


def plan_half_illumination(microscope: Microscope, positions_mm: FloatArray) -> HalfIllumination:
    """Select the LEDs of an array that reports `positions_mm` (LEDs, 3), from the axis outwards."""
    all_na, distance_mm = compute_led_na(positions_mm), float(np.median(positions_mm[:, 2]))
    sines = np.linalg.norm(all_na, axis=1)
    margin_na = (_LED_TOLERANCE_MM + _FIELD_RADIUS_PX * microscope.pixel_m * 1e3) / distance_mm
    leds = sines.argsort(kind="stable")[: np.count_nonzero(sines < microscope.na - margin_na)]
    rows, columns = all_na[leds].T / (compute_spacing(all_na) / 4)
    masks = np.array([rows < -1, rows > 1, columns < -1, columns > 1])
    if not masks.any(axis=1).all():
        raise InputError(
            f"DPC needs bright-field LEDs on every side of the axis, but {len(leds)} lie within NA "
            f"{microscope.na:g}. Move the array away from the sample, or check microscope.na."
        )
    leds, masks = leds[masks.any(axis=0)], masks[:, masks.any(axis=0)]
    distance_m = float(np.median(positions_mm[leds, 2])) * 1e-3
    return HalfIllumination(leds, all_na[leds], masks, distance_m)
