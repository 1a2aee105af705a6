"""Reconstruction of phase-only objects from the SLM bench's frames."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from models.common.errors import InputError
from models.common.memory import require_memory
from models.common.tensors import compute_intensity, to_phasor
from models.defocus.frames import DefocusedFrames
from models.defocus.verdict import ALTERNATING, PROJECTED, assess_phases
from models.denoisers.tv import denoise_tv
from models.lpr.noise import estimate_oversampled_noise
from models.lpr.projection import AmplitudeProjection, invert_illumination, run_baseline
from models.lpr.solver import Schedule, StagedSolver
from models.measurement import Measurement
from models.operators.slm import SlmOperator
from models.optics.conditions import ImagingConditions
from models.optics.fidelity import ALL_FRAMES, DataFidelity, get_unit_counts
from models.optics.geometry import FourierGeometry
from models.optics.objects import centre_phase, resize_images
from models.result import FitQuality, ReconstructionResult

PEDESTAL_COUNTS = 4.0
"""About the signal at which a 12-bit camera's shot noise exceeds its read noise."""
ENERGY_FRACTIONS = 0.93, 0.97
"""That the windows of the search and of the finish hold; a frame's edge is mostly noise."""
MIN_WINDOW_FRACTION, WINDOW_STEP_PX = 0.252, 16
"""The fraction is of the period of an object of one to two times `SEARCH_OBJECT_PX`."""
SEARCH_OBJECT_PX = 128
"""The schedules suit this size, so a larger defocused object is searched for on this grid."""
FINISH_SAMPLES_PER_STRIDE = 4
CODED_ADVICE = "Calibrate the bench, and check the optics in its profile."
PISTON_COUNT = 12
BYTES_PER_SAMPLE = 60


@dataclass(frozen=True)
class StagePlan:
    search: Schedule
    search_relaxation: float
    finish: Schedule
    finish_relaxation: float


DEFOCUSED = StagePlan(Schedule(200, 2, 0.3), 1.0, Schedule(40, 7, 1.5), 0.9)
CODED = StagePlan(Schedule(40, 0.5, 0.02), 0.9, Schedule(5, 2, 2), 0.7)
CODED_TOLERANCE = 0.15
"""Of the unexplained misfit: the object cannot absorb the SLM's crosstalk under masks."""


@dataclass(eq=False)
class SlmProjection(AmplitudeProjection[SlmOperator]):
    """For objects of unit modulus, and frames of unknown gain."""

    def constrain(self, objects: Tensor) -> Tensor:
        return objects.sgn()

    def match_energy(self, objects: Tensor) -> Self:
        """Return the projection whose frames hold as much light as `objects` predict."""
        fields = self.operator.forward(objects, ALL_FRAMES)
        return replace(self, fidelity=self.fidelity.match_energy(fields))

    def crop_window(self, size_px: int, stride: int = 1) -> Self:
        """Return the projection onto every `stride`-th pixel of the central `size_px` square."""
        model, centre = self.operator.model, self.operator.model.window[0] // 2
        size_px = min(size_px, model.window[0])
        before, after = size_px // 2 // stride, (size_px - 1) // 2 // stride
        pixels = slice(centre - before * stride, centre + after * stride + 1, stride)
        count = before + after + 1
        shift, zoom = before - count // 2, 1 / stride
        model = replace(model, window=(count, count), shift_px=(shift, shift), zoom=(zoom, zoom))
        fidelity = self.fidelity.select(lambda stack: stack[..., pixels, pixels].contiguous())
        return replace(self, operator=replace(self.operator, model=model), fidelity=fidelity)

    def resize_objects(self, object_px: int) -> Self:
        """Return the projection for objects that are sampled by `object_px` pixels a side."""
        model = self.operator.model
        if (ratio := object_px / len(model.pupil)) == 1:
            return self
        pupil, zoom = _resize_fields(model.pupil, object_px), ratio * model.zoom[0]
        model = replace(model, pupil=pupil, zoom=(zoom, zoom))
        operator = SlmOperator(model, _resize_fields(self.operator.masks, object_px).sgn())
        return replace(self, operator=operator, step_size=_compute_step_size(operator))


