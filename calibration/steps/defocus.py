"""A stronger lens reduces saturation, but spreads light beyond the network's crop."""

import numpy as np
import torch

from calibration.capture import CalibrationCapture
from calibration.plots import plot_curves
from calibration.record import StepOutput, StepResult
from drivers.camera import Roi
from models.optics.geometry import PhaseRange
from models.optics.legendre import evaluate_surface
from models.optics.objects import create_kernel_phase, create_object_phase
from models.optics.sensor import get_noise_floor_counts, get_saturation_counts
from models.sisprnet.card import DEFAULT_CROP_PX

FOCAL_LENGTH_FACTORS = 0.25, 0.35, 0.5, 0.7, 1, 1.5, 2.5, 5
"""Of the default lens."""
MIN_SIGNAL_TO_NOISE = 10


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Capture one object under each lens, at the default lens's exposure. Changes nothing."""
    calibration, default = capture.calibration, FOCAL_LENGTH_FACTORS.index(1)
    optics, object_px = calibration.conditions.optics, calibration.conditions.object_px
    focal_lengths_mm = np.multiply(
        FOCAL_LENGTH_FACTORS, optics.compute_default_defocus_mm(object_px)
    )
    crop_px = round(DEFAULT_CROP_PX * optics.create_geometry(None, object_px).frame_scale)
    image = torch.rand(1, 10, 10, generator=torch.Generator().manual_seed(0))
    phase = create_object_phase(image, PhaseRange(), object_px)[0]
    phase -= evaluate_surface(calibration.bench.wavefront_rad, object_px)
    lenses = (create_kernel_phase(optics.create_geometry(mm, object_px)) for mm in focal_lengths_mm)
    patterns = [capture.embed_in_aperture(capture.apply_lut(phase + lens)) for lens in lenses]
    capture.set_roi(3 * crop_px)
    capture.adjust_exposure(patterns[default], 0.9, 10)
    signal = np.array([capture.capture_signal(pattern) for pattern in patterns])

    crop = Roi.around((signal.shape[1] // 2,) * 2, min(crop_px, signal.shape[1])).slices
    is_saturated = signal + calibration.dark_counts >= get_saturation_counts(calibration.full_scale)
    threshold = MIN_SIGNAL_TO_NOISE * get_noise_floor_counts(calibration.full_scale)
    is_usable = ((signal > threshold) & ~is_saturated)[:, *crop]
    saturated = (signal * is_saturated).sum((1, 2)) / signal.sum((1, 2))
    usable = (signal[:, *crop] * is_usable).sum((1, 2)) / signal.sum((1, 2))
    coverage = is_usable.mean((1, 2))
    text = (
        f"With the default {focal_lengths_mm[default]:.4g} mm lens, {usable[default]:.0%} of the "
        f"light is usable and {saturated[default]:.1%} saturates. "
        f"{focal_lengths_mm[np.argmax(usable * coverage)]:.4g} mm spreads the most usable light "
        "over the crop; SiSPRNet's weights need the default."
    )
    curves = {
        "light in saturated pixels": (focal_lengths_mm, saturated),
        "usable light in the crop": (focal_lengths_mm, usable),
        "usable pixels in the crop": (focal_lengths_mm, coverage),
    }
    return {}, StepResult(text=text, plots=[plot_curves("Fraction", "focal length, mm", curves)])
