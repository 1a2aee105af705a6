"""The time that the liquid crystal needs to follow a new pattern."""

import numpy as np
from scipy.signal.windows import tukey

from calibration.capture import CalibrationCapture, StepError
from calibration.plots import plot_curves
from calibration.record import StepOutput, StepResult
from drivers.clock import sleep_for
from models.optics.sensor import get_noise_floor_counts

DELAYS_S = np.geomspace(0.008, 0.6, 16)
SETTLED_DELAY_S = 1.0
SETTLED_INTERVALS_S = np.geomspace(0.0007, 0.02, 10)
"""Uneven, so that the settled frames sample all phases of the SLM's flicker."""
BLOCK_COUNT, MIN_BLOCK_PX = 16, 4
"""The patterns' blocks along the object's side, and their smallest size."""
TOLERANCE = 0.004
"""The fraction of a frame's change that may remain after the settle time."""


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Fit an exponential decay to the end of the step response."""
    distances, noise = _measure_step_response(capture)
    remaining = np.sqrt(np.maximum(distances**2 - noise**2, 0))
    is_settled = (remaining[1:-1] <= noise) & (remaining[2:] <= noise)
    if not is_settled.any() and remaining[-1] > noise:
        raise StepError(
            f"The frame still changes {DELAYS_S[-1]:g} s after a new pattern. Check for "
            "vibration and draughts, and let the SLM warm up."
        )
    # The end of the decay is below the noise, so it is extrapolated from the last points above.
    last = int(np.argmax([*is_settled, True]))
    tail = slice(max(last - 2, 0), max(last + 1, 2))
    rate, intercept = np.polyfit(DELAYS_S[tail], np.log(np.maximum(remaining[tail], TOLERANCE)), 1)
    extrapolated_s = (np.log(TOLERANCE) - intercept) / min(rate, -1e-6)
    settle_s = round(float(np.clip(extrapolated_s, DELAYS_S[last], 2.5 * DELAYS_S[last + 1])), 3)
    times_s = np.array([DELAYS_S[tail][0], settle_s])
    curves = {
        "measured": (1e3 * DELAYS_S, distances),
        "extrapolated": (1e3 * times_s, np.exp(intercept + rate * times_s)),
    }
    text = f"The SLM settles in {settle_s * 1e3:.0f} ms; acquisitions will wait that long."
    plot = plot_curves("Remaining fraction of the change", "delay, ms", curves, log_y=True)
    return {"settle_s": settle_s}, StepResult(text=text, plots=[plot])


def _measure_step_response(capture: CalibrationCapture) -> tuple[np.ndarray, float]:
    """Return the distance from the settled frame at `DELAYS_S`, and its noise, over the step's.

    Random blocks cover the whole SLM, so the beam's position need not be known. Frames are
    compared by the moduli of their spectra, which neither jitter nor power drift changes.
    """
    blocks = np.random.default_rng(1).integers(256, size=(2, *capture.slm.shape), dtype=np.uint8)
    block_px = max(capture.calibration.conditions.object_px // BLOCK_COUNT, MIN_BLOCK_PX)
    rows, columns = (np.arange(size) // block_px for size in capture.slm.shape)
    (first, second), frames, settled = blocks[:, rows][:, :, columns], [], []
    capture.set_roi(2.7 * BLOCK_COUNT * capture.calibration.element_px)
    capture.adjust_exposure(second)
    for delay_s in DELAYS_S:
        capture.show_pattern(first, max(0.3, delay_s))
        capture.show_pattern(second, delay_s)
        frames.append(capture.capture_corrected_frame())
    capture.show_pattern(second, SETTLED_DELAY_S)
    for interval_s in SETTLED_INTERVALS_S:
        sleep_for(capture.clock, interval_s)
        settled.append(capture.capture_corrected_frame())
    capture.show_pattern(first, SETTLED_DELAY_S)
    counts = np.array(
        [
            *frames,
            *settled,
            capture.capture_corrected_frame(),
        ]
    )
    pedestal = 8 * get_noise_floor_counts(capture.calibration.full_scale)
    amplitudes = np.sqrt(np.maximum(counts - capture.calibration.dark_counts, 0) + pedestal)
    moduli = _compute_spectral_moduli(
        amplitudes - np.sqrt(pedestal), capture.calibration.element_px
    )
    distances = np.linalg.norm(moduli - moduli[len(frames) : -1].mean(0), axis=1)
    step, noise = distances[-1], 1.1 * distances[len(frames) : -1].max()
    if step <= 4 * noise:
        raise StepError(
            "The frame does not follow the SLM. Check that the beam falls on the SLM, that the "
            "polariser is aligned with its long side, and that slm.screen names the SLM's screen."
        )
    return distances[: len(frames)] / step, noise / step


def _compute_spectral_moduli(images: np.ndarray, element_px: float) -> np.ndarray:
    """Return (N, frequencies) moduli of unit norm, in the speckle's band of square `images`."""
    side_px = images.shape[1]
    window = tukey(side_px)
    cycles = element_px * np.hypot(np.fft.fftfreq(side_px)[:, None], np.fft.rfftfreq(side_px))
    spectra = np.fft.rfft2(images * np.outer(window, window))
    moduli = np.abs(spectra[:, (cycles > 0.1) & (cycles < 0.8)])
    return moduli / (np.linalg.norm(moduli, axis=1, keepdims=True) + 1e-9)
