"""Dark level, hot pixels, noise and linearity, measured without a shutter."""

import numpy as np
from scipy import ndimage

from calibration.capture import CalibrationCapture, StepError
from calibration.plots import plot_curves
from calibration.record import StepOutput, StepResult
from models.optics.sensor import get_noise_floor_counts

MAX_HOT_PIXEL_COUNT = 20_000
DEFLECTIONS_PERIODS = np.array([(0.2, 0.26), (-0.26, -0.16)])
MIN_SMOOTH_ELEMENT_PX = 4
"""Below this oversampling, a side lobe is as sharp as a hot pixel, but is close to the next one."""
EXPOSURE_FACTORS = np.array([0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0])


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Scatter the light to measure the dark level, then record a photon transfer curve."""
    camera, noise_floor = capture.camera, get_noise_floor_counts(capture.camera.full_scale)
    diffuser = np.random.default_rng(0).integers(256, size=capture.slm.shape, dtype=np.uint8)
    capture.set_roi()
    capture.show_pattern(diffuser)
    darkest = capture.capture_raw_frame(camera.exposure_range_s[0])
    if (dark := float(np.median(darkest))) > 0.25 * camera.full_scale:
        raise StepError(f"Even the shortest exposure gives {dark:.0f} counts. Block stray light.")
    read_noise = float(darkest[np.abs(darkest - dark) < 12 * noise_floor].std())
    capture.calibration = capture.calibration.updated(dark_counts=dark)
    capture.adjust_exposure(diffuser, 0.8, min(max(2000, darkest.size // 1200), darkest.size // 8))
    spot_exposure_s = capture.exposure_s / 20
    hot = _find_hot_pixels(capture, spot_exposure_s, read_noise)

    capture.set_roi(256)
    capture.show_pattern(diffuser)
    exposures_s = np.array([camera.set_exposure(s) for s in capture.exposure_s * EXPOSURE_FACTORS])
    pairs = np.array([[capture.capture_raw_frame(s) for _ in range(2)] for s in exposures_s])
    capture.exposure_s = spot_exposure_s
    is_linear = ndimage.maximum_filter(pairs.max((0, 1)), 5) < 0.95 * camera.full_scale
    means = (pairs - dark)[..., is_linear].mean((1, 2))
    linear = exposures_s * (means @ exposures_s) / (exposures_s @ exposures_s)
    nonlinearity = float(np.abs(means - linear).max() / means.max())
    # Flicker and jitter change a frame smoothly, so high differences leave only the noise.
    noise = np.diff(np.diff(pairs[:, 0] - pairs[:, 1], 4, axis=1), 4, axis=2) / np.sqrt(2 * 70**2)
    variances = noise[:, is_linear[2:-2, 2:-2]].var(1)
    gain, intercept = np.polyfit(means, variances, 1)
    text = (
        f"Dark level {dark:.0f} counts, read noise {read_noise:.1f} counts, {1 / gain:.1f} "
        f"electrons/count, {len(hot)} hot pixels, linear within {nonlinearity:.1%}."
    )
    advice = " The response is nonlinear: check the laser's stability." * (nonlinearity > 0.04)
    advice += " Noise is clipped at zero: raise camera.black_level." * (dark < noise_floor)
    linearity = {"measured": (1e3 * exposures_s, means), "linear": (1e3 * exposures_s, linear)}
    transfer = {"measured": (means, variances), "shot noise": (means, gain * means + intercept)}
    plots = [
        plot_curves("Mean counts", "exposure, ms", linearity),
        plot_curves("Variance, counts²", "mean counts", transfer),
        plot_curves("Hot pixels, row", "column", {"measured": hot.T[::-1]}),
    ]
    result = StepResult(verdict="doubtful" if advice else "good", text=text + advice, plots=plots)
    return {"dark_counts": dark, "hot_pixels": hot.tolist()}, result


def _find_hot_pixels(capture: CalibrationCapture, exposure_s: float, noise: float) -> np.ndarray:
    """Return the (N, 2) isolated pixels that stay bright wherever the light is deflected to."""
    frames = []
    for offset_px in DEFLECTIONS_PERIODS * capture.calibration.conditions.optics.order_px:
        capture.show_pattern(capture.create_grating(*offset_px))
        frames.append(capture.capture_raw_frame(exposure_s))
    signal = np.minimum(*frames) - capture.calibration.dark_counts
    radius_px = 1 if capture.calibration.element_px >= MIN_SMOOTH_ELEMENT_PX else 4
    footprint = np.pad([[False]], radius_px, constant_values=True)
    neighbours = ndimage.maximum_filter(signal, footprint=footprint)
    hot = np.argwhere(signal > 1.5 * neighbours + 6 * max(noise, 1))
    if len(hot) > MAX_HOT_PIXEL_COUNT:
        raise StepError(f"{len(hot):,} pixels are hot. Lower the gain, or let the camera cool.")
    return hot
