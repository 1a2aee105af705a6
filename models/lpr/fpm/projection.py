"""The data steps of Fourier ptychography, for a batch of tiles."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.device import Convergence
from models.common.tensors import EPSILON, compute_energy, compute_intensity
from models.denoisers.inference import Denoiser
from models.lpr.fpm.estimate import GaussNewtonUpdate, MicroscopeEstimate
from models.lpr.fpm.tiles import TileBatch
from models.lpr.solver import Iterate, Schedule, StagedSolver
from models.operators.fpm import FpmOperator
from models.optics.fpm import to_field, to_spectrum

_MIN_SWEEP_COUNT = 2


@dataclass(frozen=True)
class FpmStage:
    """The settings of one stage of LPR. A sweep is one gradient step on all frames."""

    schedule: Schedule
    max_sweep_count: int
    """Per iteration."""
    momentum: float
    proximal_weight: float
    """Of the distance to the denoiser's last output, in units of that output's precision."""
    noise_exponent: float
    """A frame's weight is its variance to minus this power: 0 weights all frames equally."""
    min_improvement: float = -math.inf
    """An iteration ends once a sweep lowers the mean logarithm of the variances by less."""
    pupil_momentum: float = 0.0
    """The object absorbs much of an error of focus, so the pupil converges slowly without it."""


class _SweepState(NamedTuple):
    spectra: Tensor
    velocity: Tensor
    pupil_velocity: Tensor
    object_variance: Tensor
    """(tiles, 1, 1, 1): the frames' noise, as averaged in the object."""


class ProximalProjection:
    """A `Projection` that fits the noise-weighted frames while staying near its argument.

    It takes gradient steps with momentum, preconditioned by each frequency's coverage.
    """

    def __init__(
        self,
        tiles: TileBatch,
        estimate: MicroscopeEstimate,
        objects: Tensor,
        stage: FpmStage,
        refine: bool = False,
        real: bool = False,
    ) -> None:
        """Start at `objects` (tiles, 1, rows, columns). `refine` also fits the pupil and LEDs."""
        self.tiles, self.estimate = tiles, estimate
        self._stage, self._refine, self._real, self._iteration = stage, refine, real, 0
        spectra, terms = to_spectrum(objects * tiles.wavefront), estimate.pupil_terms
        zeros = map(torch.zeros_like, (spectra, terms, tiles.fidelity.energy))
        self._state = _SweepState(spectra, *zeros)
        # Low frequencies dominate an image, so the inner LEDs dominate its noise.
        led_weights = (1 + (tiles.led_na.norm(dim=2) / tiles.geometry.na) ** 2) ** -1.5
        self._led_weights = F.normalize(led_weights, p=1)

    def project(self, objects: Tensor) -> Iterate:
        tiles, stage, convergence = self.tiles, self._stage, Convergence(objects)
        target = to_spectrum(objects * tiles.wavefront)
        weight = stage.proximal_weight / stage.schedule.get_strength(self._iteration) ** 2
        self._iteration += 1

        def freeze_converged(previous: Tensor, updated: Tensor) -> Tensor:
            pair = (values.reshape(len(values), 1, 1, -1) for values in (previous, updated))
            return convergence.freeze(*pair).view_as(updated)

        for sweep_count in range(1, stage.max_sweep_count + 1):
            state, estimate = self._run_sweep(target, weight)
            improvement = (self.estimate.variances / estimate.variances).log().mean(1)
            self._state = _SweepState(*map(freeze_converged, self._state, state))
            self.estimate = MicroscopeEstimate(*map(freeze_converged, self.estimate, estimate))
            has_converged = improvement.view(-1, 1, 1, 1) < stage.min_improvement
            if sweep_count >= _MIN_SWEEP_COUNT and convergence.update(has_converged):
                break
        objects = to_field(self._state.spectra) / tiles.wavefront
        squared_error = (self.estimate.variances * tiles.valid_counts).sum(1).view(-1, 1, 1, 1)
        noise = tiles.upsampling * self._state.object_variance.sqrt()
        misfit = tiles.fidelity.compute_misfit(squared_error)
        return Iterate(objects.real if self._real else objects, misfit, noise)

    def constrain(self, objects: Tensor) -> Tensor:
        return objects.clamp(min=0) if self._real else objects

    def _run_sweep(self, target: Tensor, weight: float) -> tuple[_SweepState, MicroscopeEstimate]:
        tiles, stage, state, previous = self.tiles, self._stage, self._state, self.estimate
        median = tiles.compute_bright_median(previous.variances)
        noise = median * (previous.variances / median) ** stage.noise_exponent
        variance = (self._led_weights * noise.log()).sum(1).exp() / tiles.is_bright.sum(1)
        variance = variance.view(-1, 1, 1, 1)
        weights, proximal_weight = 1 / noise, weight / variance

        operator = previous.create_operator(tiles)
        update = GaussNewtonUpdate(tiles, operator, weights) if self._refine else None
        spectra = state.spectra.add(state.velocity, alpha=stage.momentum)
        descent, sums = spectra.new_zeros(spectra.shape), weights.new_zeros(2, *weights.shape)
        scales = weights / math.prod(operator.grid_shape)
        for leds in tiles.led_chunks:
            windows, pupils = operator.extract_windows(spectra, leds), operator.compute_pupils(leds)
            fields = operator.propagate(windows * pupils)
            predicted = previous.predict_amplitudes(operator.integrate_pixels(fields), leds)
            error = tiles.fidelity.compute_error(predicted, leds)
            sums[0, :, leds] = torch.linalg.vector_norm(error, dim=(2, 3)) ** 2
            sums[1, :, leds] = error.div_(predicted).sum((2, 3))
            residuals = operator.backpropagate(operator.scale_pixels(fields, error))
            if update:
                update.accumulate_leds(leds, windows, residuals)
            residuals = pupils.conj_physical_().mul_(residuals)
            operator.accumulate_windows(descent, residuals, leds, scales)
        estimate = previous.update_noise(tiles, *sums / tiles.valid_counts.clamp(min=1))

        coverage = self._compute_coverage(operator, weights)
        if update:
            update.subtract_object_step(spectra, descent / (coverage + 1e-3 * proximal_weight))
            estimate = update.apply_step(estimate, stage.pupil_momentum * state.pupil_velocity)
        descent.addcmul_(target - spectra, proximal_weight)
        spectra.addcmul_(descent, coverage.add_(proximal_weight).reciprocal_())
        pupil_velocity = estimate.pupil_terms - previous.pupil_terms
        return _SweepState(spectra, spectra - state.spectra, pupil_velocity, variance), estimate

    def _compute_coverage(self, operator: FpmOperator, weights: Tensor) -> Tensor:
        """Return an upper bound on the diagonal of the weighted normal operator."""
        coverage = weights.new_zeros(len(weights), 1, *operator.spectrum_shape)
        passband = F.max_pool2d(compute_intensity(operator.pupil)[:, None], 3, 1, 1)  # any shift
        passbands, weights = passband.expand(*weights.shape, -1, -1), weights * operator.gains**2
        for leds in self.tiles.led_chunks:
            operator.accumulate_windows(coverage, passbands[:, leds], leds, weights)
        return coverage


