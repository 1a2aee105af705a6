"""A pupil with few parameters, which are independent of its sampling."""

import math

import numpy as np
import torch
from scipy.special import eval_jacobi
from torch import Tensor

from models.common.tensors import to_phasor
from models.optics.fpm import compute_defocus_phase, compute_na_steps
from models.optics.microscope import FpmGeometry, Shape2D

_PHASE_ORDERS = [(n, m) for n in range(2, 7) for m in range(-n, n + 1, 2) if (n, m) != (2, 0)]
_APODISATION_POWER = 6
_MAX_APODISATION = 0.3  # an opaque rim would mask an error of focus
_MAX_NA_RATIO = 1.1  # of the true aperture to the nominal one
TERM_COUNT = 1 + len(_PHASE_ORDERS) + 2
"""Defocus and other phase terms in RMS radians, the rim's log-amplitude, the radius's change."""


def compute_defocus_scale(geometry: FpmGeometry) -> float:
    """Return the defocus term, in RMS radians, of one metre of defocus."""
    return math.pi * geometry.na**2 / (geometry.wavelength_m * math.sqrt(12))


class ZernikePupil:
    """Maps terms (tiles, TERM_COUNT) to pupils sampled like the spectrum of `grid_shape` pixels."""

    def __init__(self, geometry: FpmGeometry, grid_shape: Shape2D, device: torch.device) -> None:
        self.na_steps = compute_na_steps(grid_shape, geometry.wavelength_m, geometry.pixel_m)
        sizes = 2 * np.ceil(_MAX_NA_RATIO * geometry.na / self.na_steps) + 3
        sizes = sizes.clip(max=geometry.subpixel_count * np.array(grid_shape))
        axes = zip(sizes.astype(int).tolist(), self.na_steps.tolist(), strict=True)
        y, x = ((torch.arange(size) - size // 2) * step for size, step in axes)
        sine, angle = torch.hypot(y[:, None], x), torch.atan2(y[:, None], x)
        radius = (sine / geometry.na).clamp(max=1)
        defocus = compute_defocus_phase(sine**2, geometry.wavelength_m)
        phases = [defocus / compute_defocus_scale(geometry)]
        phases += [_compute_zernike(n, m, radius, angle) for n, m in _PHASE_ORDERS]
        self.modes = torch.stack([*phases, radius**_APODISATION_POWER]).flatten(1).to(device)
        """(TERM_COUNT - 1, samples): the phase or log-amplitude of all terms but the radius."""
        self.is_phase = torch.arange(TERM_COUNT - 1, device=device) < len(phases)
        self._radius = (sine / geometry.na).to(device)
        self._edge_width = float(self.na_steps.max()) / geometry.na

    def compute_transmission(self, terms: Tensor) -> Tensor:
        """Return the complex pupils, (tiles, rows, columns)."""
        return self._compute_aperture(terms[:, -1]) * self._compute_aberration(terms)

    def compute_radius_derivative(self, terms: Tensor) -> Tensor:
        """Return the derivative of the pupils by their last term, (tiles, rows, columns)."""
        step = self._edge_width
        wider, narrower = (self._compute_aperture(terms[:, -1] + s) for s in (step, -step))
        return (wider - narrower) / (2 * step) * self._compute_aberration(terms)

    @staticmethod
    def clamp_terms(terms: Tensor) -> Tensor:
        """Limit the apodisation and the radius of `terms` to their physical range, in place."""
        terms[:, -2].clamp_(-_MAX_APODISATION, 0)
        terms[:, -1].clamp_(1 - _MAX_NA_RATIO, _MAX_NA_RATIO - 1)
        return terms

    def _compute_aperture(self, growth: Tensor) -> Tensor:
        return ((1 + growth[:, None, None] - self._radius) / self._edge_width + 0.5).clamp(0, 1)

    def _compute_aberration(self, terms: Tensor) -> Tensor:
        phase = (terms[:, :-1] * self.is_phase) @ self.modes
        log_amplitude = (terms[:, :-1] * ~self.is_phase) @ self.modes
        return (to_phasor(phase) * log_amplitude.exp()).unflatten(1, self._radius.shape)


def _compute_zernike(n: int, m: int, radius: Tensor, angle: Tensor) -> Tensor:
    """Return the polynomial of unit RMS; a negative `m` gives the sine term."""
    jacobi = eval_jacobi((n - abs(m)) // 2, 0, abs(m), (2 * radius**2 - 1).numpy())
    radial = radius ** abs(m) * torch.from_numpy(jacobi).float()
    azimuthal = torch.sin(-m * angle) if m < 0 else torch.cos(m * angle)
    return math.sqrt((n + 1) * (2 if m else 1)) * radial * azimuthal
