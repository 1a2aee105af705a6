"""Reconstruction from Fourier ptychographic frames."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.common.device import CPU
from models.common.errors import InputError
from models.common.memory import GPU_BYTES_PER_PIXEL, require_memory, split_batch
from models.common.tensors import EPSILON, to_phasor
from models.denoisers.tv import denoise_tv
from models.lpr.fpm.assessment import TileScores, assess_tiles, judge_fit
from models.lpr.fpm.defects import mask_defective_pixels
from models.lpr.fpm.estimate import MicroscopeEstimate
from models.lpr.fpm.focus import estimate_defocus
from models.lpr.fpm.frames import (
    INNER_NA,
    FpmMeasurement,
    compute_bright_amplitude,
    find_detailed_region,
    find_informative_leds,
    select_leds,
)
from models.lpr.fpm.geometry_search import search_geometry
from models.lpr.fpm.projection import FpmStage, ProximalProjection, SequentialProjection, run_stage
from models.lpr.fpm.pupil import compute_defocus_scale
from models.lpr.fpm.tiles import Mosaic, TileBatch, split_into_tiles
from models.lpr.solver import Schedule, StagedSolver
from models.optics.fpm import resample_field, to_spectrum
from models.result import ReconstructionResult

CALIBRATION_TILE_PX = 128
"""The side of the tile that the microscope is calibrated on, before any allowance for blur."""
TILE_PX, NEAR_LED_TILE_PX, OVERLAP_PX = 512, 256, 32
"""Tiles are smaller where the angles of illumination are known to change across the field."""

COARSE = FpmStage(Schedule(6, 6, 1.5), 6, momentum=0.9, proximal_weight=0.5, noise_exponent=0.5)
CALIBRATION = FpmStage(
    Schedule(3, 2, 2), 2, momentum=0.8, proximal_weight=1, noise_exponent=1, pupil_momentum=0.85
)
FINE = FpmStage(
    Schedule(4, 1.5, 0.7), 3, 0.7, proximal_weight=0.5, noise_exponent=1, min_improvement=0.03
)
BASELINE = Schedule(10)
MAX_CALIBRATION_COUNT, PUPIL_TOLERANCE_RAD = 8, 0.006
"""The calibration stage repeats until it changes the pupil's terms by less than the tolerance."""
_MAX_OPAQUE_AMPLITUDE = 0.05  # of the bright field's


