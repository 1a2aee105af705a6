"""Defects of the light path that lie outside the bases that calibration fits.

A seed identifies a bench, so the order of the random draws must not change.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drivers.slm import SlmSettings
from models.optics import legendre
from models.optics.aperture import Aperture
from models.optics.geometry import DEFAULT_OBJECT_PX
from models.optics.pupil import create_transmission

ROUND_APERTURE_PROBABILITY = 0.15
"""Of a round aperture on a bench whose profile states a square one."""
JITTER_RANGE_ELEMENTS = 0.0084, 0.084
"""RMS along each axis, in resolution elements: 0.05 to 0.5 camera pixels on the paper's bench.

A beam expander divides angles by its magnification, so a wider aperture has the same range.
"""


@dataclass(frozen=True)
class OpticalDefects:
    """The defaults are no defects."""

    aperture: Aperture
    margin_px: int = 0
    """How far the aperture may extend beyond the object."""
    screen: Tensor | float = 1.0
    """The complex factor of ripple, dust and fringes, over the object and its margin."""
    fill_factor: float = 1.0
    dead_space_reflectance: complex = 0
    response_bend_rad: complex = 0
    """Amplitude and phase of a sinusoid in the phase response, one cycle over the grey levels."""
    jitter_elements: float = 0.0

    @classmethod
    def from_seed(cls, seed: int, slm: SlmSettings) -> Self:
        """Draw the defects of a bench with the nominal aperture of `slm`."""
        rng, object_px = np.random.default_rng([seed, 2]), slm.object_px
        aperture = _draw_aperture(rng, slm)
        margin_px = aperture.compute_overhang_px(object_px)
        side_px = object_px + 2 * margin_px
        bend, dead_space = rng.uniform((0, 0.2), (0.4, 0.7)) * np.exp(2j * np.pi * rng.random(2))
        fill_factor, log_jitter = (
            rng.uniform(0.87, 0.96),
            rng.uniform(*np.log(JITTER_RANGE_ELEMENTS)),
        )
        ripple = rng.uniform(0.02, 0.06) * _draw_ripple(rng, side_px)
        ripple = ripple + 1j * rng.uniform(0.04, 0.15) * _draw_ripple(rng, side_px)
        screen = np.exp(ripple) * _draw_dust(rng, side_px) * _draw_fringes(rng, side_px)
        return cls(
            aperture,
            margin_px,
            torch.from_numpy(screen).to(torch.complex64),
            fill_factor,
            complex(dead_space),
            complex(bend),
            math.exp(log_jitter),
        )

    @property
    def zero_order(self) -> complex:
        """The reflectance of the gaps between the SLM's pixels, relative to the pixels'."""
        return self.dead_space_reflectance * (1 / self.fill_factor - 1)

    def bend_response(self, table_rad: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the (256,) phase table with the bend added; its modulation depth is unchanged."""
        depth_rad = table_rad[-1] - table_rad[0]
        bend = (self.response_bend_rad * np.exp(2j * np.pi * table_rad / depth_rad)).imag
        return table_rad + bend - bend[0]

    def create_transmission(self, object_px: int) -> Tensor:
        """Return aperture times `screen`. The edge is a smoothstep; calibration fits a ramp."""
        ramp = create_transmission(self.aperture, object_px, self.margin_px)
        return ramp.square() * (3 - 2 * ramp) * self.screen

    def compute_envelope(self, cycles_px: Tensor) -> Tensor:
        """Return the intensity factor of the pixels' width at (..., 2) spatial frequencies."""
        return torch.sinc(math.sqrt(self.fill_factor) * cycles_px).prod(-1).square()


def _draw_aperture(rng: np.random.Generator, slm: SlmSettings) -> Aperture:
    nominal, scale = slm.create_aperture(), math.sqrt(slm.object_px / DEFAULT_OBJECT_PX)
    is_round = rng.random() < ROUND_APERTURE_PROBABILITY or nominal.shape == "round"
    size_error_px = scale * (rng.uniform(-6, 4) + rng.uniform(-1, 1, 2) * (not is_round))
    return Aperture(
        shape="round" if is_round else "square",
        size=(nominal.size + size_error_px / slm.object_px).tolist(),
        edge_px=nominal.edge_px + scale * rng.uniform(0, 5),
        offset_px=rng.uniform(-0.5, 0.5, 2).tolist(),
        corner_radius=rng.uniform(0, 0.25) * (not is_round),
    )


def _draw_ripple(rng: np.random.Generator, side_px: int) -> NDArray[np.float64]:
    """Return a surface of unit RMS with a Kolmogorov spectrum, without piston or tilt."""
    cycles = np.fft.fftfreq(2 * side_px) * side_px
    spectrum = (cycles[:, None] ** 2 + cycles[: side_px + 1] ** 2 + 2**2) ** (-11 / 12)
    surface = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(2 * side_px,) * 2)) * spectrum)
    surface = surface[:side_px, :side_px] - surface[:side_px, :side_px].mean()
    x = legendre.create_coordinates(side_px).numpy()
    for tilt in x, x[:, None]:
        surface -= tilt * (surface * tilt).mean() / (x**2).mean()
    return surface / surface.std()


def _draw_dust(rng: np.random.Generator, side_px: int) -> NDArray[np.complex128]:
    """Return the defocused shadows of up to eight particles, with their diffraction rings."""
    x, factor = legendre.create_coordinates(side_px).numpy(), np.ones((side_px, side_px), complex)
    for _ in range(rng.integers(9)):
        row, column, radius, opacity = rng.uniform((-1, -1, 0.02, 0.2), (1, 1, 0.07, 0.9))
        squared = ((x[:, None] - row) ** 2 + (x - column) ** 2) / radius**2
        factor *= 1 - opacity * np.exp(-squared * (1 - 2j))
    return factor


def _draw_fringes(rng: np.random.Generator, side_px: int) -> NDArray[np.complex128]:
    """Return the interference with the second reflection of a wedged, slightly curved glass."""
    x = legendre.create_coordinates(side_px).numpy()
    amplitude, cycles, curvature = rng.uniform((0.01, 2, -4), (0.08, 10, 4))
    angle, piston = rng.uniform(0, math.tau, 2)
    wedge = math.pi * cycles * (x[:, None] * math.cos(angle) + x * math.sin(angle))
    return 1 + amplitude * np.exp(1j * (piston + wedge + curvature * (x[:, None] ** 2 + x**2)))
