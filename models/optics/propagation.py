"""Translation of a complex field, laterally and along the axis."""

import math

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from models.common.tensors import to_phasor
from models.optics.fpm import compute_defocus_phase
from models.optics.microscope import FloatArray

_MIN_MARGIN_PX = 8


def shift_field(field: Tensor, offset_px: FloatArray) -> Tensor:
    """Move the periodic complex `field` (rows, columns) by a fractional `offset_px` (2,)."""
    rows, columns = (
        to_phasor(-math.tau * float(offset) * torch.fft.fftfreq(size, device=field.device))
        for offset, size in zip(offset_px, field.shape, strict=True)
    )
    return torch.fft.ifft2(torch.fft.fft2(field) * rows[:, None] * columns)


def pad_field(field: Tensor, margin_px: float) -> tuple[Tensor, tuple[slice, slice]]:
    """Return `field` mirrored by at least `margin_px` where it is that large, and the crop back."""
    pads, crop = list[int](), list[slice]()
    for size in field.shape:
        before = min(math.ceil(margin_px) + _MIN_MARGIN_PX, size - 1)
        after = min(next_fast_len(size + 2 * before) - size - before, size - 1)
        pads, crop = [before, after, *pads], [*crop, slice(before, before + size)]
    return F.pad(field[None], pads, "reflect")[0], (crop[0], crop[1])


def propagate_field(
    field: Tensor, distance_m: float, wavelength_m: float, pixel_m: float
) -> Tensor:
    """Return `field` (rows, columns) with the defocus `distance_m` removed, by angular spectrum.

    The sign is that of `AberratedPupil.defocus_m`, and distances are in air.
    """
    max_sine = min(wavelength_m / (2 * pixel_m), 0.7)
    padded, crop = pad_field(field, abs(distance_m) * math.tan(math.asin(max_sine)) / pixel_m)
    rows, columns = (
        torch.fft.fftfreq(size, pixel_m / wavelength_m, device=field.device)
        for size in padded.shape
    )
    phase = compute_defocus_phase(rows[:, None] ** 2 + columns**2, wavelength_m)
    return torch.fft.ifft2(torch.fft.fft2(padded).mul_(to_phasor(phase.mul_(-distance_m))))[crop]
