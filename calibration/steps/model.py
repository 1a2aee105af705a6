"""Aperture, beam, wavefront, zero order, phase table and camera map, fitted jointly."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from calibration.capture import CalibrationCapture, StepError
from calibration.joint_fit import (
    MAX_LINEAR_FRACTION,
    MAX_WINDOW_ELEMENTS,
    Comparison,
    JointFit,
    PatternFrames,
    crop_frames,
    get_window_elements,
)
from calibration.plots import plot_curves, plot_image
from calibration.record import Calibration, Plot, StepOutput, StepResult, StepStatus
from models.common.device import resolve_device
from models.lpr.noise import estimate_oversampled_noise
from models.operators.decimated import PEDESTAL_COUNTS
from models.optics.fidelity import DataFidelity
from models.optics.legendre import evaluate_surface
from models.optics.objects import create_kernel_phase, resize_images
from models.optics.parameters import BenchParameters
from models.optics.pupil import create_bench_pupil
from models.optics.sensor import get_noise_floor_counts

PATTERN_COUNT = 72
KNOT_COUNTS = 5, 8, 11, 14
"""Of the patterns' sides, which keep their light inside a window of `MAX_WINDOW_ELEMENTS`."""
ITERATION_COUNTS = 200, 200, 100
"""Without the pupil's residual, with it, and on all frames if they are few."""
BLUR_ELEMENTS, VALIDATION_GRID_SIZE = 1.2, 128
MAX_RESIDUAL_MISFIT_RATIO = 0.98
"""The residual is kept if it lowers the validation frames' misfit to this fraction."""
MAX_REFIT_FRAME_COUNT = 24
"""Up to this many frames, the validation frames finally join the fit."""
MIN_GOOD_AGREEMENT, MIN_AGREEMENT = 0.88, 0.7
MAX_SATURATED_FRACTION = 0.25
"""Of the fitted window."""
NO_SIGNAL_MESSAGE = "The frames hold no usable signal. Check the laser and the exposure."


