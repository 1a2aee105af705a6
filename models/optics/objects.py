"""From images to objects, and from objects to the grey levels on the SLM."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from models.optics.geometry import FourierGeometry, ObjectKind, PhaseRange

GREY_PER_CYCLE = 255
GREY_LEVELS = torch.arange(256.0)
_BIN_COUNT = 128
_ANGLES = np.linspace(0, math.tau, _BIN_COUNT, endpoint=False)
_SMOOTHING = np.exp(30 * (np.cos(_ANGLES[:, None] - _ANGLES) - 1))


def grey_to_phase(grey: Tensor) -> Tensor:
    """Return the nominal phase of grey levels: -pi at 0, pi at 255."""
    return grey * (math.tau / GREY_PER_CYCLE) - math.pi


def phase_to_grey(phase: Tensor) -> Tensor:
    """Return the nearest uint8 grey levels to any phase in radians, wrapped."""
    grey = ((phase + math.pi) * (GREY_PER_CYCLE / math.tau)).round_()
    return grey.sub_(GREY_PER_CYCLE * (grey / GREY_PER_CYCLE).floor_()).to(torch.uint8)


def resize_images(images: Tensor, size_px: int) -> Tensor:
    """Resize (N, rows, columns) `images` bilinearly to squares, antialiased if they shrink."""
    shrinks = max(images.shape[1:]) > size_px
    return F.interpolate(images[None], (size_px, size_px), mode="bilinear", antialias=shrinks)[0]


def create_interpolation(source_px: int, target_px: int) -> Tensor:
    """Return linear resizing along one axis, as a (target_px, source_px) matrix."""
    return F.interpolate(torch.eye(source_px)[None], target_px, mode="linear")[0].T.contiguous()


def create_object_phase(images: Tensor, phase_range: PhaseRange, object_px: int) -> Tensor:
    """Return (N, object_px, object_px) phases in radians for `images` with values in 0..1."""
    low, high = phase_range.grey_low, phase_range.grey_high
    return resize_images(grey_to_phase(low + images * (high - low)), object_px)


def create_object_amplitude(phase: Tensor, kind: ObjectKind) -> Tensor | None:
    """Return the amplitude that goes with `phase`, or None if it is one."""
    return None if kind == "phase-only" else (phase + math.pi) / math.tau


def create_pixel_offsets(object_px: int) -> Tensor:
    """Return the distance in pixels of each row, or column, from the aperture's centre."""
    return torch.arange(object_px, dtype=torch.float32) - (object_px - 1) / 2


def create_kernel_phase(geometry: FourierGeometry) -> Tensor:
    """Return the defocus kernel's phase, (object_px, object_px) radians."""
    squared = create_pixel_offsets(geometry.object_px) ** 2
    return geometry.curvature_rad_px2 * (squared[:, None] + squared)


def centre_phase(phase: NDArray[np.float32], mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Shift `phase` so that its rarest value in `mask` is at the wrap."""
    levels = ((phase[mask] + math.pi) * (_BIN_COUNT / math.tau)).astype(np.intp) % _BIN_COUNT
    density = _SMOOTHING @ np.bincount(levels, minlength=_BIN_COUNT)
    cycles = (phase + math.pi) / math.tau - float(density.argmin() + 0.5) / _BIN_COUNT
    return np.asarray(math.tau * (cycles - np.floor(cycles) - 0.5), np.float32)
