"""A simulated bench with random imperfections that its profile does not state.

Crosstalk, flicker, settling, drift and `OpticalDefects` lie outside calibration's model.
A seed identifies a bench, so the order of the random draws must not change.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from drivers.camera import CameraSettings, Roi
from drivers.simulated.defects import OpticalDefects
from drivers.simulated.panel import LiquidCrystalPanel
from drivers.simulated.scene import REFERENCE_EXPOSURE_S, FourierScene
from drivers.slm import SlmSettings
from models.common.tensors import to_phasor
from models.optics import legendre
from models.optics.camera_map import CameraMap, create_pixel_grid, sample_images
from models.optics.forward_model import BenchModel
from models.optics.geometry import Optics
from models.optics.objects import GREY_LEVELS, create_pixel_offsets
from models.optics.parameters import BenchParameters
from models.optics.pupil import create_pupil
from models.optics.sensor import REFERENCE_COUNTS

FLICKER_HZ = 300.0
DRIFT_PERIODS_S = np.array([47.0, 610.0])
PIXELS_PER_HOT_PIXEL = 5760
MAX_APERTURE_OFFSET_PX = 24
SAMPLES_PER_ELEMENT_RANGE = 4, 6
"""Of the grid that the field is computed on, before its interpolation to the camera's pixels."""