def run_step(capture: CalibrationCapture, device: str | None = None) -> StepOutput:
    """Capture random patterns under the default lens, and fit the forward model on `device`.

    Validation patterns wrap at 2 pi, as in an acquisition. The others reflect at black and white,
    since pixel crosstalk blurs a wrap, which would bias the ends of the phase table.
    """
    calibration, rng, patterns = capture.calibration, torch.Generator().manual_seed(0), []
    optics, object_px = calibration.conditions.optics, calibration.conditions.object_px
    kernel = create_kernel_phase(optics.create_geometry(None, object_px))
    window = min(
        get_window_elements(object_px),
        2 * capture.visible_radius_px / capture.calibration.element_px,
    )
    for index, is_validation in enumerate(_create_validation_mask(PATTERN_COUNT)):
        knot_count = KNOT_COUNTS[(index + index // 12) % len(KNOT_COUNTS)]
        size = max(3, round(knot_count * window / MAX_WINDOW_ELEMENTS))
        phase = resize_images(math.tau * torch.rand(1, size, size, generator=rng), object_px)[0]
        reflected = ((phase * 1.5 + kernel) / math.tau + index / 7).remainder(2).sub(1).abs()
        grey = (255 * reflected).byte().numpy()
        patterns.append(capture.apply_lut(phase + kernel) if is_validation else grey)
    capture.set_roi(1.1 * get_window_elements(object_px) * capture.calibration.element_px + 4)
    capture.adjust_exposure(capture.embed_in_aperture(patterns[0]), 0.8, 10)
    signals = [capture.capture_signal(capture.embed_in_aperture(grey)) for grey in patterns]
    frames = torch.tensor(np.array(signals)) + calibration.dark_counts
    data = PatternFrames(torch.tensor(np.array(patterns)), frames, capture.roi[:2])
    return fit_model(data, calibration, device, lambda: capture.report_frames(0))


def fit_model(
    data: PatternFrames,
    calibration: Calibration,
    device: str | None,
    check_cancelled: Callable[[], None] = lambda: None,
) -> StepOutput:
    """Fit the bench to `data`, and score it on frames that are held out if there are several."""
    is_saturated = _crop_window(data, calibration) >= MAX_LINEAR_FRACTION * calibration.full_scale
    if (
        fraction := int(is_saturated.count_nonzero()) / is_saturated.numel()
    ) > MAX_SATURATED_FRACTION:
        raise StepError(f"{fraction:.0%} of the frames' centre is saturated. Reduce the exposure.")
    all_indices, target = torch.arange(count := len(data.frames)), resolve_device(device)
    is_held_out = _create_validation_mask(count)
    training = all_indices[~is_held_out] if count > 1 else all_indices
    validation, fit = all_indices[is_held_out], JointFit(data, calibration, target)

    def apply_estimate(indices: Tensor) -> Calibration:
        if not fit.register_frames(indices, 0).misfit.isfinite():
            raise StepError(NO_SIGNAL_MESSAGE)
        is_measured = "sensor" in calibration.findings
        dark_counts = calibration.dark_counts if is_measured else fit.get_dark_counts()
        return calibration.updated(bench=fit.get_parameters(indices), dark_counts=dark_counts)

    def validate_estimate() -> Comparison:
        """Predict on a finer grid and without nuisance parameters, as a solver does."""
        estimate = apply_estimate(training)
        check = JointFit(data.select(validation), estimate, target, VALIDATION_GRID_SIZE)
        return check.register_frames(torch.arange(len(validation)))

    fit.estimate.release_aperture()
    fit.minimise_misfit(training, ITERATION_COUNTS[0], check_cancelled, BLUR_ELEMENTS)
    parametric_state, comparison = copy.deepcopy(fit.estimate.state_dict()), validate_estimate()
    fit.minimise_misfit(training, ITERATION_COUNTS[1], check_cancelled, fits_residual=True)
    free_form = validate_estimate()
    if has_residual := bool(free_form.misfit < MAX_RESIDUAL_MISFIT_RATIO * comparison.misfit):
        comparison = free_form
    else:
        fit.estimate.load_state_dict(parametric_state)
    if not math.isfinite(agreement := 1 - float(comparison.misfit)):
        raise StepError(NO_SIGNAL_MESSAGE)
    if 1 < count <= MAX_REFIT_FRAME_COUNT:
        fit.shifts[validation] = fit.shifts[training].mean(0)
        fit.register_frames(validation)
        training = all_indices
        fit.minimise_misfit(
            training,
            ITERATION_COUNTS[2],
            check_cancelled,
            fits_residual=has_residual,
            rate_factor=0.5,
        )

    fitted, object_px = apply_estimate(training), calibration.conditions.object_px
    verdict, text = _judge_agreement(agreement, len(validation) if count > 1 else 0)
    text += f" {_describe_bench(fitted.bench, object_px)}"
    if count > 1:
        jitter_elements = float(fit.shifts[training].var(0).mean().sqrt())
        text += f" Jitter {jitter_elements * calibration.element_px:.2f} pixels RMS."
    changes = {
        "bench": fitted.bench,
        "agreement": agreement,
        "noise_misfit": _estimate_noise(data.select(validation), fitted),
        "dark_counts": fitted.dark_counts,
    }
    plots = _plot_fit(comparison, fitted.bench, object_px)
    return changes, StepResult(verdict=verdict, text=text, plots=plots)


def _create_validation_mask(count: int) -> Tensor:
    """Hold out every sixth frame, or the last of fewer."""
    return torch.arange(count) % 6 == min(5, count - 1)


def _crop_window(data: PatternFrames, calibration: Calibration) -> Tensor:
    side_px = get_window_elements(calibration.conditions.object_px) * calibration.element_px
    return crop_frames(data, calibration.axis_px, round(side_px))[0]


def _estimate_noise(data: PatternFrames, calibration: Calibration) -> float:
    """Return the misfit that sensor noise gives the fitted window of `data`'s frames."""
    counts, full_scale = _crop_window(data, calibration)[None], calibration.full_scale
    signal = (counts - calibration.dark_counts) / get_noise_floor_counts(full_scale)
    amplitudes = (signal + PEDESTAL_COUNTS).clamp_min(1).sqrt()
    is_saturated = counts >= MAX_LINEAR_FRACTION * full_scale
    fidelity = DataFidelity.from_amplitudes(amplitudes, is_saturated, PEDESTAL_COUNTS)
    return float(estimate_oversampled_noise(fidelity).nan_to_num(0, 0, 0))


def _judge_agreement(agreement: float, held_out_count: int) -> tuple[StepStatus, str]:
    text = f"Predicted and measured frames agree to {agreement:.1%} on "
    text += (
        f"{held_out_count} validation pattern{'s' * (held_out_count > 1)}."
        if held_out_count
        else "the only frame, which was fitted; use three or more frames to validate the fit."
    )
    if agreement >= MIN_GOOD_AGREEMENT:
        return "good" if held_out_count else "doubtful", text
    return "doubtful" if agreement >= MIN_AGREEMENT else "failed", text + (
        " The residual is high. Check that the aperture is close to the SLM, and look for stray "
        "reflections, dust and vibration."
    )


def _describe_bench(bench: BenchParameters, object_px: int) -> str:
    is_lit = (amplitude := create_bench_pupil(bench, object_px).abs()) > 0.2 * amplitude.max()
    wavefront, table = evaluate_surface(bench.wavefront_rad, object_px), bench.phase_table_rad
    return (
        f"The aperture is {bench.aperture.describe(object_px)}. Wavefront "
        f"{wavefront[is_lit].std() / math.tau:.2f} waves RMS, zero order "
        f"{math.hypot(*bench.zero_order):.2f} in amplitude, modulation depth "
        f"{(table[-1] - table[0]) / math.pi:.2f}π."
    )


def _plot_fit(comparison: Comparison, bench: BenchParameters, object_px: int) -> list[Plot]:
    amplitude = create_bench_pupil(bench, object_px).abs()
    wavefront = evaluate_surface(bench.wavefront_rad, object_px) * (amplitude > 0)
    return [
        plot_image("Predicted amplitude", comparison.predicted[0].cpu()),
        plot_image("Measured amplitude", comparison.measured[0].cpu()),
        plot_image("Beam amplitude", amplitude / amplitude.max()),
        plot_image("Wavefront, rad", wavefront),
        plot_curves("Phase, rad", "grey level", {"fitted": (range(256), bench.phase_table_rad)}),
    ]
