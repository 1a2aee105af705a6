"""The weak-object transfer function, against the full forward model."""

import pytest
import torch

from models.optics.fpm import AberratedPupil, FpmImager, resample_field
from models.optics.weak_object import WeakObjectFilter, compute_contrast, compute_weak_transfer

SIZE_PX, WAVELENGTH_M = 48, 0.6e-6
PUPIL = AberratedPupil(0.1, WAVELENGTH_M, 30e-6, (0.2, -0.1), (0.1, 0.2))
ANGLES = torch.arange(8) * torch.pi / 4 + 0.3
LED_NA = 0.093 * torch.stack([ANGLES.sin(), ANGLES.cos()], 1)
HALVES = torch.cat([LED_NA.T > 0, LED_NA.T < 0]).float()


def create_log_object(scale, band_px):
    generator = torch.Generator().manual_seed(0)
    coarse = torch.randn(band_px, band_px, dtype=torch.complex64, generator=generator)
    return scale * resample_field(coarse - coarse.mean(), (2 * SIZE_PX, 2 * SIZE_PX))


def render_contrast(log_object, pixel_m, weights):
    imager = FpmImager(log_object.exp(), (SIZE_PX, SIZE_PX), pixel_m, PUPIL)
    frames = torch.stack([imager.render_frame(led) for led in LED_NA.numpy()])
    return compute_contrast(torch.tensordot(weights, frames, 1))


def test_weak_transfer_predicts_frames():
    log_object, pixel_m = create_log_object(0.003, 40), 1.4e-6
    axis_na = torch.fft.fftfreq(SIZE_PX, pixel_m / WAVELENGTH_M)
    transfer = compute_weak_transfer(torch.cartesian_prod(axis_na, axis_na), PUPIL, LED_NA, HALVES)
    spectra = torch.fft.fft2(torch.stack([log_object.real, log_object.imag])[:, None, ::2, ::2])
    predicted = torch.fft.ifft2((transfer.unflatten(2, (SIZE_PX, SIZE_PX)) * spectra).sum(0)).real
    expected = render_contrast(log_object, pixel_m, HALVES)
    assert (predicted - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("weights", [HALVES, None], ids=["halves", "single"])
@pytest.mark.parametrize("pixel_m", [1.4e-6, 2.9e-6], ids=["sampled", "aliased"])
def test_weak_object_filter_recovers_object(weights, pixel_m):
    log_object = create_log_object(0.02, 24)
    contrast = render_contrast(log_object, pixel_m, torch.eye(8) if weights is None else weights)
    inverse = WeakObjectFilter((SIZE_PX, SIZE_PX), pixel_m, PUPIL, LED_NA, weights)
    error = (inverse.invert_contrast(contrast) - log_object)[16:-16, 16:-16]
    assert error.real.var() < 0.1 * log_object.real.var()
    assert error.imag.var() < 0.1 * log_object.imag.var()
