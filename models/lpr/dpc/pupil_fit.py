"""Estimation of the defocus and the aberrations from DPC frames.

Four frames hold more than amplitude and phase, so their covariance at each frequency depends on the
pupil. The estimate maximises its likelihood for a weak Gaussian object of any spectrum.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import to_tensor
from models.lpr.fpm.frames import compute_noise_structure, compute_structure
from models.optics.fpm import AberratedPupil
from models.optics.microscope import Shape2D
from models.optics.microscope_modes import DpcGeometry
from models.optics.weak_object import WeakObjectFilter, compute_aliased_transfer

_PATCH_PX, _FREQUENCY_COUNT, _MAX_ITERATIONS = 64, 400, 15
_NOISE_POWER = 3e-4
"""Of the contrast, relative to the object's power at zero frequency. It covers nonlinearity too."""
_DEFOCUS_STEP = 0.2
"""Between candidates near the focus, in units of `wavelength / NA**2`; it grows further out."""
_ABERRATION_PENALTY = 0.02  # per square radian
_MIN_STRUCTURE = 0.05  # as a fraction of the contrast's variance


def has_structure(contrast: Tensor) -> bool:
    """Whether `contrast` (frames, rows, columns) holds more than noise and uneven illumination."""
    detail = contrast[:, 4:] - contrast[:, :-4]
    threshold = _MIN_STRUCTURE + compute_noise_structure(contrast.shape)
    return bool(compute_structure(detail).mean() > threshold * detail.var())


class PupilEstimator:
    """For frames of `shape`. Its first search of the defocus prepares all later ones."""

    def __init__(self, geometry: DpcGeometry, shape: Shape2D, device: torch.device) -> None:
        self._geometry, self._shape, self._patch_px = geometry, shape, min(_PATCH_PX, *shape)
        self._led_na = to_tensor(geometry.led_na, np.float32, device)
        self._weights = to_tensor(geometry.led_weights, np.float32, device)
        self.depth_m = geometry.wavelength_m / geometry.na**2
        """The unit of defocus, which is about the depth of field."""
        size, step_na = self._patch_px, geometry.wavelength_m / (geometry.pixel_m * self._patch_px)
        bins = torch.cartesian_prod(torch.arange(1, size // 2), torch.arange(size) - size // 2)
        radii = bins.float().norm(dim=1)
        bins = bins[(radii > 1.5) & (radii < max(1.5 * geometry.na / step_na, 4))]
        order = torch.randperm(len(bins), generator=torch.Generator().manual_seed(0))
        self._bins = (bins[order[:_FREQUENCY_COUNT]] % size).to(device)

    def estimate_defocus(self, contrast: Tensor) -> float:
        """Return the defocus in metres for `contrast` (frames, rows, columns), unaberrated."""
        return self._search_defocus(self._compute_covariance(contrast)) * self.depth_m

    def estimate_pupil(self, contrast: Tensor) -> AberratedPupil:
        """Return the defocus, astigmatism, coma and spherical aberration; none without a sample."""
        if not has_structure(contrast):
            return self._create_pupil([0.0] * 6)
        covariance = self._compute_covariance(contrast)
        terms = contrast.new_tensor([self._search_defocus(covariance), 0, 0, 0, 0, 0])
        optimiser = torch.optim.LBFGS(
            [terms.requires_grad_()],
            max_iter=_MAX_ITERATIONS,
            tolerance_change=1e-4,
            line_search_fn="strong_wolfe",
        )

        def compute_loss() -> Tensor:
            optimiser.zero_grad()
            loss = _compute_cost(covariance, *self._compute_model(terms))
            (loss := loss + _ABERRATION_PENALTY * terms[1:].square().sum()).backward()
            return loss.detach()

        optimiser.step(compute_loss)
        return self._create_pupil(terms.tolist())

    def create_filter(self, pupil: AberratedPupil) -> WeakObjectFilter:
        """Return the inverse of the frames' transfer under `pupil`."""
        pixel_m = self._geometry.pixel_m
        return WeakObjectFilter(self._shape, pixel_m, pupil, self._led_na, self._weights)

    def _create_pupil(self, terms: list[float] | Tensor) -> AberratedPupil:
        """A tensor of `terms` makes the pupil differentiable."""
        defocus, *zernike = terms
        optics = self._geometry.na, self._geometry.wavelength_m, defocus * self.depth_m
        return AberratedPupil(*optics, zernike[:2], zernike[2:4], zernike[4])  # type: ignore[arg-type]

    def _compute_covariance(self, contrast: Tensor) -> Tensor:
        """Return (frequencies, frames, frames), summed over overlapping patches."""
        size = self._patch_px
        patches = contrast.unfold(1, size, size // 2).unfold(2, size, size // 2).flatten(1, 2)
        window = torch.hann_window(size, device=contrast.device)
        patches = (patches - patches.mean((2, 3), keepdim=True)) * window[:, None] * window
        spectra = torch.fft.fft2(patches)[:, :, *self._bins.T].permute(2, 0, 1)
        return spectra @ spectra.mH

    def _compute_model(self, terms: list[float] | Tensor) -> tuple[Tensor, Tensor]:
        """Return the inverse of the expected covariance, and the logarithm of its determinant."""
        optics = self._geometry.pixel_m, self._create_pupil(terms), self._led_na, self._weights
        transfer, _ = compute_aliased_transfer(self._bins / self._patch_px, *optics)
        noise = _NOISE_POWER * torch.eye(len(self._weights), device=transfer.device)
        expected = transfer @ transfer.mH + noise
        return torch.linalg.inv(expected), torch.linalg.slogdet(expected).logabsdet

    @cached_property
    def _candidates(self) -> tuple[list[float], Tensor, Tensor]:
        """The defocus values, up to one that blurs a point across a patch, and their models."""
        limit = self._patch_px * self._geometry.pixel_m / (2 * self._geometry.na * self.depth_m)
        count = math.ceil(math.asinh(limit / 2) * 2 / _DEFOCUS_STEP)
        values = (2 * np.sinh(np.arange(-count, count + 1) * _DEFOCUS_STEP / 2)).tolist()
        models = [self._compute_model([value, 0, 0, 0, 0, 0]) for value in values]
        inverses, determinants = map(torch.stack, zip(*models, strict=True))
        return values, inverses, determinants

    def _search_defocus(self, covariance: Tensor) -> float:
        values, *models = self._candidates
        costs = _compute_cost(covariance, *models).tolist()
        best = min(max(int(np.argmin(costs)), 1), len(costs) - 2)
        before, at, after = costs[best - 1 : best + 2]
        offset = (before - after) / (2 * max(before - 2 * at + after, 1e-9))
        return float(np.interp(best + offset, range(len(values)), values))


def _compute_cost(covariance: Tensor, inverse: Tensor, log_determinant: Tensor) -> Tensor:
    """Return the negative log-likelihood, at the best power of the object at each frequency."""
    power = (inverse * covariance.conj()).real.sum((-2, -1)).clamp(min=1e-20)
    return (covariance.shape[-1] * power.log() + log_determinant).mean(-1)
