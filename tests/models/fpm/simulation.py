"""A small simulated microscope with imperfections, and errors against its ground truth."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from models.measurement import Measurement
from models.optics.fpm import AberratedPupil, FpmImager, compute_led_wavefront, resample_field
from models.optics.microscope import FpmGeometry, Microscope, compute_led_na

MICROSCOPE = Microscope()
POSITIONS_MM = np.array([(4 * y, 4 * x, 80) for y in range(-3, 4) for x in range(-3, 4)])
OPTICS = MICROSCOPE.wavelength_m, MICROSCOPE.na, MICROSCOPE.pixel_m
GEOMETRY = FpmGeometry(compute_led_na(POSITIONS_MM), *OPTICS, led_distance_m=0.08)
CLEAR_COUNTS, STRAY_LIGHT, MARGIN_PX, SPECIMEN_PX = 2000, 2e-4, 16, 192


class SimulatedStack(NamedTuple):
    measurement: Measurement
    field: np.ndarray
    pupil: AberratedPupil
    led_na: np.ndarray
    led_brightness: np.ndarray


def make_specimen(shape, upsampling, seed=0):
    """Return absorbing, refracting cells with grains that one frame does not resolve."""
    rng, period = np.random.default_rng([seed, 1]), SPECIMEN_PX * upsampling

    def make_blobs(size_px, threshold):
        noise = gaussian_filter(rng.normal(size=[4 * SPECIMEN_PX] * 2), 4 * size_px, mode="wrap")
        return 0.5 + 0.5 * np.tanh(4 * (noise / noise.std() - threshold))

    cells = make_blobs(1.5, 0.4)
    amplitude = 1 - 0.3 * cells - 0.35 * cells * make_blobs(0.5, 0.8)
    phase = 0.6 * cells + 0.4 * cells * make_blobs(0.7, 0.5)
    field = torch.from_numpy(amplitude * np.exp(1j * phase)).to(torch.complex64)
    rows, columns = (
        torch.arange(-n * upsampling // 2, n * upsampling // 2) % period for n in shape
    )
    return resample_field(field, (period, period))[rows][:, columns]


def render_frames(field, shape, pupil, led_na=GEOMETRY.led_na):
    """Return the noise-free frames (1, LEDs, *shape) of a periodic `field`."""
    imager = FpmImager(field, shape, GEOMETRY.pixel_m, pupil)
    return np.stack([imager.render_frame(led) for led in led_na])[None]


@cache
def simulate_microscope(shape, seed=0):
    """Image a specimen larger than the frames with near, uneven, displaced LEDs and shot noise."""
    rng, upsampling = np.random.default_rng(seed), GEOMETRY.upsampling
    na, wavelength_m, terms = GEOMETRY.na, GEOMETRY.wavelength_m, rng.normal(0, 0.12, 5).tolist()
    defocus_m = wavelength_m / na**2 * rng.choice([-1, 1]) * rng.uniform(0.3, 0.7)
    pupil = AberratedPupil(na, wavelength_m, defocus_m, terms[:2], terms[2:4], terms[4])
    led_na = compute_led_na(POSITIONS_MM + np.append(rng.normal(0, 0.1, 2), 0))
    brightness = (1 - (led_na**2).sum(1)) ** 2 * rng.lognormal(0, 0.08, len(led_na))
    padded_shape = [n + 2 * MARGIN_PX for n in shape]
    field = make_specimen(padded_shape, upsampling, seed)
    axes_m = ((torch.arange(n) - n / 2) * GEOMETRY.pixel_m / upsampling for n in field.shape)
    wavefront = compute_led_wavefront(*axes_m, GEOMETRY.wavelength_m, GEOMETRY.led_distance_m)
    frames = render_frames(field * wavefront, padded_shape, pupil, led_na) + STRAY_LIGHT
    inside, fine = (slice(MARGIN_PX * n, -MARGIN_PX * n) for n in (1, upsampling))
    signal = CLEAR_COUNTS * brightness[:, None, None] * frames[..., inside, inside]
    measurement = Measurement(np.random.default_rng(seed).poisson(signal), GEOMETRY)
    return SimulatedStack(measurement, field[fine, fine].numpy(), pupil, led_na, brightness)


def divide_by_truth(result, field):
    """Return the reconstruction over the true `field`, normalised to a mean of 1."""
    ratio = result.amplitude * np.exp(1j * result.phase) / field
    return ratio / ratio.mean()


def compute_rms_errors(result, field):
    """Return the RMS errors of the relative amplitude and of the phase in radians."""
    ratio = divide_by_truth(result, field)
    return np.array([np.abs(ratio).std(), np.angle(ratio).std()])