@dataclass(frozen=True)
class BenchImperfections:
    parameters: BenchParameters
    stop_centre_px: tuple[int, int]
    crosstalk: float
    """The fraction of a pixel's phase that leaks to each neighbour."""
    flicker_rad: float
    relaxation_s: float
    drift: float
    hot_pixels: Tensor
    """(N, 3): row, column, and signal as a fraction of the reference counts."""
    defects: OpticalDefects

    @classmethod
    def from_seed(cls, seed: int, slm: SlmSettings, camera: CameraSettings) -> Self:
        """Draw offsets from the centres of SLM and sensor: correcting a profile moves neither."""
        rng, object_px = np.random.default_rng(seed), slm.object_px
        defects = OpticalDefects.from_seed(seed, slm)
        aberration = legendre.draw_coefficients(2, rng)
        aberration = F.pad(aberration, (0, legendre.count_terms(4) - len(aberration)))
        aberration += 0.5 * legendre.draw_coefficients(4, rng)
        heights = legendre.evaluate_surface(aberration, object_px)
        aberration *= 2 * math.pi * rng.uniform(0.3, 1) / (heights.max() - heights.min())
        zero_order = rng.uniform(0.05, 0.25) * np.exp(1j * rng.uniform(0, 2 * math.pi))
        zero_order += defects.zero_order
        axis_limit_px = min(40, min(camera.shape_px) / 30)
        axis_px = np.array(camera.shape_px) // 2 + rng.uniform(-axis_limit_px, axis_limit_px, 2)
        parameters = BenchParameters(
            axis_px=axis_px.tolist(),
            camera_matrix=_draw_similarity_matrix(rng).tolist(),
            phase_table_rad=defects.bend_response(_draw_phase_table(rng).numpy()).tolist(),
            zero_order=(zero_order.real, zero_order.imag),
            log_beam=_draw_gaussian_beam(rng, object_px).tolist(),
            wavefront_rad=aberration.tolist(),
            aperture=defects.aperture,
        )
        limit_px = min(MAX_APERTURE_OFFSET_PX, (min(slm.shape_px) - object_px) // 2)
        offset_px = rng.integers(-limit_px, limit_px + 1, 2)
        row, column = (np.array(slm.shape_px) // 2 + offset_px).tolist()
        count = math.prod(camera.shape_px) // PIXELS_PER_HOT_PIXEL
        hot_pixels = np.column_stack(
            [rng.integers(camera.shape_px, size=(count, 2)), 10 ** rng.uniform(-5, -3, count)]
        )
        return cls(
            parameters,
            (row, column),
            crosstalk=rng.uniform(0.02, 0.08),
            flicker_rad=rng.uniform(0.03, 0.12),
            relaxation_s=rng.uniform(0.008, 0.045),
            drift=rng.uniform(0.01, 0.04),
            hot_pixels=torch.from_numpy(hot_pixels).float(),
            defects=defects,
        )


class _View(NamedTuple):
    """What the pixels of one ROI receive. Tensors start with (rows, columns)."""

    model: BenchModel
    coordinates: Tensor
    """Of the pixels, in the model's window."""
    envelope: Tensor
    hot_signal: Tensor


class ImperfectScene(FourierScene):
    """A `FourierScene` with the imperfections of `seed`; `flaws` holds their true values."""

    def __init__(self, optics: Optics, slm: SlmSettings, camera: CameraSettings, seed: int) -> None:
        self.flaws = flaws = BenchImperfections.from_seed(seed, slm, camera)
        slm, margin_px = slm.updated(stop_centre_px=flaws.stop_centre_px), flaws.defects.margin_px
        super().__init__(optics, slm, camera)
        self.panel = LiquidCrystalPanel(slm, margin_px)
        self.panel.relaxation_s = flaws.relaxation_s
        self.power = lambda t: 1 + flaws.drift * np.sin(2 * math.pi * t / DRIFT_PERIODS_S).sum()
        self._order_px, self._object_px = optics.order_px, slm.object_px
        self._phase_table = torch.tensor(flaws.parameters.phase_table_rad)
        pupil = create_pupil(
            flaws.parameters.log_beam, flaws.parameters.wavefront_rad, slm.object_px
        )
        pupil = torch.from_numpy(np.pad(pupil.numpy(), margin_px, "edge"))
        self._pupil = pupil * flaws.defects.create_transmission(slm.object_px)
        self._jitter_rng = np.random.default_rng([seed, 3])
        self._get_view = lru_cache(2)(self._create_view)

    def compute_signal(self, roi: Roi, start_s: float, end_s: float) -> Tensor:
        flaws, middle_s, exposure_s = self.flaws, (start_s + end_s) / 2, end_s - start_s
        pattern = torch.from_numpy(self.panel.get_grey_levels(middle_s)).long()
        flicker = np.sinc(FLICKER_HZ * exposure_s) * math.sin(2 * math.pi * FLICKER_HZ * middle_s)
        table = self._phase_table + flaws.flicker_rad * flicker * GREY_LEVELS / 255
        phase = _add_crosstalk(table[pattern], flaws.crosstalk)
        reflectance = to_phasor(phase) + complex(*flaws.parameters.zero_order)
        view = self._get_view(roi)
        field = view.model.propagate((reflectance * self._draw_jitter_tilt())[None])[0]
        parts = sample_images(torch.stack([field.real, field.imag]), view.coordinates)
        signal_per_s = parts.square().sum(0) * view.envelope + view.hot_signal
        return signal_per_s.mul_(self.power(middle_s) * exposure_s)

    def _draw_jitter_tilt(self) -> Tensor:
        """Return the phasor of one exposure's pointing error, in the shape of the pupil."""
        cycles = self._jitter_rng.normal(0, self.flaws.defects.jitter_elements, 2).tolist()
        ramp = math.tau * create_pixel_offsets(len(self._pupil)) / self._object_px
        return torch.outer(*(to_phasor(count * ramp) for count in cycles))

    def _create_view(self, roi: Roi) -> _View:
        camera_map = CameraMap.from_parameters(self.flaws.parameters, roi[:2])
        offsets = camera_map.to_ideal(create_pixel_grid(roi.rows, roi.columns))
        oversampling = self._order_px / self._object_px
        zoom = float(np.clip(oversampling, *SAMPLES_PER_ELEMENT_RANGE)) / oversampling
        radii = (zoom * offsets.abs().amax((0, 1)).clamp(max=self._order_px / 2)).long() + 3
        rows, columns = (2 * radii + 1).tolist()
        model = BenchModel(self._order_px, (rows, columns), self._pupil, zoom=(zoom, zoom))
        envelope = self.flaws.defects.compute_envelope(offsets / self._order_px)
        hot_signal, hot_pixels = torch.zeros(roi[2:]), self.flaws.hot_pixels
        indices = hot_pixels[:, :2].long() - torch.tensor(roi[:2])
        is_inside = ((indices >= 0) & (indices < torch.tensor(roi[2:]))).all(1)
        hot_signal[indices[is_inside].unbind(1)] = hot_pixels[is_inside, 2]
        return _View(
            model,
            zoom * offsets + radii,
            envelope * zoom**2 * self._counts_per_s,
            hot_signal * REFERENCE_COUNTS / REFERENCE_EXPOSURE_S,
        )


def misalign_leds(positions_mm: np.ndarray, seed: int) -> np.ndarray:
    """Return `positions_mm` (LEDs, 3) of a shifted, rotated, scaled and perhaps mirrored array."""
    rng = np.random.default_rng([seed, 1])
    lateral_mm = positions_mm[:, :2] @ _draw_similarity_matrix(rng).T + rng.uniform(-2, 2, 2)
    return np.column_stack([lateral_mm, positions_mm[:, 2]])


def _add_crosstalk(phase: Tensor, fraction: float) -> Tensor:
    """Leak `fraction` of each pixel's `phase` to each neighbour, along rows and then columns."""
    padded = F.pad(phase[None], (1, 1, 1, 1), "replicate")[0]
    for _ in range(2):
        padded = torch.lerp(padded[1:-1], (padded[:-2] + padded[2:]) / 2, 2 * fraction).T
    return padded


def _draw_similarity_matrix(rng: np.random.Generator) -> np.ndarray:
    angle = math.radians(rng.uniform(-3, 3))
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    return rng.uniform(0.97, 1.03) * rotation * [1, rng.choice([1, -1])]


def _draw_phase_table(rng: np.random.Generator) -> Tensor:
    level = GREY_LEVELS / 255
    curve = level ** rng.uniform(0.8, 1.3) + rng.uniform(-0.04, 0.04) * (2 * math.pi * level).sin()
    return 2 * math.pi * rng.choice([1, -1]) * rng.uniform(0.88, 1.25) * (curve - 0.5)


def _draw_gaussian_beam(rng: np.random.Generator, object_px: int) -> Tensor:
    y, x = (legendre.create_coordinates(object_px) - rng.uniform(-0.35, 0.35) for _ in range(2))
    log_beam = -rng.uniform(0.15, 0.6) * (y[:, None] ** 2 + x**2)
    return (legendre.get_basis(object_px)[: legendre.count_terms(2)] * log_beam).mean((1, 2))
