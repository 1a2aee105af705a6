"""The microscope's unknown parameters, and the Gauss-Newton step that improves them."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import compute_intensity
from models.lpr.fpm.pupil import TERM_COUNT
from models.lpr.fpm.tiles import TileBatch
from models.operators.fpm import FpmOperator

_MIN_VARIANCE = 1e-8
_RECTIFIED_FRACTION = 2 / math.pi  # of a frame's noise power, which appears as background
_DAMPING = 0.7  # the object's simultaneous step removes the same error
_EFFECTIVE_PIXEL_COUNT = 300  # per frame, since errors of the model are correlated
_LOG_GAIN_STD, _POSITION_STD, _TERM_STD = 0.1, 0.02, 0.3
"""Of the Gaussian priors; that of an LED's position is in units of the objective's NA."""


class MicroscopeEstimate(NamedTuple):
    """For each tile, all that predicts its frames apart from the object."""

    pupil_terms: Tensor
    """(tiles, TERM_COUNT), for a `ZernikePupil`."""
    shifts_na: Tensor
    """(tiles, LEDs, 2): each LED's offset from its nominal position."""
    log_gains: Tensor
    """(tiles, LEDs): the logarithm of each LED's amplitude."""
    backgrounds: Tensor
    """(tiles, LEDs): the amplitude of stray light and rectified noise."""
    variances: Tensor
    """(tiles, LEDs): each frame's mean squared error, which estimates its noise."""

    @classmethod
    def from_nominal(cls, tiles: TileBatch, defocus_rad: float) -> Self:
        """Return the nominal microscope, with all detail of the frames counted as noise."""
        variances, means = torch.var_mean(tiles.amplitudes, dim=(2, 3))
        terms = F.pad(means.new_full((len(means), 1), defocus_rad), (0, TERM_COUNT - 1))
        backgrounds = (means * torch.where(tiles.is_bright, 0.05, 0.7)).clamp(min=_MIN_VARIANCE)
        shifts_na, log_gains = torch.zeros_like(tiles.led_na), torch.zeros_like(means)
        return cls(terms, shifts_na, log_gains, backgrounds, _bound_variances(tiles, variances))

    def reorder_leds(self, indices: Tensor) -> Self:
        """Copy a single tile's estimate for each row of `indices` (tiles, LEDs), in its order."""
        terms = self.pupil_terms.expand(len(indices), -1)
        return type(self)(terms, *(values[0][indices] for values in self[1:]))

    def select_inner_leds(self, count: int) -> Self:
        """Return the estimate of each tile's first `count` LEDs."""
        return type(self)(self.pupil_terms, *(values[:, :count] for values in self[1:]))

    def merge_inner_leds(self, inner: Self) -> Self:
        """Return the estimate with the pupil and the first LEDs replaced by those of `inner`."""
        pairs = zip(inner[1:], self[1:], strict=True)
        merged = (torch.cat([new, old[:, new.shape[1] :]], 1) for new, old in pairs)
        return type(self)(inner.pupil_terms, *merged)

    def update_noise(self, tiles: TileBatch, variances: Tensor, excess: Tensor) -> Self:
        """Adopt `variances`; scale the backgrounds by the mean relative error `excess`."""
        variances = _bound_variances(tiles, variances)
        minimum = (_RECTIFIED_FRACTION * variances.minimum(self.variances)).sqrt()
        backgrounds = self.backgrounds * excess.clamp(-0.3, 0.3).exp()
        return self._replace(variances=variances, backgrounds=backgrounds.maximum(minimum))

    def create_operator(self, tiles: TileBatch) -> FpmOperator:
        """Return the map from the spectra of `tiles` to their fields on the camera."""
        pupil = tiles.pupil.compute_transmission(self.pupil_terms)
        centres_px = (tiles.led_na + self.shifts_na) / tiles.na_steps
        shapes = tiles.object_shape, tiles.grid_shape, tiles.frame_shape
        subpixel_count = tiles.geometry.subpixel_count
        return FpmOperator(pupil, centres_px, self.log_gains.exp(), *shapes, subpixel_count)

    def predict_amplitudes(self, intensities: Tensor, leds: slice) -> Tensor:
        """Add the backgrounds to `intensities` (tiles, LEDs, rows, columns); return the root."""
        return intensities.add_(self.backgrounds[:, leds, None, None] ** 2).sqrt_()


