"""Reconstruction from DPC frames: the weak-object solution, corrected by the full forward model."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.common.device import CPU
from models.common.errors import InputError
from models.common.memory import require_memory
from models.common.tensors import to_tensor
from models.lpr.dpc.orientation import PATCH_PX, search_orientation
from models.lpr.dpc.projection import CAUSE, MAX_UNEXPLAINED, DpcProjection, compute_unexplained
from models.lpr.dpc.pupil_fit import PupilEstimator
from models.lpr.fpm.frames import (
    Region,
    compute_bright_amplitude,
    compute_intensities,
    compute_structure,
)
from models.lpr.fpm.tiles import Mosaic, compute_offset_px, split_into_tiles
from models.lpr.solver import Schedule, StagedSolver
from models.measurement import Measurement
from models.optics.led_orientation import negate_orientation
from models.optics.microscope_modes import DpcGeometry
from models.optics.weak_object import UPSAMPLING, compute_contrast
from models.result import FitQuality, ReconstructionResult

TILE_PX, OVERLAP_PX = 256, 32
PLAIN, DENOISED = Schedule(5), Schedule(3)
_BYTES_PER_PIXEL = 60  # of the result


def reconstruct_dpc(
    measurement: Measurement[DpcGeometry], solver: StagedSolver
) -> ReconstructionResult:
    """Reconstruct one object at twice the frames' sampling. Each tile estimates its own pupil."""
    shape, device = measurement.frames.shape[2:], solver.device
    if solver.options.method == "hio" or solver.options.real:
        raise InputError("DPC recovers a complex object: leave out `real` and `method=hio`.")
    require_memory(_BYTES_PER_PIXEL * math.prod(shape) * UPSAMPLING**2, CPU)
    compute_bright_amplitude(measurement)  # rejects frames without light
    orientation = solver.options.led_orientation or measurement.geometry.led_orientation
    is_searched = not orientation
    if not orientation:
        patches = split_into_tiles(shape, PATCH_PX, 0)
        patch = max(
            patches, key=lambda region: np.diff(compute_intensities(measurement, region)).var()
        )
        local, _, contrast = _load_tile(measurement, measurement.geometry, patch, device)
        orientation = search_orientation(contrast, local).orientation
    geometry = measurement.geometry.orient_leds(orientation)
    regions, mosaic = split_into_tiles(shape, TILE_PX, OVERLAP_PX), Mosaic(shape, 2, OVERLAP_PX)
    solver.expect_iterations(len(regions) * (PLAIN.iteration_count + DENOISED.iteration_count))
    denoiser, scores = solver.denoiser if solver.options.method == "lpr" else None, []
    for region in regions:
        local, intensities, contrast = _load_tile(measurement, geometry, region, device)
        estimator = PupilEstimator(local, (contrast.shape[1], contrast.shape[2]), device)
        pupil = estimator.estimate_pupil(contrast)
        projection = DpcProjection(contrast, local, pupil, estimator.create_filter(pupil))
        solver.render = projection.render_field
        objects = solver.run_stage(projection, projection.start, PLAIN).objects
        objects = solver.run_stage(projection, objects, DENOISED, denoiser).objects
        field, residual = projection.render_field(objects), projection.compute_residual(objects)
        mosaic.add_tile(region, field * (intensities.mean() / field.abs().square().mean()).sqrt())
        fit = float(residual.var()), compute_unexplained(residual, contrast)
        scores.append([*fit, float(compute_structure(contrast).mean()), pupil.defocus_m])

    variance, unexplained, structure, defocus_m = np.transpose(scores)
    misfit = math.sqrt(variance.mean()) / 2
    quality = FitQuality(misfit, float(unexplained.max()), MAX_UNEXPLAINED, CAUSE)
    settings = {
        "modality": "dpc",
        "pixel_m": geometry.pixel_m / UPSAMPLING,
        "upsampling": UPSAMPLING,
        "defocus_m": float(defocus_m[structure.argmax()]),
        "tiles": len(regions),
        "unexplained": quality.unexplained,
        "led_orientation": orientation,
    }
    if is_searched and orientation != "identity":
        settings["geometry_note"] = (
            f"The LEDs fit with `led_orientation={orientation}`. If the phase is inverted, use "
            f"`led_orientation={negate_orientation(orientation)}`."
        )
    return solver.create_result(mosaic.compute_field(), quality, settings)


def _load_tile(
    measurement: Measurement[DpcGeometry],
    geometry: DpcGeometry,
    region: Region,
    device: torch.device,
) -> tuple[DpcGeometry, Tensor, Tensor]:
    """Return `geometry` at the centre of `region`, and its intensities and their contrast."""
    offset_px = compute_offset_px(region, measurement.frames.shape[2:])
    intensities = to_tensor(compute_intensities(measurement, region), np.float32, device)
    local = replace(geometry, led_na=geometry.compute_local_led_na(offset_px))
    return local, intensities, compute_contrast(intensities)
