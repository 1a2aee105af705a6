"""The position, width and power of the spot in a frame."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from drivers.camera import Frame
from models.optics.geometry import REFERENCE_FULL_SCALE

MIN_PEAK_FRACTION, MIN_PEAK_COUNTS = 0.005, 4
"""A spot must exceed both this fraction of the full scale and this count."""
_WIDTH_STEP_PX = 0.05


@dataclass(frozen=True)
class Spot:
    """Measurements of a frame's brightest feature. Pairs are (row, column)."""

    peak_counts: float
    """Above the dark level, next to the maximum of a 2x2 opening that removes hot pixels."""
    counts_per_ms: float
    centroid_px: tuple[float, float]
    """Of the signal above 1/e² of the peak; the frame's centre if there is no spot."""
    width_px: tuple[float, float]
    """Full width at half maximum of the two `profiles`."""
    profiles: tuple[NDArray[np.float32], NDArray[np.float32]]
    """The signal along the centroid's column and row."""
    is_detected: bool

    @classmethod
    def from_frame(
        cls, frame: Frame, dark_counts: float, full_scale: int = REFERENCE_FULL_SCALE
    ) -> Self:
        """Measure `frame`, whose dark level and full scale are in counts."""
        signal = frame.counts.astype(np.float32) - np.float32(dark_counts)
        opened = ndimage.grey_opening(signal, 2)
        y, x = np.unravel_index(opened.argmax(), opened.shape)
        # The opening also flattens a focal spot that is only two or three pixels wide.
        peak = float(signal[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max())
        core = signal * (opened > opened[y, x] / math.e**2)
        has_spot = opened[y, x] >= max(MIN_PEAK_FRACTION * full_scale, MIN_PEAK_COUNTS)
        row, column = ndimage.center_of_mass(core) if has_spot else np.array(signal.shape) // 2
        vertical, horizontal = np.s_[:, round(column)], np.s_[round(row)]
        return cls(
            peak,
            float(signal.sum()) / (frame.exposure_s * 1e3),
            (float(row), float(column)),
            (_compute_fwhm(core[vertical]), _compute_fwhm(core[horizontal])),
            (signal[vertical], signal[horizontal]),
            bool(has_spot),
        )


def _compute_fwhm(profile: NDArray[np.float32]) -> float:
    positions = np.arange(0, len(profile), _WIDTH_STEP_PX)
    above = positions[np.interp(positions, np.arange(len(profile)), profile) > profile.max() / 2]
    return float(np.ptp(above)) if len(above) else 0.0
