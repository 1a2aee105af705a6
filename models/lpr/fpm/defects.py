"""Detection of stuck, dead and hot pixels, which do not follow the illumination."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d, median_filter
from scipy.special import j1

from models.lpr.fpm.frames import FpmMeasurement, get_valid_mask

_WINDOW_PX = 5
_MIN_RESPONSE = 0.05
"""A pixel's range over the frames, as a fraction of its neighbours' median range."""
_MIN_EXCESS = 10
"""Of a hot pixel's minimum over its neighbours', in standard deviations."""
_MIN_RELATIVE_EXCESS = 0.01
"""Likewise, as a fraction of the median range; dark-field speckle stays below it."""


def mask_defective_pixels(measurement: FpmMeasurement) -> tuple[FpmMeasurement, NDArray[np.bool_]]:
    """Return the measurement with defects marked invalid, and their mask (rows, columns).

    The mask leaves out pixels that were already invalid in every frame.
    """
    [frames], is_valid = measurement.frames, get_valid_mask(measurement, np.s_[:, :])
    darks = np.broadcast_to(measurement.dark_counts, frames.shape)
    lowest, floor, highest = np.full((3, *frames.shape[1:]), np.nan, np.float32)
    for frame, dark, mask in zip(frames, darks, is_valid, strict=True):
        values = np.where(mask, frame, np.float32(np.nan))
        np.fmin(lowest, values, out=lowest)
        np.fmax(highest, values, out=highest)
        np.fmin(floor, values - dark, out=floor)
    is_known = ~np.isnan(floor)
    if not is_known.any():
        return measurement, is_known
    response, floor = (np.where(is_known, v, np.nanmedian(v)) for v in (highest - lowest, floor))
    typical = np.median(response)
    is_stuck = response < _MIN_RESPONSE * median_filter(response, _WINDOW_PX, mode="mirror")
    # A cluster wider than the window is told from an opaque sample by its level.
    is_stuck |= (response == 0) & (floor - np.median(floor) > _MIN_RESPONSE * typical)
    is_defective = is_known & (is_stuck | _find_hot_pixels(measurement, floor, float(typical)))
    if is_defective.any():
        valid = True if measurement.valid is None else measurement.valid != 0
        measurement = replace(measurement, valid=valid & ~is_defective)
    return measurement, is_defective


def _find_hot_pixels(
    measurement: FpmMeasurement, floor: NDArray[np.float32], typical_range: float
) -> NDArray[np.bool_]:
    """Find peaks in `floor`, each pixel's minimum, that are sharper than the image of a point."""
    geometry = measurement.geometry
    excess = floor - median_filter(floor, _WINDOW_PX, mode="mirror")
    deviation = 1.48 * median_filter(np.abs(excess), _WINDOW_PX, mode="mirror")
    deviation = deviation.clip(1.25 * np.abs(excess).clip(max=np.quantile(abs(excess), 0.9)).mean())
    neighbours = np.minimum(*(correlate1d(excess, [0.5, 0, 0.5], a, mode="mirror") for a in (0, 1)))
    radius = math.pi * min(geometry.sampling_ratio, 1)
    airy = (2 * j1(radius) / radius) ** 2
    threshold = np.maximum(_MIN_EXCESS * deviation, _MIN_RELATIVE_EXCESS * typical_range)
    return (excess > threshold) & (neighbours - 2 * deviation < airy / 2 * excess)