def reconstruct_slm(
    measurement: Measurement[ImagingConditions], solver: StagedSolver
) -> list[ReconstructionResult | InputError]:
    """Reconstruct a batch of (object_px, object_px) objects."""
    conditions = measurement.geometry
    size_px = min(*measurement.frames.shape[2:], conditions.geometry.order_px)
    sample_count = math.prod(measurement.frames.shape[:2]) * size_px**2
    require_memory(BYTES_PER_SAMPLE * sample_count, solver.device)
    model = conditions.create_model(size_px).to(solver.device)
    operator = SlmOperator(model, conditions.create_masks(solver.device))
    step_size = _compute_step_size(operator)
    solver.render = lambda objects: _centre_field(objects[0, 0], conditions)

    # Only objects with equal windows share a batch, so that no result depends on another object.
    fidelity, groups = _load_frames(measurement, size_px, solver.device), defaultdict(list)
    for index, windows_px in enumerate(_choose_windows(fidelity, conditions.geometry)):
        if fidelity.energy[index] > 0:
            groups[windows_px].append(index)
    results: dict[int, ReconstructionResult] = {}
    for windows_px, indices in groups.items():
        projection = SlmProjection(operator, fidelity.select_objects(indices), step_size)
        objects, qualities = _run_stages(solver, projection, windows_px, conditions)
        if conditions.masks is None:
            frames = DefocusedFrames(measurement.select_objects(indices), solver.device)
            phase = objects.angle() + frames.estimate_piston(objects.angle())
            tolerance = ALTERNATING if solver.options.method == "ap" else PROJECTED
            qualities = assess_phases(frames, phase, tolerance)
        for index, field, quality in zip(indices, objects[:, 0], qualities, strict=True):
            results[index] = solver.create_result(_centre_field(field, conditions), quality, {})
    error = InputError("The frames hold no light: their mean is not above the dark level.")
    return [results.get(index, error) for index in range(len(measurement))]


