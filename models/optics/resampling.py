"""Frames on the coarsest grid that samples them: two samples per cycle across the aperture.

On that grid the wavelength, the focal length and the pixel pitches no longer matter.
"""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from models.optics.camera_map import CameraMap, sample_images

BANDWIDTH, HALF_WIDTH, MIN_HALF_WIDTH_PX = 1.55, 2.4, 6
"""Of the low-pass filter, in samples. It is flat over the band of an intensity."""
EDGE_MARGIN = 1.2
"""Samples this close to a frame's edge lack part of the filter."""
CORNER_PX, MIN_NOISE_COUNTS = 24, 0.4


class FrameSamples(NamedTuple):
    """Images are (objects, 1, size, size), centred on the optical axis."""

    intensity: Tensor
    """Counts per camera pixel above the dark level; zero outside the frame."""
    is_lower_bound: Tensor
    """True near saturated pixels, and outside the frame."""
    noise: Tensor
    """The standard deviation of a dark sample, (objects, 1, 1, 1)."""

    def crop(self, size: int) -> Self:
        """Return the central (size, size) samples."""
        start = self.intensity.shape[-1] // 2 - size // 2
        window = ..., slice(start, start + size), slice(start, start + size)
        return type(self)(self.intensity[window], self.is_lower_bound[window], self.noise)


def count_required_pixels(size: int, stride_px: float) -> int:
    """Return the side of the ideal window of camera pixels that `size` samples depend on."""
    return 2 * math.ceil(size / 2 * stride_px + _get_half_width_px(stride_px))


def resample_counts(
    signal: Tensor, saturation: float, camera: CameraMap, size: int, stride_px: float
) -> FrameSamples:
    """Filter (objects, 1, rows, columns) counts above the dark level, and sample them.

    The samples are `stride_px` ideal pixels apart; a negative stride rotates them by pi.
    """
    coordinates, stride_px = camera.get_sample_coordinates(size, stride_px), abs(stride_px)
    shape, device = signal.shape[2:], signal.device
    if is_separable := not (camera.matrix[0, 1] or camera.matrix[1, 0]):
        axes = [coordinates[:, 0, 0], coordinates[0, :, 1]]
    else:  # twice as many samples as needed can be interpolated accurately
        spacing_px = max(1.0, stride_px / 2)
        axes = [torch.arange(0, length, spacing_px) for length in shape]
    filter_y, filter_x = (
        _create_filter(tuple(centres.tolist()), length, stride_px, device)
        for centres, length in zip(axes, shape, strict=True)
    )
    rows = signal.amax((0, 1, 3)) >= saturation  # they are few, so this saves time
    clipped = (signal[:, :, rows] >= saturation).float()
    spread = filter_y[:, rows].abs() @ (clipped @ filter_x.abs().T)
    images = torch.stack([(filter_y @ signal[:, 0] @ filter_x.T)[:, None], spread])
    intensity, spread = images if is_separable else sample_images(images, coordinates / spacing_px)
    margin_px = EDGE_MARGIN * stride_px - 0.5
    limits = coordinates.new_tensor(shape) - 1 - margin_px
    is_outside = ((coordinates < margin_px) | (coordinates > limits)).any(-1)
    noise = _estimate_pixel_noise(signal) * min(1, 1.4 / stride_px)
    return FrameSamples(intensity.masked_fill(is_outside, 0), is_outside | (spread > 0.05), noise)


def _get_half_width_px(stride_px: float) -> float:
    return max(HALF_WIDTH * stride_px, MIN_HALF_WIDTH_PX)


@lru_cache(8)
def _create_filter(
    centres_px: tuple[float, ...], length: int, stride_px: float, device: torch.device
) -> Tensor:
    """Return a Hann-windowed sinc at each of `centres_px`, as a (centres, length) matrix."""
    distance_px = torch.tensor(centres_px)[:, None] - torch.arange(length)
    cutoff, phase = min(BANDWIDTH / stride_px, 1), distance_px / _get_half_width_px(stride_px)
    window = torch.cos(math.pi / 2 * phase).square_() * (phase.abs() < 1)
    return (cutoff * torch.sinc(cutoff * distance_px) * window).to(device)


def _estimate_pixel_noise(signal: Tensor) -> Tensor:
    """Use second differences, which remove the signal, in the quietest corner."""
    ends = slice(CORNER_PX), slice(-CORNER_PX, None)
    corners = torch.cat([signal[..., y, x] for y in ends for x in ends], dim=1)
    variance = corners.diff(2, -1).diff(2, -2).square().mean((2, 3), keepdim=True) / 36
    return variance.amin(1, keepdim=True).sqrt().clamp(min=MIN_NOISE_COUNTS)