@torch.inference_mode()
def reconstruct_fpm(measurement: FpmMeasurement, solver: StagedSolver) -> ReconstructionResult:
    """Reconstruct one object, `geometry.upsampling` times the shape of a frame.

    Masks defective pixels, corrects the geometry, estimates the defocus, calibrates the microscope
    on one tile, then solves and stitches all tiles. A preview shows a batch's first tile.
    """
    geometry, options, device = measurement.geometry, solver.options, solver.device
    if options.method == "hio":
        raise InputError("HIO needs a support, which FPM has not; use `method=lpr` or `method=ap`.")
    shape = measurement.frames.shape[2:]
    tile_px = NEAR_LED_TILE_PX if geometry.led_distance_m else TILE_PX
    tile_bytes = _require_tile_memory(measurement, tile_px, device)
    measurement, is_defective = mask_defective_pixels(measurement)
    unit = compute_bright_amplitude(measurement)
    correction = search_geometry(measurement, solver, unit)
    geometry = correction.apply_to(geometry)
    measurement, upsampling = replace(measurement, geometry=geometry), geometry.upsampling
    is_used = np.ones(len(geometry.led_na), bool)
    if options.method == "lpr":
        is_used = find_informative_leds(measurement, device)
    if not is_used.all():
        measurement = select_leds(measurement, is_used)

    def load_detailed_tile(blur_px: float) -> TileBatch:
        region = find_detailed_region(measurement, CALIBRATION_TILE_PX + 4 * math.ceil(blur_px))
        return TileBatch.from_regions(measurement, [region], unit, blur_px, device)

    defocus_m = estimate_defocus(load_detailed_tile(0))
    blur_px = abs(defocus_m) * geometry.na / geometry.pixel_m
    overlap_px = min(OVERLAP_PX + 2 * math.ceil(blur_px), tile_px // 2)
    regions = split_into_tiles(shape, tile_px, overlap_px)
    # The tiles take half of the device's budget, and the chunks of their LEDs the rest.
    batches = split_batch(len(regions), 2 * tile_bytes // GPU_BYTES_PER_PIXEL, device)
    solver.expect_iterations(_count_iterations(solver, len(batches)))

    tiles, defocus_scale = load_detailed_tile(blur_px), compute_defocus_scale(geometry)
    pupil, calibrated = tiles.pupil, calibrate_microscope(solver, tiles, defocus_m * defocus_scale)
    mosaic, scores = Mosaic(shape, upsampling, overlap_px), []
    for batch in batches:
        tiles = TileBatch.from_regions(measurement, regions[batch], unit, blur_px, device)
        # Focus and aberrations vary across a wide field of view.
        objects, estimate = reconstruct_tiles(solver, tiles, calibrated, refine=len(regions) > 1)
        scores.append(assess_tiles(tiles, estimate, objects))
        if options.method == "lpr" and not options.real:
            objects = flatten_opaque_phase(tiles, estimate, objects)
        tiles = replace(tiles, upsampling=upsampling)  # that of all LEDs, also the unused ones
        fields = tiles.crop_margin(resample_field(objects[:, 0], tiles.object_shape)) * unit
        for region, field in zip(regions[batch], fields, strict=True):
            mosaic.add_tile(region, field)

    field = mosaic.compute_field().real.clamp(min=0) if options.real else mosaic.compute_field()
    all_scores = TileScores.from_batches(scores)
    quality = judge_fit(measurement, all_scores, correction.sign_source == "setting")
    settings = {
        "modality": "fpm",
        "pixel_m": geometry.pixel_m / upsampling,
        "upsampling": upsampling,
        "defocus_m": float(calibrated.pupil_terms[0, 0]) / defocus_scale,
        "pupil_step_na": pupil.na_steps.tolist(),
        "tiles": len(regions),
        "unexplained": quality.unexplained,
        "unexplained_frame_count": int(all_scores.outlier_count.median()),
        "defective_pixel_count": int(is_defective.sum()),
        **correction.get_settings(),
        "geometry_note": " ".join(correction.list_notes() + all_scores.list_notes()),
    }
    led_na, led_brightness = geometry.led_na.astype(np.float64), np.ones(len(is_used))
    led_na[is_used] += calibrated.shifts_na[0].cpu().numpy()
    led_brightness[is_used] = (2 * calibrated.log_gains[0]).exp().cpu().numpy()
    return solver.create_result(
        field,
        quality,
        settings,
        pupil=pupil.compute_transmission(calibrated.pupil_terms)[0].cpu().numpy(),
        spectrum=to_spectrum(field).abs().numpy(),
        led_na=led_na,
        led_brightness=led_brightness,
        frames_used=is_used,
    )


def calibrate_microscope(
    solver: StagedSolver, tile: TileBatch, defocus_rad: float
) -> MicroscopeEstimate:
    """Fit the microscope to one `tile`; return it with the LEDs in the measurement's order."""
    estimate, order = MicroscopeEstimate.from_nominal(tile, defocus_rad), tile.led_indices.argsort()
    if solver.options.method == "ap":
        return estimate._replace(backgrounds=0 * estimate.backgrounds).reorder_leds(order)
    objects, estimate = _run_coarse_stage(solver, tile, estimate, refine=True)
    projection = ProximalProjection(tile, estimate, objects, CALIBRATION, True, solver.options.real)
    for remaining in reversed(range(MAX_CALIBRATION_COUNT)):
        previous_terms = projection.estimate.pupil_terms
        objects = run_stage(solver, projection, objects, CALIBRATION.schedule, denoise_tv)
        if (projection.estimate.pupil_terms - previous_terms).norm() < PUPIL_TOLERANCE_RAD:
            solver.expected_iteration_count -= remaining * CALIBRATION.schedule.iteration_count
            break
    return projection.estimate.reorder_leds(order)


def reconstruct_tiles(
    solver: StagedSolver, tiles: TileBatch, calibrated: MicroscopeEstimate, refine: bool
) -> tuple[Tensor, MicroscopeEstimate]:
    """Return the objects (tiles, 1, *object_shape) and their microscopes, without synchronising.

    With `refine`, each tile fits its own pupil and LEDs, starting from `calibrated`.
    """
    estimate, real = calibrated.reorder_leds(tiles.led_indices), solver.options.real
    if solver.options.method == "ap":
        baseline = SequentialProjection(tiles, estimate, real)
        return run_stage(solver, baseline, tiles.create_initial_objects(), BASELINE), estimate
    objects, estimate = _run_coarse_stage(solver, tiles, estimate, refine)
    projection = ProximalProjection(tiles, estimate, objects, FINE, refine, real)
    objects = run_stage(solver, projection, objects, FINE.schedule, solver.denoiser)
    return objects, projection.estimate


def flatten_opaque_phase(tiles: TileBatch, estimate: MicroscopeEstimate, objects: Tensor) -> Tensor:
    """Fade the phase to each tile's mean where the amplitude is below the noise: it is random."""
    variance = tiles.compute_bright_median(estimate.variances) / tiles.is_bright.sum(1, True)
    limit = (tiles.upsampling / 2 * variance.sqrt()).clamp(max=_MAX_OPAQUE_AMPLITUDE)
    amplitudes, piston = objects.abs(), tiles.crop_margin(objects).mean((2, 3), True).sgn()
    confidence = 1 / (1 + (limit[..., None, None] / (amplitudes + EPSILON)) ** 6)
    return amplitudes * to_phasor(torch.lerp(piston * amplitudes, objects, confidence + 0j).angle())


def _run_coarse_stage(
    solver: StagedSolver, tiles: TileBatch, estimate: MicroscopeEstimate, refine: bool
) -> tuple[Tensor, MicroscopeEstimate]:
    """The phase's low frequencies need many sweeps, but only the inner LEDs and a small grid."""
    count = int((tiles.geometry.led_sines < INNER_NA * tiles.geometry.na).sum())
    inner = tiles.select_inner_leds(count, upsampling=1 + tiles.geometry.subpixel_count)
    objects, start = inner.create_initial_objects(), estimate.select_inner_leds(count)
    projection = ProximalProjection(inner, start, objects, COARSE, refine, solver.options.real)
    objects = run_stage(solver, projection, objects, COARSE.schedule, denoise_tv)
    estimate = estimate.merge_inner_leds(projection.estimate)
    return resample_field(objects, tiles.object_shape), estimate


def _count_iterations(solver: StagedSolver, batch_count: int) -> int:
    """Return the most iterations that calibration and `batch_count` batches of tiles take."""
    if solver.options.method == "ap":
        return batch_count * BASELINE.iteration_count
    coarse, calibration, fine = (s.schedule.iteration_count for s in (COARSE, CALIBRATION, FINE))
    return coarse + MAX_CALIBRATION_COUNT * calibration + batch_count * (coarse + fine)


def _require_tile_memory(measurement: FpmMeasurement, tile_px: int, device: torch.device) -> int:
    """Return the bytes per tile; raise `InputError` unless one tile and the result fit."""
    _, led_count, *shape = measurement.frames.shape
    area_ratio = measurement.geometry.upsampling**2
    tile_bytes = math.prod(min(tile_px, n) for n in shape) * (10 * led_count + 200 * area_ratio)
    require_memory(tile_bytes, device)
    require_memory(tile_bytes + 60 * math.prod(shape) * area_ratio + measurement.frames.nbytes, CPU)
    return tile_bytes
