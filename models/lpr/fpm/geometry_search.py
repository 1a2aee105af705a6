"""The search for the LED table's orientation, the order of its frames and gross misalignment.

Three tests of rising cost narrow the candidates: which frames are bright, how well a weak object
explains those, and a short reconstruction of a small patch. A table and its negative explain the
frames equally well, so only one of each pair is a candidate.
"""

import math
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import to_tensor
from models.denoisers.tv import denoise_tv
from models.lpr.fpm.alignment import estimate_alignment
from models.lpr.fpm.assessment import assess_tiles
from models.lpr.fpm.correction import GeometryCorrection, SignSource
from models.lpr.fpm.estimate import MicroscopeEstimate
from models.lpr.fpm.focus import WeakObjectFit, fit_weak_object
from models.lpr.fpm.frames import (
    INNER_NA,
    FpmMeasurement,
    compute_intensities,
    compute_mean_intensities,
    count_misplaced_frames,
    crop_measurement,
    find_detailed_region,
    select_leds,
)
from models.lpr.fpm.projection import FpmStage, ProximalProjection, run_stage
from models.lpr.fpm.pupil import compute_defocus_scale
from models.lpr.fpm.tiles import TileBatch, compute_offset_px
from models.lpr.solver import Schedule, StagedSolver
from models.optics.led_orientation import (
    ORIENTATIONS,
    LedOrientation,
    apply_orientation,
    list_frame_orders,
    negate_orientation,
)
from models.optics.microscope import FloatArray, FpmGeometry, compute_led_tangents

TRIAL = FpmStage(Schedule(3, 4, 1.5), 6, momentum=0.85, proximal_weight=0.5, noise_exponent=0.5)
_SCREENING_PX, _SCREENING_FREQUENCY_COUNT, _TRIAL_PX = 96, 300, 32
_MIN_TRIAL_LED_COUNT, _MAX_TRIAL_COUNT = 21, 8
_MIN_BRIGHTNESS_RATIO, _MAX_WEAK_RESIDUAL_RATIO = 0.85, 1.3
"""A candidate passes a test if its score is within this multiple of the best."""
_REPLACEMENT_RATIO, _TIE_RATIO = 1.5, 1.05
"""Of the trial's residuals: that which rejects the given table, and that within which two tie."""
_MAX_ADOPTED_UNEXPLAINED, _NOISE_UNEXPLAINED = 0.5, 0.005
_MAX_ALIGNED_RESIDUAL = 0.15
"""Of the weak object's fit. Above it, the array's rotation and distance and the NA are searched."""
_CALIBRATED_NA, _DUPLICATE_NA = 0.25, 0.02
"""In units of the objective's NA: a table this near the given one, or any other, is the same."""
_MIN_DEFOCUS_RAD, _MIN_SAMPLE_EVIDENCE = 0.15, 0.6


class _Candidate(NamedTuple):
    """A correction, and what it gives on the patch."""

    correction: GeometryCorrection
    geometry: FpmGeometry
    fit: WeakObjectFit


def search_geometry(
    measurement: FpmMeasurement, solver: StagedSolver, unit: float
) -> GeometryCorrection:
    """Return the correction that explains the frames far better, or else one without changes."""
    geometry = measurement.geometry
    orientation = solver.options.led_orientation or geometry.led_orientation
    corrections = list_corrections(geometry, orientation)
    region = find_detailed_region(measurement, _SCREENING_PX)
    offset_px = compute_offset_px(region, measurement.frames.shape[2:])
    patch, means = crop_measurement(measurement, region), compute_mean_intensities(measurement)
    amplitudes = to_tensor(compute_intensities(patch), np.float32, solver.device).sqrt_()

    def screen_correction(correction: GeometryCorrection) -> _Candidate:
        corrected = correction.apply_to(geometry)
        local = replace(corrected, led_na=corrected.compute_local_led_na(offset_px))
        led_na = to_tensor(local.led_na, np.float32, solver.device)
        fit = fit_weak_object(amplitudes, led_na, local, _SCREENING_FREQUENCY_COUNT)
        return _Candidate(correction, replace(local, led_distance_m=None), fit)

    sines = np.array([c.apply_to(geometry).led_sines for c in corrections]) / geometry.na
    scores = np.interp(sines, [0.8, 1.2], [1, 0]) @ means
    is_plausible = scores >= _MIN_BRIGHTNESS_RATIO * scores.max()
    screened = [*map(screen_correction, compress(corrections, is_plausible))]
    given = screened[0] if is_plausible[0] else screen_correction(corrections[0])
    best = min(screened, key=lambda candidate: candidate.fit.residual)
    limit = _MAX_WEAK_RESIDUAL_RATIO * best.fit.residual
    finalists = [c for c in screened if c.fit.residual <= limit][:_MAX_TRIAL_COUNT]

    aligned = []
    if best.fit.residual > _MAX_ALIGNED_RESIDUAL or count_misplaced_frames(best.geometry, means):
        for base in [best] if finalists[0] is best else [finalists[0], best]:
            if alignment := estimate_alignment(amplitudes, base.correction.apply_to(geometry)):
                aligned.append(screen_correction(base.correction._replace(alignment=alignment)))

    winner, field = given, None
    if others := [c for c in finalists if c is not given] + aligned:
        defocus_m = min([best, *aligned], key=lambda c: c.fit.residual).fit.defocus_m
        candidates, blur_px = [given, *others], abs(defocus_m) * geometry.na / geometry.pixel_m
        errors, fields = _run_trials(patch, solver, candidates, unit, blur_px)
        first_aligned = len(candidates) - len(aligned)
        index = _select_winner(errors, range(1, first_aligned), 0)
        index = _select_winner(errors, range(first_aligned, len(candidates)), index)
        winner, field = candidates[index], fields[index]
    if orientation:
        return winner.correction._replace(sign_source="setting")
    return _resolve_sign(winner, field)


