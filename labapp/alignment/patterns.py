"""Test patterns of the SLM and the LED array."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from models.optics.geometry import FourierGeometry
from models.optics.microscope import compute_spacing
from models.optics.objects import create_kernel_phase, create_pixel_offsets

PERIOD_PX = 16
MIN_PERIOD_FRACTION = 1 / 3
"""A frame of this fraction of the Fourier-plane period holds every pattern's image at full size."""
_CROSS, _LETTER = "..#.. ..#.. ##### ..#.. ..#..", "##### #.... ####. #.... #...."


def _create_grating(size_px: int) -> Tensor:
    return math.tau / PERIOD_PX * create_pixel_offsets(size_px).expand(size_px, -1)


def _create_checkerboard(size_px: int, square_px: int) -> Tensor:
    squares = create_pixel_offsets(size_px) // square_px
    return math.pi * ((squares[:, None] + squares) % 2)


def _create_glyph(size_px: int, bitmap: str, scale: float) -> Tensor:
    """A lens images the aperture on `scale` / 4 periods; "." cells diffract out of that."""
    is_blank = torch.tensor([[cell == "." for cell in row] for row in bitmap.split()]).float()
    is_blank = interpolate(is_blank[None, None], size_px, mode="nearest-exact")[0, 0]
    squared = create_pixel_offsets(size_px) ** 2
    lens = scale * math.pi / (4 * size_px) * (squared[:, None] + squared)
    return lens + is_blank * _create_checkerboard(size_px, 1)


PHASE_PATTERNS: dict[str, Callable[[FourierGeometry, float], Tensor]] = {
    "flat": lambda geometry, _: torch.zeros(geometry.object_px, geometry.object_px),
    "grating": lambda geometry, scale: _create_grating(geometry.object_px) * scale,
    "lens": lambda geometry, _: create_kernel_phase(geometry),
    "cross": lambda geometry, scale: _create_glyph(geometry.object_px, _CROSS, scale),
    "checkerboard": lambda geometry, scale: _create_checkerboard(
        geometry.object_px, round(PERIOD_PX / 2 / scale)
    ),
    "letter": lambda geometry, scale: _create_glyph(geometry.object_px, _LETTER, scale),
}
"""Each takes the scale of its image on the camera, and returns (object_px, object_px) radians."""
LED_PATTERNS = ("led", "ring", "half")


def create_phase_pattern(pattern: str, geometry: FourierGeometry, frame_px: int) -> Tensor:
    """Return one of `PHASE_PATTERNS`, with its image shrunk if need be to fit in `frame_px`."""
    scale = min(frame_px / (MIN_PERIOD_FRACTION * geometry.order_px), 1)
    return PHASE_PATTERNS[pattern](geometry, scale)


def select_leds(pattern: str, number: int, positions_mm: NDArray[np.float64]) -> tuple[int, ...]:
    """Return the active LEDs of one of `LED_PATTERNS`, for an array of (LEDs, 3) `positions_mm`.

    `number` counts LEDs and rings from the axis outwards; halves are top, right, bottom, left.
    """
    coordinates = positions_mm[:, :2] / compute_spacing(positions_mm[:, :2])
    radii = np.hypot(*coordinates.T)
    if pattern == "led":
        return (int(radii.argsort(kind="stable")[number % len(radii)]),)
    if pattern == "ring":
        rings = np.unique(radii.round(), return_inverse=True)[1]
        is_active = rings == number % (rings.max() + 1)
    else:
        is_active = coordinates @ ((-1, 0), (0, 1), (1, 0), (0, -1))[number % 4] > 0.25
    return tuple(np.flatnonzero(is_active).tolist())
