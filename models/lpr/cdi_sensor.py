"""The dark level, saturation level and defective pixels of a CDI frame, from the frame alone."""

import numpy as np
from scipy import ndimage

from models.measurement import Array

DARKEST_FRACTION, MAX_SAMPLE_COUNT = 0.15, 100_000
HOT_RATIO = 8
"""Of a hot pixel to the third brightest within two pixels. An oversampled peak stays under 3."""
DEAD_RATIO = 200
"""Of the light around a dead pixel or a beam stop to the noise floor."""
PLATEAU_WIDTH = 0.02
"""Of the peak: the spread of saturated pixels whose offsets or gains have been corrected."""
OUTLIER_DEVIATIONS, OUTLIER_FRACTION = 6, 0.15
"""A defect's residual exceeds both: in standard deviations, and as a fraction of the amplitude."""


def estimate_dark_counts(frame: Array, valid: Array) -> float:
    """Return the black level, or 0 if it is within the spread of the darkest region.

    That region holds the level, symmetric noise, and speckle. Speckle is exponentially
    distributed, so its mean follows from the third moment.
    """
    samples = _sample_darkest_region(frame, valid & ~_find_disconnected_pixels(frame, valid))
    speckle_mean = np.cbrt(max(np.mean((samples - samples.mean()) ** 3), 0) / 2)
    level = max(samples.mean() - speckle_mean, np.quantile(samples, 0.01))
    is_significant = abs(level) > samples.std() and level < frame.max(where=valid, initial=level)
    return float(level) if is_significant else 0.0


def estimate_saturation_counts(frame: Array, valid: Array, dark_counts: float) -> float | None:
    """Return the level of a plateau among the brightest pixels, if there is one."""
    peak = float(frame.max(where=valid, initial=dark_counts))
    width = PLATEAU_WIDTH * (peak - dark_counts)
    brightest = frame[valid & (frame > peak - 10 * width)]
    for plateau, min_count in (brightest == peak, 3), (brightest > peak - width, 7):
        if max(min_count, len(brightest) / 2) <= plateau.sum() < valid.sum() / 2:
            return float(brightest[plateau].min())
    return None


def find_suspect_pixels(intensity: Array, valid: Array) -> Array:
    """Return the pixels that are far brighter or darker than oversampled speckle is likely to be.

    `intensity` is dark-subtracted. `find_outliers` confirms them once an object is known.
    """
    intensity = np.where(valid, intensity, 0)
    samples = _sample_darkest_region(intensity, valid).clip(0)
    # Where photons are sparse, the floor is one count.
    floor = max(
        samples.mean() + 2 * samples.std(), intensity.min(where=intensity > 0, initial=np.inf)
    )
    hot = intensity > HOT_RATIO * np.maximum(ndimage.grey_opening(intensity, 2), floor)
    windows = np.sort(_gather_windows(intensity, hot, 2))
    hot[hot.nonzero()] = intensity[hot] > HOT_RATIO * windows[:, -4]
    surroundings = ndimage.grey_closing(intensity * ~hot, _get_window_px(intensity), mode="wrap")
    return hot | valid & (intensity < floor) & (surroundings > DEAD_RATIO * floor)


def find_outliers(error: Array, amplitude: Array, trusted: Array) -> Array:
    """Return the pixels whose amplitude `error` is far above that of the `trusted` ones nearby."""
    error = abs(error)
    deviation = np.sqrt(np.mean(np.square(error), where=trusted))
    outliers = (error > OUTLIER_DEVIATIONS * deviation) & (error > OUTLIER_FRACTION * amplitude)
    windows = np.ma.masked_invalid(_gather_windows(np.where(trusted, error, np.nan), outliers, 3))
    local_deviation = 1.48 * np.ma.filled(np.ma.median(windows, 1), 0)
    outliers[outliers.nonzero()] = error[outliers] > OUTLIER_DEVIATIONS * local_deviation
    return outliers


def _find_disconnected_pixels(frame: Array, valid: Array) -> Array:
    """Return the pixels that read zero or less, if a gap separates them from all other values."""
    levels = np.unique(frame[valid & (frame > 0)])
    has_gap = len(levels) > 4 and levels[0] > levels[4] - levels[0]
    return (frame <= 0) & has_gap


def _sample_darkest_region(frame: Array, valid: Array) -> Array:
    """Return the values of the valid pixels whose neighbourhoods are darkest, less outliers."""
    size = _get_window_px(frame)
    total, weight = (ndimage.uniform_filter(valid * a, size) for a in (frame, np.float32(1)))
    step = 1 + int(valid.sum()) // MAX_SAMPLE_COUNT
    means, values = (total[valid] / weight[valid])[::step], frame[valid][::step].astype(float)
    samples = values[means <= np.quantile(means, DARKEST_FRACTION)]
    low, high = np.quantile(samples, [0.05, 0.95], method="nearest")
    margin = 2 * (high - low)
    return samples[(samples >= low - margin) & (samples <= high + margin)]


def _get_window_px(frame: Array) -> int:
    return max(9, min(frame.shape) // 8) | 1


def _gather_windows(image: Array, mask: Array, radius_px: int) -> Array:
    """Return the periodic square neighbourhood of each true pixel of `mask`, one to a row."""
    offsets = np.indices((2 * radius_px + 1,) * 2).reshape(2, 1, -1) - radius_px
    rows, columns = np.array(mask.nonzero())[..., None] + offsets
    return image[rows % image.shape[0], columns % image.shape[1]]