def list_corrections(
    geometry: FpmGeometry, orientation: LedOrientation | None = None
) -> list[GeometryCorrection]:
    """Return one for each distinct table, up to its sign, from the given one to the rarest."""
    orders = {"given": np.arange(len(geometry.led_na))}
    orders |= list_frame_orders(compute_led_tangents(geometry.led_na))
    corrections: list[GeometryCorrection] = []
    tables: list[FloatArray] = []
    for order, leds in orders.items():
        for name in [orientation] if orientation else ORIENTATIONS[::2]:
            led_na = apply_orientation(geometry.led_na[leds], name) / geometry.na
            errors = [min(abs(led_na - t).max(), abs(led_na + t).max()) for t in tables]
            if not tables or (errors[0] > _CALIBRATED_NA and min(errors) > _DUPLICATE_NA):
                corrections.append(GeometryCorrection(name, order, leds))
                tables.append(led_na)
    return corrections


def _run_trials(
    patch: FpmMeasurement,
    solver: StagedSolver,
    candidates: list[_Candidate],
    unit: float,
    blur_px: float,
) -> tuple[FloatArray, list[Tensor]]:
    """Reconstruct the same frames with each candidate; return their residuals and objects."""
    sines = np.array([c.geometry.led_sines / c.geometry.na for c in candidates])
    limits = np.sort(sines)[:, :_MIN_TRIAL_LED_COUNT][:, -1:].clip(INNER_NA)
    is_used = (sines <= limits).any(axis=0)
    region = find_detailed_region(patch, _TRIAL_PX + 2 * math.ceil(blur_px))
    errors: list[float] = []
    fields: list[Tensor] = []
    for _, group in groupby(candidates, lambda c: c.geometry.na):  # a batch shares its pupil
        _, geometries, fits = zip(*group, strict=True)
        tables = [geometry.led_na[is_used] for geometry in geometries]
        frames = select_leds(replace(patch, geometry=geometries[0]), is_used)
        regions, device = [region] * len(tables), solver.device
        tiles = TileBatch.from_regions(frames, regions, unit, blur_px / 2, device, tables)
        tiles = replace(
            tiles, upsampling=replace(tiles.geometry, led_na=np.vstack(tables)).upsampling
        )
        estimate = MicroscopeEstimate.from_nominal(tiles, 0)
        defoci_rad = [fit.defocus_m * compute_defocus_scale(tiles.geometry) for fit in fits]
        estimate.pupil_terms[:, 0] = estimate.pupil_terms.new_tensor(defoci_rad)
        objects = tiles.create_initial_objects()
        projection = ProximalProjection(tiles, estimate, objects, TRIAL, refine=True)
        objects = run_stage(solver, projection, objects, TRIAL.schedule, denoise_tv)
        errors += assess_tiles(tiles, projection.estimate, objects).unexplained.tolist()
        fields += tiles.crop_margin(objects[:, 0])
    return np.clip(errors, 0, None) + _NOISE_UNEXPLAINED, fields


def _select_winner(errors: FloatArray, challengers: range, incumbent: int) -> int:
    """Return the index of the first best challenger, unless the incumbent is nearly as good."""
    lowest = errors[challengers].min(initial=np.inf)
    if not lowest < min(errors[incumbent] / _REPLACEMENT_RATIO, _MAX_ADOPTED_UNEXPLAINED):
        return incumbent
    return next(index for index in challengers if errors[index] <= _TIE_RATIO * lowest)


def _resolve_sign(winner: _Candidate, field: Tensor | None) -> GeometryCorrection:
    """The sample, the trial's `field`, is only evidence: it never overrides a table that fits."""
    correction, geometry, (defocus_m, _) = winner
    evidence, stated_m = 0.0, geometry.defocus_m or 0
    smaller_m, larger_m = sorted(map(abs, (stated_m, defocus_m)))
    source: SignSource = "table"
    if smaller_m > max(_MIN_DEFOCUS_RAD / compute_defocus_scale(geometry), larger_m / 3):
        evidence, source = stated_m * defocus_m, "defocus"
    elif field is not None and correction[:2] != ("identity", "given"):
        score = score_phase_sign(field)
        evidence, source = (
            (score, "sample") if abs(score) > _MIN_SAMPLE_EVIDENCE else (0, "assumed")
        )
    orientation = negate_orientation(correction.orientation) if evidence < 0 else None
    return correction._replace(
        orientation=orientation or correction.orientation, sign_source=source
    )


def score_phase_sign(field: Tensor) -> float:
    """Return evidence, about 1 if strong, that `field` (rows, columns) is not the conjugate object.

    Matter mostly absorbs where it delays light, and covers less area than its background.
    """
    relative = field / field.mean()
    parts = torch.stack([-relative.abs(), relative.angle()]).flatten(1)
    absorption, phase = F.normalize(parts - parts.mean(1, keepdim=True))
    skewness = (phase**3).sum() * math.sqrt(len(phase))
    return float(absorption @ phase + skewness / 2)
