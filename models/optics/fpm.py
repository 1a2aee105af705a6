"""The forward model of Fourier ptychography: the image of a thin object under one LED."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from models.common.tensors import compute_intensity, to_phasor
from models.optics.microscope import FloatArray, Shape2D


def to_spectrum(field: Tensor) -> Tensor:
    """Return the centred spectrum of (..., rows, columns), scaled so its centre is the mean."""
    # Not norm="forward": on several threads, PyTorch 2.13 scales a 2048x2048 transform twice.
    return torch.fft.fftshift(torch.fft.fft2(field), (-2, -1)).div_(math.prod(field.shape[-2:]))


def to_field(spectrum: Tensor) -> Tensor:
    """Return the inverse of `to_spectrum`, (..., rows, columns)."""
    return torch.fft.ifft2(torch.fft.ifftshift(spectrum, (-2, -1)), norm="forward")


def resample_field(field: Tensor, shape: Shape2D) -> Tensor:
    """Resample the periodic `field` (..., rows, columns) to `shape`. All sides must be even."""
    rows, columns = ((new - old) // 2 for new, old in zip(shape, field.shape[-2:], strict=True))
    return to_field(F.pad(to_spectrum(field), (columns, columns, rows, rows)))


def compute_na_steps(shape: Shape2D, wavelength_m: float, pixel_m: float) -> FloatArray:
    """Return the NA between the samples of a frame's spectrum, along rows and columns: (2,)."""
    return wavelength_m / (pixel_m * np.array(shape))


def compute_subpixel_ramp(
    window_shape: Sequence[int], grid_shape: Shape2D, subpixel_count: int, device: torch.device
) -> Tensor:
    """Return the factor on a spectrum's window that centres the subpixels on their pixel."""
    shift_px = (1 / subpixel_count - 1) / 2
    axes = zip(window_shape, grid_shape, strict=True)
    rows, columns = (torch.arange(size, device=device) / period for size, period in axes)
    return to_phasor(math.tau * shift_px * (rows[:, None] + columns))


def compute_defocus_phase(sine_squared: Tensor, wavelength_m: float) -> Tensor:
    """Return the phase of oblique rays relative to the axial ray, in radians/metre of defocus."""
    cosine = (1 - sine_squared).clamp(min=0).sqrt()
    return -2 * math.pi / wavelength_m * sine_squared / (1 + cosine)


def compute_led_wavefront(
    rows_m: Tensor, columns_m: Tensor, wavelength_m: float, distance_m: float
) -> Tensor:
    """Return an LED's complex field (rows, columns) on two axes, less its tilt at their origin."""
    return to_phasor(math.pi / (wavelength_m * distance_m) * (rows_m[:, None] ** 2 + columns_m**2))


@dataclass(frozen=True)
class AberratedPupil:
    """A circular pupil. Aberrations are RMS radians; pairs are the cosine and sine terms."""

    na: float
    wavelength_m: float
    defocus_m: float = 0.0
    astigmatism_rad: tuple[float, float] = (0.0, 0.0)
    coma_rad: tuple[float, float] = (0.0, 0.0)
    spherical_rad: float = 0.0

    def compute_transmission(self, rows_na: Tensor, columns_na: Tensor) -> Tensor:
        """Return the complex transmission (rows, columns) on two axes, given as NA."""
        return self.sample_transmission(rows_na[:, None], columns_na)

    def sample_transmission(self, rows_na: Tensor, columns_na: Tensor) -> Tensor:
        """Return the complex transmission at points whose coordinates broadcast together."""
        y, x = rows_na / self.na, columns_na / self.na
        r2 = y**2 + x**2
        astigmatism = self.astigmatism_rad[0] * (x**2 - y**2) + self.astigmatism_rad[1] * 2 * x * y
        phase = (
            self.defocus_m * compute_defocus_phase(r2 * self.na**2, self.wavelength_m)
            + math.sqrt(6) * astigmatism
            + math.sqrt(8) * (3 * r2 - 2) * (self.coma_rad[0] * x + self.coma_rad[1] * y)
            + math.sqrt(5) * (6 * r2**2 - 6 * r2 + 1) * self.spherical_rad
        )
        return torch.polar((r2 <= 1).to(phase.dtype), phase)


class FpmImager:
    """Simulates frames of a periodic object. Unlike `FpmOperator`, it shifts the pupil exactly."""

    def __init__(
        self, field: Tensor, frame_shape: Shape2D, pixel_m: float, pupil: AberratedPupil
    ) -> None:
        """`field` (rows, columns) covers a frame of `pixel_m` pixels, on a finer grid."""
        self._spectrum = to_spectrum(field.to(torch.complex64))
        self._shape, self._pupil = frame_shape, pupil
        self._is_coarse = 2 * pupil.na * pixel_m > pupil.wavelength_m
        self._na_steps = compute_na_steps(frame_shape, pupil.wavelength_m, pixel_m)

    def render_frame(self, led_na: ArrayLike) -> Tensor:
        """Return the intensity (rows, columns) for one `led_na` (2,); a clear slide gives 1."""
        centre = np.asarray(led_na) / self._na_steps
        (rows, rows_na), (columns, columns_na) = (self._sample_axis(a, centre[a]) for a in (0, 1))
        pupil = self._pupil.compute_transmission(rows_na, columns_na)
        window = self._spectrum[rows][:, columns] * pupil
        if not self._is_coarse:
            return compute_intensity(torch.fft.ifft2(window, norm="forward"))
        window *= compute_subpixel_ramp(window.shape, self._shape, 2, window.device)
        intensity = compute_intensity(torch.fft.ifft2(window, norm="forward"))
        return F.avg_pool2d(intensity[None], 2)[0]

    def _sample_axis(self, axis: int, centre: float) -> tuple[Tensor, Tensor]:
        """Return the indices of the spectrum around `centre`, and their NA in the pupil."""
        size, period = self._shape[axis] * (1 + self._is_coarse), self._spectrum.shape[axis]
        samples = torch.arange(size, device=self._spectrum.device) + math.ceil(centre - size / 2)
        in_band = (samples >= -(period // 2)) & (samples <= (period - 1) // 2)
        sines = torch.where(in_band, (samples - float(centre)) * float(self._na_steps[axis]), 1.0)
        return (samples + period // 2) % period, sines
