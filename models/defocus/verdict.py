"""Whether a phase explains its defocused frame, and what to do if it does not."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from models.common.errors import InputError
from models.defocus.aberration import compute_detail_fraction
from models.defocus.frames import DefocusedFrames
from models.result import DOUBTFUL_MARGIN, FitQuality


class Tolerance(NamedTuple):
    """Limits on the residual beyond noise and the calibration's error."""

    flat_fraction: float
    """Of a flat phase's residual."""
    misfit: float
    """A method that minimises the residual can fit a wrong object too, though less closely."""


DIRECT, REFINED = Tolerance(0.43, math.inf), Tolerance(0.3, math.inf)
UNROLLED, PROJECTED, ALTERNATING = (
    Tolerance(0.3, 0.07),
    Tolerance(0.3, 0.105),
    Tolerance(0.11, 0.105),
)
NOISE_MARGIN, MIN_NOISE_CONTRAST, MIN_MODEL_CONTRAST = 1.1, 0.45, 2.0
"""An object is evident if a flat phase's residual exceeds these multiples of the two errors."""
MIN_DETAIL_FRACTION, MIN_CALIBRATED_DETAIL_FRACTION, MIN_MODEL_ERROR = 0.78, 0.95, 0.005
"""The second applies where the calibration shows a bench imperfect enough to have jitter."""
SAMPLED_WINDOW, CENTRE_WINDOW, MAX_SATURATED_FRACTION, MIN_PEAK_DEVIATIONS = 128, 32, 0.5, 20
_DOUBTFUL = (1 + DOUBTFUL_MARGIN) / 2

_NO_CONTRAST = "No object stands out from the noise. If there is one, increase the exposure."
_ABERRATION = (
    "Much of this phase is a tilt or a lens, which an unsteady beam or a wrong focal length also "
    "gives. If the object is not, check the defocus lens and the profile, and calibrate the bench."
)
_UNFAMILIAR = "The object is unlike SiSPRNet's training images: use the unrolled network."
_UNCALIBRATED = (
    "Calibrate the bench, and check the optics in its profile. If simple objects fit, this one is "
    "too strong or too fine for one frame."
)
_TOO_STRONG = (
    "The object may be too strong or too fine for one frame: reduce its phase range, or use coded "
    "masks. If simple objects fail too, calibrate the bench."
)


def assess_phases(
    frames: DefocusedFrames, phase: Tensor, tolerance: Tolerance, amplitude: Tensor | None = None
) -> list[FitQuality]:
    """Judge (objects, 1, n, n) phases against a flat one, the noise and the calibration's error."""
    conditions, model_error = frames.conditions, frames.conditions.unexplained_misfit
    cause = _UNCALIBRATED if model_error is None else _TOO_STRONG
    if tolerance in (DIRECT, REFINED):
        cause = _UNFAMILIAR + " If it is like them, calibrate the bench." * (model_error is None)
    is_steady = (model_error or 0) < MIN_MODEL_ERROR
    min_detail = MIN_DETAIL_FRACTION if is_steady else MIN_CALIBRATED_DETAIL_FRACTION
    columns = (
        frames.compute_misfit(phase, amplitude),
        frames.flat_misfit,
        frames.noise_misfit,
        compute_detail_fraction(phase, torch.from_numpy(conditions.aperture_mask).to(phase.device)),
    )
    qualities = []
    for misfit, flat, noise, detail in torch.stack(columns, 1).tolist():
        floor = math.hypot(NOISE_MARGIN * noise, model_error or 0)
        excess, contrast = (math.sqrt(max(x**2 - floor**2, 0)) for x in (misfit, flat))
        min_contrast = math.hypot(
            MIN_NOISE_CONTRAST * noise, MIN_MODEL_CONTRAST * (model_error or 0)
        )
        ratio, advice = excess / max(contrast, min_contrast, 1e-9), cause
        level = ratio / tolerance.flat_fraction
        if model_error is None:  # the bench's own error may be most of the residual
            level = min(level, max(ratio / DIRECT.flat_fraction, _DOUBTFUL))
        level = max(level, min(excess / tolerance.misfit, _DOUBTFUL))
        if contrast < min_contrast:
            level, advice = max(level, _DOUBTFUL) if misfit > 2 * floor else _DOUBTFUL, _NO_CONTRAST
        elif detail < min_detail and level <= 1:
            level, advice = _DOUBTFUL, _ABERRATION
        qualities.append(FitQuality(misfit, level, 1, advice))
    return qualities


def check_exposure(frames: DefocusedFrames) -> InputError | None:
    """Return why the frame of one object cannot be reconstructed, if it cannot."""
    samples = frames.get_samples(SAMPLED_WINDOW).crop(CENTRE_WINDOW)
    if (saturated := float(samples.is_lower_bound.float().mean())) > MAX_SATURATED_FRACTION:
        return InputError(
            f"{saturated:.0%} of the frame's centre is saturated or missing: reduce the exposure."
        )
    if frames.get_samples(SAMPLED_WINDOW).intensity.max() < MIN_PEAK_DEVIATIONS * samples.noise:
        return InputError(
            "The frame's centre is too dark to reconstruct. It must hold raw counts: "
            "check the beam, or increase the exposure."
        )
    return None
