"""Selection, correction and statistics of the frames of an FPM measurement."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.errors import InputError
from models.common.tensors import to_tensor
from models.measurement import Measurement
from models.optics.microscope import FpmGeometry

FpmMeasurement = Measurement[FpmGeometry]
Region = tuple[slice, slice]
INNER_NA = 1.7
"""In units of the objective's NA: the bright field and the first LEDs beyond it."""
_MIN_STRUCTURE = 0.02
"""As a fraction of a frame's variance. Even the finest speckle has more."""
_BAND_ROWS = 64


def select_leds(measurement: FpmMeasurement, leds: NDArray[Any]) -> FpmMeasurement:
    """Return the measurement of `leds`, which are indices or a boolean mask (LEDs,)."""
    optional = {name: getattr(measurement, name) for name in ("dark_counts", "valid", "exposure")}
    per_frame = {name: v[leds] for name, v in optional.items() if np.ndim(v) in (1, 3)}
    geometry = replace(measurement.geometry, led_na=measurement.geometry.led_na[leds])
    return replace(measurement, frames=measurement.frames[:, leds], geometry=geometry, **per_frame)


def crop_measurement(measurement: FpmMeasurement, region: Region) -> FpmMeasurement:
    """Return the measurement of `region`, without a copy, and with the same geometry."""
    optional = {name: getattr(measurement, name) for name in ("dark_counts", "valid")}
    images = {name: v[..., *region] for name, v in optional.items() if np.ndim(v) > 1}
    return replace(measurement, frames=measurement.frames[..., *region], **images)


def get_valid_mask(measurement: FpmMeasurement, region: Region) -> NDArray[np.bool_]:
    """Return a read-only mask (LEDs, rows, columns) of the valid pixels in `region`."""
    is_valid = measurement.valid is None or measurement.valid[..., *region] != 0
    return np.broadcast_to(is_valid, measurement.frames[0, :, *region].shape)


def compute_intensities(
    measurement: FpmMeasurement, region: Region = (slice(None), slice(None))
) -> NDArray[np.float32]:
    """Return `region` as (LEDs, rows, columns), in counts above dark at the shortest exposure.

    An invalid pixel is replaced by the mean of its valid neighbours, or else of its frame.
    """
    intensities = measurement.frames[0, :, *region].astype(np.float32)
    intensities -= np.broadcast_to(measurement.dark_counts, measurement.frames.shape)[0, :, *region]
    if measurement.exposure is not None:
        intensities *= (measurement.exposure.min() / measurement.exposure)[:, None, None]
    intensities.clip(0, out=intensities)
    if measurement.valid is not None:
        for frame, is_valid in zip(intensities, get_valid_mask(measurement, region), strict=True):
            _fill_invalid_pixels(frame, is_valid)
    return intensities


def _fill_invalid_pixels(frame: NDArray[np.float32], is_valid: NDArray[np.bool_]) -> None:
    rows, columns = np.nonzero(~is_valid)
    if not len(rows):
        return
    frame[rows, columns] = 0
    neighbours = (
        (rows + np.array([[-1], [1], [0], [0]])).clip(0, frame.shape[0] - 1),
        (columns + np.array([[0], [0], [-1], [1]])).clip(0, frame.shape[1] - 1),
    )
    counts, mean = is_valid[neighbours].sum(0), frame.sum() / max(frame.size - len(rows), 1)
    frame[rows, columns] = np.where(counts, frame[neighbours].sum(0) / counts.clip(1), mean)


def compute_mean_intensities(measurement: FpmMeasurement) -> NDArray[np.float32]:
    """Return each frame's mean intensity (LEDs,), from a sample of its pixels."""
    rows, columns = (slice(0, size, max(1, size // 64)) for size in measurement.frames.shape[2:])
    return compute_intensities(measurement, (rows, columns)).mean(axis=(1, 2))


def compute_bright_amplitude(measurement: FpmMeasurement) -> float:
    """Return the square root of the brightest frame's mean intensity, which is in counts."""
    if not (intensity := compute_mean_intensities(measurement).max()):
        raise InputError("The frames hold no light: no valid pixel is above the dark level.")
    return math.sqrt(intensity)


def count_misplaced_frames(geometry: FpmGeometry, means: NDArray[np.float32]) -> int:
    """Count the frames whose mean intensity contradicts their LED's bright or dark field."""
    sines, levels = geometry.led_sines / geometry.na, means / means.max()
    return int(((sines < 0.9) & (levels < 0.3) | (sines > 1.1) & (levels > 0.6)).sum())


def compute_structure(images: Tensor) -> Tensor:
    """Return the covariance (...) of adjacent pixels of (..., rows, columns); 0 for white noise."""
    images = images - images.mean(dim=(-2, -1), keepdim=True)
    neighbours = images[..., 1:, :-1] + images[..., :-1, 1:]
    return neighbours.mul_(images[..., :-1, :-1]).mean(dim=(-2, -1)) / 2


def compute_noise_structure(shape: tuple[int, ...]) -> float:
    """Return a bound on the structure of white noise of `shape`, as a fraction of its variance."""
    return 2 / math.sqrt(math.prod(shape))


def find_informative_leds(measurement: FpmMeasurement, device: torch.device) -> NDArray[np.bool_]:
    """Return a mask (LEDs,) that is false for outer frames that hold only noise."""
    geometry, (_, led_count, rows, columns) = measurement.geometry, measurement.frames.shape
    structure, variance = torch.zeros(2, led_count, device=device)
    for band in np.array_split(range(rows), math.ceil(rows / _BAND_ROWS)):
        intensities = compute_intensities(measurement, (slice(band[0], band[-1] + 1), slice(None)))
        amplitudes = to_tensor(intensities, np.float32, device).sqrt_()
        structure += compute_structure(amplitudes)
        variance += amplitudes.var(dim=(1, 2))
    threshold = (_MIN_STRUCTURE - compute_noise_structure((rows, columns))) * variance
    return (geometry.led_sines < INNER_NA * geometry.na) | (structure > threshold).cpu().numpy()


def find_detailed_region(measurement: FpmMeasurement, size_px: int) -> Region:
    """Return the square of up to `size_px` in which the most axial frame has the most contrast."""
    led = measurement.geometry.led_sines.argmin()

    def list_spans(length: int) -> list[slice]:
        size = min(size_px, length)
        starts = np.linspace(0, length - size, 2 * math.ceil(length / size) - 1).astype(int)
        return [slice(start, start + size) for start in starts]

    def compute_contrast(region: Region) -> float:
        is_valid = get_valid_mask(measurement, region)[led]
        frame = np.where(is_valid, measurement.frames[0, led][region].astype(float), np.nan)
        return np.nansum(np.abs(np.diff(frame, 2)))

    rows, columns = map(list_spans, measurement.frames.shape[2:])
    return max(product(rows, columns), key=compute_contrast)