class SequentialProjection:
    """The baseline `Projection` of Zheng, Horstmeyer and Yang (2013): one LED after another."""

    def __init__(self, tiles: TileBatch, estimate: MicroscopeEstimate, real: bool = False) -> None:
        self.tiles, self._operator, self._real = tiles, estimate.create_operator(tiles), real

    def project(self, objects: Tensor) -> Iterate:
        tiles, operator = self.tiles, self._operator
        spectra = to_spectrum(objects * tiles.wavefront).contiguous()
        scales = torch.full_like(operator.gains, 1 / math.prod(operator.grid_shape))
        squared_error = torch.zeros_like(tiles.fidelity.energy)
        for leds in tiles.led_chunks:
            for index, pupil in enumerate(operator.compute_pupils(leds).split(1, 1), leds.start):
                led = slice(index, index + 1)
                field = operator.propagate(operator.extract_windows(spectra, led).mul_(pupil))
                predicted = operator.integrate_pixels(field).add_(EPSILON).sqrt_()
                error = tiles.fidelity.compute_error(predicted, led)
                correction = operator.scale_pixels(field, error / predicted)
                window = pupil.conj_physical_().mul_(operator.backpropagate(correction))
                operator.accumulate_windows(spectra, window, led, scales)
                squared_error += compute_energy(error)
        misfit = tiles.fidelity.compute_misfit(squared_error)
        return Iterate(to_field(spectra) / tiles.wavefront, misfit, torch.zeros_like(misfit))

    def constrain(self, objects: Tensor) -> Tensor:
        return objects.real.clamp(min=0) if self._real else objects


def run_stage(
    solver: StagedSolver,
    projection: ProximalProjection | SequentialProjection,
    objects: Tensor,
    schedule: Schedule,
    denoiser: Denoiser | None = None,
) -> Tensor:
    """Return `objects` after one stage, whose previews show the first tile."""
    crop_margin = projection.tiles.crop_margin
    solver.render = lambda batch: crop_margin(batch[0, 0])
    return solver.run_stage(projection, objects, schedule, denoiser).objects
