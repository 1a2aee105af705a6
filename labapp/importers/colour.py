"""Grey frames from colour cameras: one channel of RGB frames, or a corrected raw Bayer mosaic."""

from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
from scipy import ndimage

from labapp.importers.hints import BayerPattern, Channel
from labapp.importers.lazy_array import Array
from models.common.errors import InputError

CHANNELS: tuple[Channel, ...] = get_args(Channel)
_CHANNEL_EDGES_M = (585e-9, 495e-9)
_SITES = ((0, 0), (0, 1), (1, 0), (1, 1))
_MAX_SAMPLE_COUNT = 16_000_000
_MIN_GAIN = 0.03
"""Relative to the most sensitive site. Weaker sites add more noise than information."""
_MAX_MOSAIC_GAIN = 0.97
_CUBIC = np.array([-1, 0, 9, 16, 9, 0, -1]) / 16


def select_channel(frames: Array, wavelength_m: float | None) -> Channel | None:
    """Return the wavelength's channel unless it is dim, else the brightest; None for grey."""
    if all((frame == frame[..., :1]).all() for frame in frames):
        return None
    means = np.nanmean(frames[:, ::4, ::4], axis=(0, 1, 2), dtype=float)
    if wavelength_m:
        means[sum(wavelength_m < edge for edge in _CHANNEL_EDGES_M)] *= 2
    return CHANNELS[means.argmax()]


@dataclass(frozen=True)
class BayerMosaic:
    """The response of the four sites of a 2x2 cell, in reading order.

    Under one wavelength, all sites sample the same image, and differ only in their gain.
    """

    gains: Array
    """Relative to the reference site; zero for a site that is interpolated."""
    offsets: Array
    """Of each site, after dividing by its gain."""

    @classmethod
    def from_frames(
        cls, frames: Array, is_usable: Array, pattern: BayerPattern | None, channel: Channel | None
    ) -> Self | None:
        """Fit the gains. Without a `pattern`, return None unless the frames show a mosaic."""
        if pattern and channel:
            return cls(np.array([float(letter == channel[0]) for letter in pattern]), np.zeros(4))
        cells = _split_cells(frames).astype(np.float32)
        is_whole = _split_cells(is_usable).all(axis=0)
        brightness = ndimage.uniform_filter(cells.sum(axis=0), (1, 5, 5))[is_whole]
        if not (cells := cells[:, is_whole]).size:
            return None
        low, high = np.quantile(brightness, (0.25, 0.9))
        floors = cells[:, brightness <= low].mean(axis=1, dtype=float)
        signals = cells.mean(axis=1, dtype=float) - floors
        if (reference_signal := signals[reference := signals.argmax()]) <= 0:
            return None
        gains, bright = signals / reference_signal, cells[:, brightness >= high]
        is_consistent = (bright[reference] > bright[gains.argmin()]).mean() > 0.9
        if not pattern and not (is_consistent and gains.min() < _MAX_MOSAIC_GAIN):
            return None
        if channel:
            raise InputError("`channel` of raw Bayer frames needs their pattern; pass `bayer`.")
        gains[gains < _MIN_GAIN] = 0
        return cls(gains, floors[reference] - floors / np.where(gains, gains, 1))

    def correct_images(self, images: Array) -> Array:
        """Return (..., rows, columns) as the reference site would have recorded them."""
        gains, offsets = (self._tile(values, images) for values in (self.gains, self.offsets))
        is_measured = gains > 0
        images = (images / np.where(is_measured, gains, np.inf) + offsets) * is_measured
        if is_measured.all():
            return images
        estimate = _interpolate(images) / _interpolate(is_measured.astype(np.float32))
        return np.where(is_measured, images, estimate)

    def find_measured_pixels(self, images: Array) -> Array:
        """Return a mask (rows, columns) that is false where `images` are interpolated."""
        return self._tile(self.gains, images) > 0

    @staticmethod
    def _tile(values: Array, images: Array) -> Array:
        indices = np.ix_(*(np.arange(side) % 2 for side in images.shape[-2:]))
        return values.astype(np.float32).reshape(2, 2)[indices]


def _split_cells(frames: Array) -> Array:
    """Return the frames' centre as (sites, frames, cell rows, cell columns)."""
    side = int((_MAX_SAMPLE_COUNT / len(frames)) ** 0.5)
    top, left = (max(0, length - side) // 4 * 2 for length in frames.shape[1:])
    rows, columns = (min(length, side) // 2 * 2 for length in frames.shape[1:])
    region = frames[:, top : top + rows, left : left + columns]
    return np.stack([region[:, row::2, column::2] for row, column in _SITES])


def _interpolate(images: Array) -> Array:
    for axis in (-2, -1):
        images = ndimage.convolve1d(images, _CUBIC, axis, mode="mirror")
    return images
