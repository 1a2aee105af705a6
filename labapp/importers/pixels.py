"""What the values of frames (frames, rows, columns) reveal about their sensor and their content."""

import numpy as np
from scipy import ndimage

from labapp.importers.lazy_array import Array
from models.optics.sensor import SATURATION_MARGIN_COUNTS

_FULL_SCALES = {2**bits - 1 for bits in (*range(8, 17), 18, 20, 24)}
_WORD_RANGE = 2**16
_INT32_MAX = 2**31 - 1
_SQUARE = np.ones((3, 3), bool)
_MAX_SCATTERED_FRACTION = 0.005
"""More scattered negative pixels than this are noise about a subtracted dark level."""
_MAX_EXPOSURE_DIFFERENCE = 0.04
"""Exposures of one object differ by less than this, relative to their amplitudes."""


def find_marked_pixels(frames: Array) -> Array | None:
    """Return a mask of the shape of `frames`, true where the value is a code and no measurement."""
    marked = None
    if frames.dtype.kind == "f" and not np.isfinite([frames.min(), frames.max()]).all():
        marked = ~np.isfinite(frames)
        frames = np.where(marked, 0, frames)
    masks = [marked, _find_negative_markers(frames), _find_all_ones_markers(frames)]
    found = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(found) if found else None


def find_full_scale(frames: Array) -> float | None:
    """Return the peak if it is the highest count of some bit depth, right- or left-aligned."""
    if not (peak := float(frames.max())).is_integer():
        return None
    if peak in _FULL_SCALES:
        return peak
    if not 0 < _WORD_RANGE - peak <= 256 * (1 + SATURATION_MARGIN_COUNTS):
        return None
    bits = int(np.bitwise_or.reduce([np.bitwise_or.reduce(f.astype(int), None) for f in frames]))
    step = bits & -bits
    return (
        peak if step > 1 and _WORD_RANGE - peak <= step * (1 + SATURATION_MARGIN_COUNTS) else None
    )


def is_diffraction_pattern(frame: Array) -> bool:
    """Return whether the brightest twentieth of `frame` holds most of the signal."""
    values = np.sort(np.nan_to_num(frame.astype(float), posinf=0, neginf=0), axis=None)
    signal = (values - values[len(values) // 4]).clip(0)
    return bool(signal[-(len(signal) // 20) :].sum() > 0.5 * signal.sum())


def correct_half_pixel(centre_px: Array, frame: Array, is_usable: Array) -> Array:
    """Return `centre_px` + 0.5 if it is a pixel's corner and `frame` is symmetric only there.

    Many writers of CXI store an array index where the format defines a distance from the corner.
    """

    def compute_asymmetry(centre: Array) -> float:
        axes = zip(2 * centre, frame.shape, strict=True)
        mirror = np.ix_(*((int(double) - np.arange(side)) % side for double, side in axes))
        return float(np.square(amplitude - amplitude[mirror])[is_usable & is_usable[mirror]].sum())

    if (centre_px % 1 != 0.5).any():
        return centre_px
    amplitude = np.sqrt(frame.clip(0), dtype=np.float32)
    is_index = compute_asymmetry(centre_px + 0.5) < 0.8 * compute_asymmetry(centre_px)
    return centre_px + 0.5 * is_index


def has_different_objects(frames: Array, is_usable: Array) -> bool:
    """Return whether diffraction patterns differ by more than their scale, offset and noise.

    Speckles span several pixels and noise does not, so only speckles correlate with neighbours.
    """
    indices = np.unique(np.linspace(1, len(frames) - 1, 8).astype(int))
    pairs = ((frames[[0, index]], is_usable[0] & is_usable[index]) for index in indices)
    return any(_compute_difference(*pair) > _MAX_EXPOSURE_DIFFERENCE for pair in pairs)


def _compute_difference(pair: Array, is_usable: Array) -> float:
    """Return the significant difference of two patterns' amplitudes, relative to their norm."""
    if not is_usable.any():
        return 0
    pair = np.where(is_usable, pair, np.median(pair, axis=(1, 2), keepdims=True))
    brightness = ndimage.uniform_filter(pair.sum(axis=0), 5)
    low, high = np.quantile(brightness, (0.25, 0.9))
    background = pair[:, brightness <= low]
    is_bright = is_usable & (brightness > max(high, low + 2 * background.sum(axis=0).std()))
    weights = is_bright / np.sqrt(np.where(is_bright, brightness - low, 1))
    signals = (pair - background.mean(axis=1)[:, None, None]) * weights
    if (totals := (signals * weights).sum(axis=(1, 2))).min() <= 0:
        return 0
    first, other = signals / totals[:, None, None]  # linear, so that noise adds no bias
    basis = np.stack([(first + other)[is_bright], weights[is_bright]], axis=1)
    difference = first - other
    limit = np.quantile(np.abs(difference[is_bright]), 0.99)  # a cosmic ray is no other object
    difference = difference.clip(-limit, limit)
    difference[is_bright] -= basis @ np.linalg.lstsq(basis, difference[is_bright])[0]
    difference /= np.linalg.norm(first + other)
    products = difference[:-1, :-1] * (difference[1:, :-1] + difference[:-1, 1:]) / 2
    return float(np.sqrt(max(products.sum() - 3 * np.linalg.norm(products), 0)))


def _find_negative_markers(frames: Array) -> Array | None:
    """Signed detectors write -1 in gaps, -2 at bad pixels, or their type's minimum."""
    if (minimum := float(frames.min())) in (-(2**15), -(2**31)):
        return frames == minimum
    if minimum not in (-1, -2):
        return None
    marked = frames < 0
    if not np.isin(frames[marked], (-1, -2)).all():
        return None
    lines = (ndimage.binary_opening(marked[0], np.ones(shape)) for shape in ((1, 8), (8, 1)))
    scattered = marked[0] & ~np.logical_or(*lines)
    return marked if scattered.mean() <= _MAX_SCATTERED_FRACTION else None


def _find_all_ones_markers(frames: Array) -> Array | None:
    """In 8 and 16 bits saturation has the same value, but is surrounded by bright pixels."""
    peak = float(frames.max())
    if any(0 <= top - peak <= 3 for top in (2**31, 2**32)) or peak == 2**64:
        return frames >= _INT32_MAX - 1
    if peak != _WORD_RANGE - 1 and not (peak == 255 and frames.dtype.itemsize == 1):
        return None
    is_peak = frames == peak
    if frames.max(where=~is_peak, initial=0) < peak / 4:  # a sensor of fewer bits
        return is_peak
    darkest = frames.min(axis=0)
    labels, count = ndimage.label(darkest == peak, _SQUARE)
    if not count:
        return None
    borders = ndimage.grey_dilation(labels, footprint=_SQUARE) * (labels == 0)
    is_marker = ndimage.median(darkest.astype(float), borders, np.arange(count + 1)) < peak / 16
    return np.broadcast_to(is_marker[labels] & (labels > 0), frames.shape)
