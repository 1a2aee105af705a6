"""The auto-exposure rule of runs, alignment and calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Camera
from models.common.errors import LabError

INITIAL_EXPOSURE_S = 0.001
MIN_LEVEL, MAX_LEVEL = 0.05, 0.98
"""Between these fractions of the dynamic range, a peak is proportional to the exposure."""
SATURATED_STEP, MAX_STEP = 0.12, 30
"""Multipliers of the exposure: after a saturated frame, and the largest."""
MAX_ITERATIONS = 8


class ExposureError(LabError):
    """No exposure brings the signal into the camera's range."""


def measure_peak(counts: NDArray[Any], rank: int) -> float:
    """Return the `rank`-th highest of `counts`, so that `rank` - 1 outliers are ignored."""
    return float(np.partition(counts, -rank, axis=None)[-rank])


@dataclass(frozen=True)
class AutoExposure:
    """Scales the exposure so that a peak reaches `target_level` of the range above dark."""

    camera: Camera
    dark_counts: float
    target_level: float = 0.64
    max_exposure_s: float = 2.0

    def compute_level(self, peak_counts: float) -> float:
        """Return raw `peak_counts` as a fraction of the range from dark level to full scale."""
        return max(peak_counts - self.dark_counts, 1) / (self.camera.full_scale - self.dark_counts)

    def correct_exposure(self, exposure_s: float, level: float) -> float:
        """Return the next exposure in seconds, after `exposure_s` gave a peak of `level`."""
        step = SATURATED_STEP if level >= MAX_LEVEL else min(self.target_level / level, MAX_STEP)
        return min(max(exposure_s * step, self.camera.exposure_range_s[0]), self.max_exposure_s)

    def find_exposure(self, capture_peak: Callable[[float], float], exposure_s: float) -> float:
        """Search from `exposure_s`; `capture_peak` maps an exposure to its raw peak counts."""
        for _ in range(MAX_ITERATIONS):
            level = self.compute_level(capture_peak(exposure_s))
            if MIN_LEVEL <= level < MAX_LEVEL:
                return self.correct_exposure(exposure_s, level)
            if level >= MAX_LEVEL and exposure_s <= self.camera.exposure_range_s[0]:
                raise ExposureError(
                    "The camera saturates at its shortest exposure. Dim the laser or the LEDs."
                )
            if level < MIN_LEVEL and exposure_s >= self.max_exposure_s:
                raise ExposureError(
                    f"The camera sees next to no light in {exposure_s:g} s. Check the light "
                    "source, its power supply and shutter, the lens cap, and camera.axis_px."
                )
            exposure_s = self.correct_exposure(exposure_s, level)
        raise ExposureError(
            "The signal is not proportional to the exposure. Either the light source is unstable, "
            "or the camera delivers old frames."
        )
