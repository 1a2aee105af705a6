"""The phase of each grey level, from the diffraction efficiency of binary gratings."""

import math

import numpy as np
from scipy.optimize import least_squares

from calibration.capture import CalibrationCapture, StepError
from calibration.plots import plot_curves
from calibration.record import StepOutput, StepResult
from models.optics.camera_map import create_pixel_grid

ALL_LEVELS = np.arange(256)
LEVELS = np.linspace(0, 255, 30).round().astype(np.uint8)
MIN_PERIOD_PX, MAX_OFFSET_ELEMENTS = 16, 8
SINE_ORDERS = np.arange(1, 6)
MIN_DEPTH_CYCLES = 0.8


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Fit a smooth phase table to the efficiency of gratings of grey 0 and each of `LEVELS`."""
    efficiency, bench = _measure_efficiency(capture), capture.calibration.bench

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        penalty = 0.01 * parameters[3:] * SINE_ORDERS
        return np.r_[_predict_efficiency(parameters, LEVELS) - efficiency, penalty]

    starts = ([0, 1, cycles, *0 * SINE_ORDERS] for cycles in np.arange(0.4, 3.1, 0.2))
    bounds = [-0.1, 0.8, 0] + [-2] * len(SINE_ORDERS), [0.2, 1.2, 4] + [2] * len(SINE_ORDERS)
    fits = (least_squares(compute_residuals, start, bounds=bounds) for start in starts)
    best = min(fits, key=lambda fit: fit.cost)
    if np.abs(best.fun).max() > 0.2:
        raise StepError(
            "Diffraction does not follow the grey level smoothly. Check the laser's stability, "
            "and switch off night light and colour management for the SLM's screen."
        )
    if (cycles := best.x[2]) < MIN_DEPTH_CYCLES or np.argmax(efficiency) >= len(LEVELS) - 2:
        raise StepError(
            "The grey levels span well under 2π of phase. Load the SLM's configuration for this "
            "wavelength, and check the polariser."
        )
    sign = math.copysign(1, bench.phase_table_rad[-1] - bench.phase_table_rad[0])
    table = sign * (_predict_phase(best.x, ALL_LEVELS) - math.pi * cycles)
    text = f"Grey 0 to 255 spans about {2 * sign * cycles:.2f}π; the joint fit refines the table."
    curves = {
        "measured": (LEVELS, efficiency),
        "fitted": (ALL_LEVELS, _predict_efficiency(best.x, ALL_LEVELS)),
    }
    plots = [
        plot_curves("First-order efficiency", "grey level", curves),
        plot_curves("Phase, rad", "grey level", {"fitted": (ALL_LEVELS, table)}),
    ]
    bench = bench.updated(phase_table_rad=table.tolist())
    return {"bench": bench}, StepResult(text=text, plots=plots)


def _measure_efficiency(capture: CalibrationCapture) -> np.ndarray:
    """Return the signal in both first orders for each of `LEVELS`, normalised to its maximum."""
    order_px = capture.calibration.conditions.optics.order_px
    max_offset_px = min(
        MAX_OFFSET_ELEMENTS * capture.calibration.element_px, capture.visible_radius_px / 1.6
    )
    stripe_px = max(MIN_PERIOD_PX // 2, round(order_px / max(max_offset_px, 1) / 2))
    offset_px = order_px / (2 * stripe_px)
    stripes = (np.add.outer(*map(np.arange, capture.slm.shape)) // stripe_px % 2).astype(np.uint8)
    capture.set_roi(3.5 * offset_px)
    capture.adjust_exposure(0 * stripes, 0.9)
    offsets = capture.create_camera_map().to_ideal(create_pixel_grid(*capture.roi[2:]))
    is_order = ((offsets.abs() - offset_px).norm(dim=2) < offset_px / 2) & (offsets.prod(2) > 0)
    mask = is_order.numpy()
    sums = np.array([capture.capture_signal(level * stripes)[mask].sum() for level in LEVELS])
    return sums / sums.max()


def _predict_phase(parameters: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`parameters` are offset, gain, modulation depth in cycles, and the sines' coefficients."""
    sines = np.sin(math.pi * np.outer(levels / 255, SINE_ORDERS))
    return math.tau * parameters[2] * levels / 255 + sines @ parameters[3:]


def _predict_efficiency(parameters: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The squared sine of half the phase step, regardless of any unmodulated light."""
    return parameters[0] + parameters[1] * np.sin(_predict_phase(parameters, levels) / 2) ** 2