def _run_stages(
    solver: StagedSolver,
    whole: SlmProjection,
    windows_px: tuple[int, ...],
    conditions: ImagingConditions,
) -> tuple[Tensor, list[FitQuality]]:
    """Search on a decimated window, since frames are oversampled; then finish on all pixels."""
    masks = whole.operator.masks
    plan = CODED if len(masks) > 1 else DEFOCUSED
    geometry, search_px = conditions.geometry, conditions.object_px
    if plan is DEFOCUSED and solver.options.method == "lpr":
        # The coarser grid's period must be well beyond the window.
        required_px = round(1.8 * windows_px[0] / geometry.oversampling)
        search_px = min(max(SEARCH_OBJECT_PX, required_px), search_px)
    objects = masks.new_ones(len(whole.fidelity.energy), 1, search_px, search_px)
    sparse = whole.crop_window(windows_px[0], stride := geometry.max_stride_px)
    sparse = sparse.resize_objects(search_px).match_energy(objects)
    dense = whole.crop_window(windows_px[1], max(stride // FINISH_SAMPLES_PER_STRIDE, 1))
    noise = estimate_oversampled_noise(dense.fidelity)
    if solver.options.method == "lpr":
        solver.expect_iterations(plan.search.iteration_count + plan.finish.iteration_count)
        relaxed = sparse.with_relaxation(plan.search_relaxation)
        schedule = replace(plan.search, noise=torch.ones_like(noise))
        objects = solver.run_stage(relaxed, objects, schedule, denoise_tv).objects
        objects = _resize_fields(objects, geometry.object_px).sgn()
        if plan is CODED:
            dense, objects = _add_zero_order(dense, objects)
        else:
            dense = dense.match_energy(objects)
        # The error in radians that white noise of this misfit leaves in a least-squares fit.
        sigma = noise * math.sqrt(2 * masks[0].numel() / dense.fidelity.amplitudes[0].numel())
        relaxed = dense.with_relaxation(plan.finish_relaxation)
        schedule = replace(plan.finish, noise=sigma)
        objects = solver.run_stage(relaxed, objects, schedule, solver.denoiser).objects
    else:
        objects = run_baseline(solver, sparse, objects)
    misfits = dense.match_energy(objects).compute_misfit(objects)
    levels = torch.cat([misfits, noise], dim=1).flatten(1).tolist()
    qualities = [FitQuality.from_noise(a, b, CODED_TOLERANCE) for a, b in levels]
    return objects, [quality._replace(cause=CODED_ADVICE) for quality in qualities]


def _compute_step_size(operator: SlmOperator) -> Tensor:
    beam = compute_intensity(operator.model.pupil)
    illumination = compute_intensity(operator.masks).sum(0) * beam / beam.sum()
    return invert_illumination(illumination[None, None])


def _resize_fields(fields: Tensor, size_px: int) -> Tensor:
    """Resize the last two axes of complex `fields` to `size_px`."""
    if fields.shape[-1] == size_px:
        return fields
    parts = (
        resize_images(x.reshape(-1, *x.shape[-2:]), size_px) for x in (fields.real, fields.imag)
    )
    return torch.complex(*parts).view(*fields.shape[:-2], size_px, size_px)


def _add_zero_order(projection: SlmProjection, objects: Tensor) -> tuple[SlmProjection, Tensor]:
    """Model the unmodulated light, and give each object the piston that then fits best.

    The search omits it, since it would stall at a wrong piston.
    """
    model = projection.operator.model
    operator = replace(projection.operator, zero_order=model.response.mean() / model.first_harmonic)
    projection = replace(projection, operator=operator).match_energy(objects)
    pistons = to_phasor(torch.arange(PISTON_COUNT, device=objects.device) * math.tau / PISTON_COUNT)
    misfits = torch.stack([projection.compute_misfit(objects * piston) for piston in pistons])
    return projection, objects * pistons[misfits.argmin(0)]


def _load_frames(
    measurement: Measurement[ImagingConditions], size_px: int, device: torch.device
) -> DataFidelity:
    counts = measurement.geometry.rectify_frames(
        measurement.frames, size_px, measurement.full_scale, device
    )
    is_saturated = counts >= measurement.saturation_counts
    signal = counts - float(np.mean(measurement.dark_counts))
    signal /= get_unit_counts(measurement.full_scale)
    amplitudes = signal.add_(PEDESTAL_COUNTS).clamp_(min=0).sqrt_()
    bounds = is_saturated if is_saturated.any() else None
    return DataFidelity.from_amplitudes(amplitudes, bounds, PEDESTAL_COUNTS)


def _choose_windows(fidelity: DataFidelity, geometry: FourierGeometry) -> list[tuple[int, ...]]:
    """Return, for each object, the sides of the central squares that hold `ENERGY_FRACTIONS`."""
    signal = (fidelity.amplitudes.square() - fidelity.pedestal).sum(1).cpu().numpy()
    offsets = np.abs(np.arange(signal.shape[1]) - signal.shape[1] // 2)
    rings, windows = np.maximum.outer(offsets, offsets).ravel(), []
    min_px = (
        MIN_WINDOW_FRACTION
        * geometry.oversampling
        * np.clip(geometry.object_px, SEARCH_OBJECT_PX, 2 * SEARCH_OBJECT_PX)
    )
    for image in signal:
        enclosed = np.bincount(rings, image.ravel()).cumsum()
        sides = (
            2 * np.sum(enclosed < fraction * enclosed[-1]) + 1 for fraction in ENERGY_FRACTIONS
        )
        sides = (max(side, min_px) / WINDOW_STEP_PX for side in sides)
        windows.append(tuple(WINDOW_STEP_PX * round(side) for side in sides))
    return windows


def _centre_field(field: Tensor, conditions: ImagingConditions) -> Tensor:
    """Give a (rows, columns) `field` the aperture's size and shape, and a piston for display."""
    phase = _resize_fields(field.cpu(), conditions.object_px).angle().numpy()
    phasors = to_phasor(torch.from_numpy(centre_phase(phase, conditions.aperture_mask)))
    return torch.where(torch.from_numpy(conditions.result_mask), phasors, 0)
