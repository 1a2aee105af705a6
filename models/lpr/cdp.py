"""Reconstruction from coded diffraction patterns."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.memory import require_memory
from models.common.tensors import EPSILON, compute_energy, compute_intensity, to_tensor
from models.denoisers.tv import denoise_tv
from models.lpr.noise import estimate_speckle_noise
from models.lpr.projection import (
    AmplitudeProjection,
    compute_iteration_budget,
    invert_illumination,
    load_spectra,
    run_baseline,
)
from models.lpr.solver import Iterate, Schedule, StagedSolver
from models.measurement import CdpGeometry, Measurement
from models.operators.cdp import CdpOperator
from models.optics.fidelity import DataFidelity
from models.result import FitQuality, ReconstructionResult

MODEL_ERROR_TOLERANCE = 0.15
"""Speckle statistics cannot distinguish less noise than this from none."""
MAX_OVER_RELAXATION, POOLING, POOLING_PX = 1.9, 0.7, 7
OVERFIT_FACTOR = 1.06
"""The misfit understates the error, since the estimate has absorbed some of the noise."""
CLEAN_MISFIT, NOISY_MISFIT = 0.005, 0.1
WARM_UP, POLISH = Schedule(80, noise_tolerance=0.2), Schedule(100, noise_tolerance=0.003)
SEARCH, SEARCH_RELAXATION = Schedule(50), 0.9
NETWORK_BUDGET_PIXELS, SEARCH_BUDGET_PIXELS, POLISH_BUDGET_PIXELS = 15e6, 10e6, 0.3e6


@dataclass(eq=False)
class CdpProjection(AmplitudeProjection[CdpOperator]):
    """Optionally over-relaxed, which leaves a white, nearly uniform error for the denoiser."""

    over_relaxation: float = 1.0
    """Amplitudes show half of an error, so 2 removes it; more is unstable."""
    noise_gain: Tensor | float = 1.0

    @classmethod
    def from_masks(
        cls, masks: Tensor, fidelity: DataFidelity, over_relaxation: float = 1, pooling: float = 0
    ) -> Self:
        """`pooling` blends each pixel's illumination with its neighbours'.

        Well-lit pixels then weigh more, but only a strong denoiser keeps them from overshooting.
        """
        pooled = illumination = _sum_illumination(masks)
        if pooling:
            pooled = illumination.lerp(_compute_local_mean(illumination), pooling)
        step_size = invert_illumination(pooled)
        if over_relaxation > 1:
            gain = pooled.sqrt()
            step_size *= gain.mul_(over_relaxation / gain.mean()).clamp_(max=MAX_OVER_RELAXATION)
        noise_gain = OVERFIT_FACTOR * ((step_size.square() * illumination).mean() / 2).sqrt()
        return cls(CdpOperator(masks), fidelity, step_size, 0.0, over_relaxation, noise_gain)

    def project(self, objects: Tensor) -> Iterate:
        updated, misfit, noise = super().project(objects)
        if self.over_relaxation > 1:  # the frames show all of an error in brightness, not half
            overlap = torch.linalg.vecdot(objects.flatten(1), (updated - objects).flatten(1)).real
            excess = overlap.view_as(misfit) / (compute_energy(objects) + EPSILON)
            updated.addcmul_(objects, excess, value=1 / self.over_relaxation - 1)
        return Iterate(updated, misfit, noise * self.noise_gain)


def reconstruct_cdp(
    measurement: Measurement[CdpGeometry], solver: StagedSolver
) -> ReconstructionResult:
    """Reconstruct one object, of the shape of a frame."""
    options, masks = solver.options, measurement.geometry.masks
    sample_bytes = 10 + 8 * (masks.dtype != np.complex64) + 8 * (options.method == "hio")
    pixel_bytes = 60 if options.real else 90
    require_memory(sample_bytes * masks.size + pixel_bytes * masks[0].size, solver.device)
    fidelity, unit = load_spectra(measurement, solver.device)
    projection = CdpProjection.from_masks(to_tensor(masks, np.complex64, solver.device), fidelity)
    solver.render = lambda objects: unit * objects[0, 0]
    noise = estimate_speckle_noise(fidelity)
    level = (fidelity.energy / _sum_illumination(projection.operator.masks).sum()).sqrt()
    dtype = torch.float32 if options.real else torch.complex64
    objects = level.to(dtype).repeat(1, 1, *masks.shape[1:])
    if options.method == "lpr":
        objects = _run_lpr(solver, projection, objects, noise)
    else:
        objects = run_baseline(solver, projection, objects)
    quality = _assess_fit(projection.compute_misfit(objects), noise)
    return solver.create_result(solver.render(objects), quality, {"noise": noise})


def _run_lpr(solver: StagedSolver, plain: CdpProjection, objects: Tensor, noise: float) -> Tensor:
    """Total variation, which is cheap, denoises all but the last iterations."""
    masks, fidelity = plain.operator.masks, plain.fidelity
    projection = CdpProjection.from_masks(masks, fidelity, over_relaxation=2)
    objects, misfit, _ = solver.run_stage(projection, objects, WARM_UP, denoise_tv)

    # An object may be too rough for the prior; then search without one.
    search_count, max_count = 0, compute_iteration_budget(SEARCH_BUDGET_PIXELS, objects, 0, 12)
    while search_count < max_count and not _assess_fit(misfit, noise).fits:
        relaxed = plain.with_relaxation(SEARCH_RELAXATION)
        objects, misfit, _ = solver.run_stage(relaxed, objects, SEARCH)
        search_count += 1

    # Where the frames alone determine the object, their residual is pure noise.
    unknown_fraction = min((2 if objects.is_complex() else 1) / len(masks), 1)
    is_small = compute_iteration_budget(POLISH_BUDGET_PIXELS, objects, 0, 1)
    is_polished = unknown_fraction <= 0.5 and (search_count or (is_small and misfit < CLEAN_MISFIT))
    if is_polished:
        objects, misfit, _ = solver.run_stage(plain, objects, POLISH)

    pooling = POOLING * min(float(misfit) / NOISY_MISFIT, 1)  # less noise weakens the denoiser
    projection = CdpProjection.from_masks(masks, fidelity, MAX_OVER_RELAXATION, pooling)
    sigma = (
        projection.project(objects).noise / (1 - unknown_fraction) ** 0.5 if is_polished else None
    )
    count = compute_iteration_budget(
        NETWORK_BUDGET_PIXELS * unknown_fraction, objects, math.ceil(3 * unknown_fraction), 60
    )
    schedule = Schedule(count, noise_tolerance=0.04, noise=sigma)
    return solver.run_stage(projection, objects, schedule, solver.denoiser).objects


def _assess_fit(misfit: Tensor, noise: float) -> FitQuality:
    return FitQuality.from_noise(float(misfit), noise, MODEL_ERROR_TOLERANCE)


def _sum_illumination(masks: Tensor) -> Tensor:
    illumination = compute_intensity(masks[0])
    for mask in masks[1:]:
        illumination += compute_intensity(mask)
    return illumination[None, None]


def _compute_local_mean(images: Tensor) -> Tensor:
    for size in (POOLING_PX, 1), (1, POOLING_PX):
        padding = size[0] // 2, size[1] // 2
        images = F.avg_pool2d(images, size, 1, padding, count_include_pad=False)
    return images
