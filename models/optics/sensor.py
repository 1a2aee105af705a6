"""From intensity to counts."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from models.optics.geometry import REFERENCE_FULL_SCALE

REFERENCE_COUNTS = 2e6
"""Counts in a whole frame under the reference protocol."""
SATURATION_MARGIN_COUNTS = 2
"""Some cameras clip just below their full scale."""


@dataclass(frozen=True)
class Sensor:
    """The defaults are those of the reference protocol."""

    electrons_per_count: float = 8.0
    read_noise_counts: float = 1.0
    dark_counts: float = 2.0
    full_scale: int = REFERENCE_FULL_SCALE

    def read_counts(self, signal: Tensor, generator: torch.Generator) -> Tensor:
        """Return rounded, clipped counts for a mean `signal` in counts, of any shape.

        Shot and read noise are one Gaussian of their summed variance: where too few electrons
        arrive for shot noise to be Gaussian, read noise dominates.
        """
        deviation = (signal / self.electrons_per_count).add_(self.read_noise_counts**2).sqrt_()
        noise = torch.randn(signal.shape, generator=generator, device=signal.device)
        counts = noise.mul_(deviation).add_(signal).add_(self.dark_counts)
        return counts.round_().clamp_(0, self.full_scale)


def get_saturation_counts(full_scale: float) -> float:
    """Return the level at or above which a pixel is saturated. Small scales get a 1 % margin."""
    return full_scale - min(SATURATION_MARGIN_COUNTS, full_scale / 100)


def get_noise_floor_counts(full_scale: float | None) -> float:
    """Return the scale of a dark pixel's noise: quantisation up to 12 bits, read noise above."""
    return max(1.0, (full_scale or 0) / REFERENCE_FULL_SCALE)


def replace_hot_pixels(
    counts: NDArray[np.float32], hot_pixels: ArrayLike, origin_px: ArrayLike
) -> NDArray[np.float32]:
    """Replace (N, 2) `hot_pixels` by their neighbours' mean, in place.

    `counts` is (..., rows, columns), with its first pixel at `origin_px`.
    """
    if len(pixels := np.reshape(hot_pixels, (-1, 2)) - np.asarray(origin_px)):
        y, x = pixels[((pixels > 0) & (pixels < np.array(counts.shape[-2:]) - 1)).all(1)].T
        steps = (0, 1), (1, 0), (0, -1), (-1, 0)
        counts[..., y, x] = sum(counts[..., y + dy, x + dx] for dy, dx in steps) / len(steps)
    return counts
