"""What the solver changed in the stated geometry, and its report."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.lpr.fpm.alignment import Alignment
from models.optics.led_orientation import LedOrientation, apply_orientation, negate_orientation
from models.optics.microscope import FpmGeometry

SignSource = Literal["setting", "defocus", "sample", "table", "assumed"]
_MIN_REPORTED_CHANGE = 0.05  # in radians, or as a fraction; the calibration refines smaller ones


class GeometryCorrection(NamedTuple):
    """The steps from the stated geometry to that of the frames: order, orientation, alignment."""

    orientation: LedOrientation
    frame_order: str
    leds: NDArray[np.intp]
    """Each frame's row in the stated LED table."""
    alignment: Alignment = Alignment()
    sign_source: SignSource = "table"
    """What tells the corrected table from its negative."""

    def apply_to(self, geometry: FpmGeometry) -> FpmGeometry:
        """Return the corrected `geometry`."""
        led_na = apply_orientation(geometry.led_na[self.leds], self.orientation)
        led_na, na = self.alignment.transform_leds(led_na), self.alignment.na_scale * geometry.na
        distance_m = geometry.led_distance_m if self.alignment == Alignment() else None
        return replace(
            geometry, led_na=led_na, na=na, led_distance_m=distance_m, led_orientation=None
        )

    def get_settings(self) -> dict[str, Any]:
        """Return the entries of a result's settings."""
        return {
            "led_orientation": self.orientation,
            "opposite_led_orientation": negate_orientation(self.orientation),
            "led_sign_source": self.sign_source,
            "frame_order": self.frame_order,
            "led_rotation_deg": math.degrees(self.alignment.rotation_rad),
            "led_scale": self.alignment.led_scale,
            "na_scale": self.alignment.na_scale,
        }

    def list_notes(self) -> list[str]:
        """Return a sentence for the user on each change."""
        notes, (rotation_rad, led_scale, na_scale) = [], self.alignment
        if self.frame_order != "given":
            notes.append(f"The frames are in {self.frame_order} order, not in the LED table's.")
        if self.orientation != "identity" and self.sign_source != "setting":
            notes.append(f"The LED table fits with `led_orientation={self.orientation}`.")
        if self.sign_source in ("sample", "assumed"):
            opposite = negate_orientation(self.orientation)
            notes.append(f"If the phase is inverted, use `led_orientation={opposite}`.")
        if abs(rotation_rad) > _MIN_REPORTED_CHANGE:
            notes.append(f"The LED array is rotated by {math.degrees(rotation_rad):.0f} degrees.")
        if abs(led_scale - 1) > _MIN_REPORTED_CHANGE or abs(na_scale - 1) > _MIN_REPORTED_CHANGE:
            notes.append(
                f"The LEDs' sines are {led_scale:.2f} times as stated, and the NA {na_scale:.2f} "
                "times. Check the LEDs' distance and `na`; if both factors are alike, check "
                "`pixel_um` and `wavelength_nm`, which set the result's scale."
            )
        return notes