def _bound_variances(tiles: TileBatch, variances: Tensor) -> Tensor:
    """Keep `variances` positive; a frame with no valid pixel gets a negligible weight."""
    return torch.where(tiles.valid_counts > 0, variances + _MIN_VARIANCE, 1)


class GaussNewtonUpdate:
    """Accumulates the normal equations of the pupil and the LEDs during one sweep.

    Gradients here point downhill. Pupil-plane images are flattened to (tiles, ..., samples).
    """

    def __init__(self, tiles: TileBatch, operator: FpmOperator, weights: Tensor) -> None:
        self._tiles, self._operator, self._weights = tiles, operator, weights[:, None]
        basis = operator.pupil_basis.flatten(2)
        self._pupil, self._basis = basis[:, :1], torch.view_as_real(basis).flatten(2)
        self._passband = compute_intensity(self._pupil)
        tilts, modes = (self._pupil.conj() * basis[:, 1:]).imag, tiles.pupil.modes * self._passband
        self._kernels = torch.cat([compute_intensity(basis), tilts, modes], 1)
        self._led_gradients = weights.new_zeros(*weights.shape, 3)
        """By each LED's log-gain, row and column."""
        self._moments = weights.new_zeros(*weights.shape, self._kernels.shape[1])
        """Each window's energy under each kernel: 3 curvatures, 2 tilts and the pupil's modes."""
        self._pupil_gradient = torch.zeros_like(self._basis[:, :1])
        self._pupil_energy = torch.zeros_like(self._passband)

    def accumulate_leds(self, leds: slice, windows: Tensor, residuals: Tensor) -> None:
        """Add spectrum `windows` and back-propagated `residuals`, (tiles, LEDs, rows, columns)."""
        gains, weights = self._operator.gains[:, leds, None], self._weights[..., leds]
        scales = gains / math.prod(self._operator.grid_shape)
        energy = compute_intensity(windows).flatten(2)
        cross = torch.view_as_real(windows.conj_physical().mul_(residuals)).flatten(2)
        self._led_gradients[:, leds] = scales * (cross @ self._basis.mT)
        self._moments[:, leds] = gains**2 * (energy @ self._kernels.mT)
        self._pupil_gradient.baddbmm_(weights * scales.mT, cross)
        self._pupil_energy.baddbmm_(weights * gains.mT**2, energy)

    def subtract_object_step(self, spectra: Tensor, step: Tensor) -> None:
        """Remove the growth that the unregularised `step` of `spectra` would account for.

        The denoiser shrinks the object; the gains and the pupil would otherwise compensate.
        """
        operator, growth = self._operator, (spectra.conj() * step).real.contiguous()
        total, squared_gains = torch.zeros_like(self._passband), operator.gains[..., None] ** 2
        for leds in self._tiles.led_chunks:
            windows = operator.extract_windows(growth, leds).flatten(2).mul_(squared_gains[:, leds])
            self._led_gradients[:, leds, :1] -= windows @ self._passband.mT
            total.baddbmm_(self._weights[..., leds], windows)
        self._pupil_gradient -= torch.view_as_real(total * self._pupil).flatten(2)

    def apply_step(self, estimate: MicroscopeEstimate, momentum: Tensor) -> MicroscopeEstimate:
        """Return the improved `estimate`; `momentum` (tiles, TERM_COUNT) adds to phase terms."""
        tiles, variances = self._tiles, estimate.variances / _EFFECTIVE_PIXEL_COUNT
        terms, shifts_na, log_gains, *_ = estimate
        terms = terms + _DAMPING * self._compute_pupil_step(terms, variances)
        terms[:, :-1] += momentum[:, :-1] * tiles.pupil.is_phase
        precision = variances / _LOG_GAIN_STD**2
        gradient = self._led_gradients[..., 0] - precision * log_gains
        gain_step = (gradient / (self._moments[..., 0] + precision)).clamp(-0.2, 0.2)
        log_gains = log_gains + _DAMPING * gain_step
        median = tiles.compute_bright_median(log_gains) - tiles.compute_bright_median(-log_gains)
        return estimate._replace(
            pupil_terms=tiles.pupil.clamp_terms(terms),
            shifts_na=shifts_na + _DAMPING * self._compute_shift_step(shifts_na, variances),
            log_gains=log_gains - median / 2,
        )

    def _compute_shift_step(self, shifts_na: Tensor, variances: Tensor) -> Tensor:
        """The prior of each LED's position is centred on an affine fit of the whole array."""
        tiles, moments = self._tiles, self._moments
        # A frame does not depend on its field's global phase.
        curvature = moments[..., 1:3] - moments[..., 3:5] ** 2 / (moments[..., :1] + 1e-12)
        prior_std_px = _POSITION_STD * tiles.geometry.na / tiles.na_steps
        precision = variances[..., None] / prior_std_px**2
        hessian = curvature.clamp_(min=0) + precision
        fitted_na = fit_affine_shifts(tiles.led_na, shifts_na, (curvature / hessian).mean(2, True))
        deviations_px = (shifts_na - fitted_na) / tiles.na_steps
        gradient = self._led_gradients[..., 1:] - precision * deviations_px
        return (gradient / hessian).clamp(-1, 1) * tiles.na_steps

    def _compute_pupil_step(self, terms: Tensor, variances: Tensor) -> Tensor:
        pupil = self._tiles.pupil
        modes, is_phase = pupil.modes, pupil.is_phase
        by_sample = torch.view_as_complex(self._pupil_gradient.unflatten(2, (-1, 2)))
        relative = by_sample * self._pupil.conj()
        gradient = torch.where(is_phase, relative.imag @ modes.T, relative.real @ modes.T)

        # Project out what each frame's global phase and each LED's gain account for.
        means = self._moments[..., 5:]
        fractions = means * self._weights.mT / (self._moments[..., :1] + 1e-12)
        gradient -= ~is_phase * (self._led_gradients[..., :1].mT @ fractions)
        hessian = (self._kernels[:, 5:] * self._pupil_energy) @ modes.T - means.mT @ fractions
        hessian = F.pad(hessian * (is_phase[:, None] == is_phase), (0, 1, 0, 1))

        by_radius = pupil.compute_radius_derivative(terms).flatten(1)[:, None]
        gradient = torch.cat([gradient[:, 0], (by_sample * by_radius.conj()).real.sum(2)], 1)
        hessian[:, -1, -1:] = (self._pupil_energy * compute_intensity(by_radius)).sum(2)
        precision = (self._weights[:, 0] * variances).mean(1, keepdim=True) / _TERM_STD**2
        gradient[:, 1:] -= precision * terms[:, 1:]  # defocus has no prior
        hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-4).add_(precision)
        return torch.linalg.solve_ex(hessian, gradient[..., None]).result[..., 0].clamp(-0.2, 0.2)


def fit_affine_shifts(led_na: Tensor, shifts_na: Tensor, weights: Tensor) -> Tensor:
    """Return the part of `shifts_na` that is affine in `led_na`, by weighted least squares.

    Both are (..., LEDs, 2), and `weights` is (..., LEDs, 1).
    """
    design = F.pad(led_na / led_na.norm(dim=-1, keepdim=True).amax(-2, True), (1, 0), value=1)
    normal = design.mT @ (weights * design) + 1e-4 * torch.eye(3, device=design.device)
    return design @ torch.linalg.solve_ex(normal, design.mT @ (weights * shifts_na)).result
