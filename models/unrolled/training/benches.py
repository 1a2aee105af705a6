"""Training examples: frames of random objects on random, partly known benches."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from models.common.tensors import to_phasor
from models.optics.camera_map import CameraMap
from models.optics.forward_model import BenchModel
from models.optics.imperfections import add_imperfections
from models.optics.legendre import create_coordinates, draw_coefficients, evaluate_surface
from models.optics.objects import phase_to_grey
from models.optics.resampling import FrameSamples, count_required_pixels, resample_counts
from models.optics.sensor import Sensor, get_saturation_counts
from models.unrolled import grid
from models.unrolled.training.objects import ImageSampler, draw_phase

OBJECTS_PER_BENCH = 2
APERTURES_PX = 64, 96, 128, 128, 128, 128, 128, 128, 128, 192


class Examples(NamedTuple):
    """Objects on one bench."""

    samples: FrameSamples
    pupil: Tensor
    """What the solver is told of the bench, with `defocus_rad`."""
    defocus_rad: float
    truth: Tensor
    """Real pairs: zero outside the aperture, and with the aberrations that no frame reveals."""


@dataclass(frozen=True)
class ExampleSource:
    """An endless map-style dataset of `Examples` for a grid of `size`."""

    draw_image: ImageSampler
    size: int
    seed: tuple[int, ...]

    def __getitem__(self, index: int) -> Examples:
        rng = np.random.default_rng([*self.seed, self.size, index])
        object_px = int(rng.choice([side for side in APERTURES_PX if side >= self.size]))
        phases = [draw_phase(self.draw_image, object_px, rng) for _ in range(OBJECTS_PER_BENCH)]
        return simulate_examples(torch.from_numpy(np.stack(phases))[:, None], 2 * self.size, rng)


def simulate_examples(phase: Tensor, window: int, rng: Generator) -> Examples:
    """Return (window, window) samples of the frames of (objects, 1, n, n) phases."""
    object_px = phase.shape[-1]
    x = create_coordinates(object_px)
    octaves = rng.uniform(-1.2, 1.9) * (rng.random() < 0.45)
    defocus_rad, order_px = grid.PAPER_DEFOCUS_RAD * 2**octaves, round(rng.uniform(2.4, 6) * len(x))
    stride_px = order_px / (2 * object_px)
    frame_px = count_required_pixels(window, stride_px)
    if rng.random() < 0.22:  # a crop, such as SiSPRNet's input, or a small sensor
        frame_px = min(frame_px, round(stride_px * max(43, rng.uniform(0, 150))))
    is_calibrated = rng.random() < 0.3
    wavefront = is_calibrated * rng.uniform(0, 1.3) * _draw_wavefront(object_px, rng)
    pupil = _draw_illumination(x, is_calibrated, rng) * to_phasor(wavefront)
    model = _draw_actual_bench(BenchModel(order_px, (frame_px,) * 2, pupil), is_calibrated, rng)

    piston = torch.from_numpy(rng.uniform(0, math.tau, (len(phase), 1, 1, 1))).float()
    carrier = defocus_rad * (x[:, None] ** 2 + x**2) - wavefront
    intensity = model.predict_intensity(phase_to_grey(phase + piston + carrier))
    signal, saturation = _read_sensor(intensity, rng)
    camera = CameraMap(torch.full((2,), float(frame_px // 2)), torch.eye(2))
    samples = resample_counts(signal, saturation, camera, window, stride_px)
    slope_y, slope_x = (math.pi * object_px * shift / order_px for shift in model.shift_px)
    aberration = model.pupil.angle() - wavefront + slope_y * x[:, None] + slope_x * x
    is_illuminated = model.pupil.abs() > 0.15 * model.pupil.abs().max()
    truth = grid.to_pair(to_phasor(phase + aberration) * is_illuminated)
    return Examples(samples, pupil, defocus_rad, truth)


def _draw_wavefront(object_px: int, rng: Generator) -> Tensor:
    return evaluate_surface(draw_coefficients(int(rng.integers(2, 5)), rng), object_px)


def _draw_illumination(x: Tensor, is_calibrated: bool, rng: Generator) -> Tensor:
    """Return the known amplitude: a square or round aperture, soft or hard, and a measured beam."""
    amplitude = torch.ones(len(x), len(x))
    if rng.random() < (0.7 if is_calibrated else 0.1):
        is_round = rng.random() < 0.5
        radius = x[:, None].hypot(x) if is_round else x[:, None].abs().maximum(x.abs())
        amplitude = torch.sigmoid((rng.uniform(0.93, 1.02) - radius) / rng.uniform(0.002, 0.025))
    if is_calibrated:
        rows, columns = (rng.uniform(0, 0.6) * (x - rng.normal(0, 0.25)) ** 2 for _ in range(2))
        amplitude *= torch.exp(-rows[:, None] - columns)
    return amplitude


def _draw_actual_bench(known: BenchModel, is_calibrated: bool, rng: Generator) -> BenchModel:
    """A calibration leaves small errors and the zero order; many other benches are ideal."""
    if not is_calibrated:
        is_ideal = rng.random() < 0.5
        return known if is_ideal else add_imperfections(known, rng.uniform(0.3, 1.3), rng)
    model = add_imperfections(known, rng.uniform(0, 0.25), rng)
    zero_order = rng.uniform(0, 0.3) * np.exp(1j * rng.uniform(0, math.tau))
    return replace(model, response=model.response + zero_order)


def _read_sensor(intensity: Tensor, rng: Generator) -> tuple[Tensor, float]:
    """Return the counts above an inexact dark level, and where they saturate."""
    sensor = Sensor(rng.uniform(3, 12), rng.uniform(0.5, 1.6), rng.uniform(2, 6))
    stops = rng.uniform(-5, 2.5) if rng.random() < 0.3 else rng.normal(-0.8, 0.7)
    signal = intensity * (sensor.full_scale * 2**stops / intensity.amax((2, 3), keepdim=True))
    counts = sensor.read_counts(signal, torch.Generator().manual_seed(int(rng.integers(2**62))))
    dark_counts = sensor.dark_counts + rng.normal(0, 0.5 if rng.random() < 0.15 else 0.04)
    return counts - dark_counts, get_saturation_counts(sensor.full_scale) - dark_counts
