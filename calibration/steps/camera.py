"""The map from the SLM's gratings to the camera's pixels, and the sign of the SLM's phase."""

import math

import numpy as np
from scipy import ndimage

from calibration.capture import CalibrationCapture, StepError
from calibration.plots import plot_curves, plot_image
from calibration.record import StepOutput, StepResult

DEFLECTIONS = np.array([(1, 0.3), (0.3, 1), (-1, -0.5), (-0.4, -1), (0.8, -0.8), (-0.8, 0.8)])
"""Along rows and columns, relative to the largest."""
MAX_DEFLECTION_PERIODS, MAX_DEFLECTION_ELEMENTS = 1 / 7, 32
SPOT_RADIUS_ELEMENTS, MAX_RESIDUAL_ELEMENTS = 4, 0.7


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Locate the axis on the whole sensor, and fit a linear map to the spots of gratings."""
    order_px, element_px = (
        capture.calibration.conditions.optics.order_px,
        capture.calibration.element_px,
    )
    blank, radius_px = (
        np.zeros(capture.slm.shape, np.uint8),
        round(SPOT_RADIUS_ELEMENTS * element_px),
    )
    capture.set_roi()
    capture.adjust_exposure(blank, 0.7, 3)
    axis = _locate_spot(undeflected := capture.capture_signal(blank), radius_px)
    bench = capture.calibration.bench.updated(axis_px=axis.tolist())
    capture.calibration = capture.calibration.updated(bench=bench)
    deflection_px = min(
        MAX_DEFLECTION_PERIODS * order_px,
        MAX_DEFLECTION_ELEMENTS * element_px,
        max(0.85 * capture.visible_radius_px - radius_px / 2, 1.5 * radius_px),
    )
    offsets, radius_px = DEFLECTIONS * deflection_px, min(radius_px, round(deflection_px / 2))
    capture.set_roi(3.5 * deflection_px)
    frames = np.array([capture.capture_signal(capture.create_grating(*px)) for px in offsets])
    spot_plot = plot_image("Deflected spots", np.sqrt(frames.max(0).clip(0)))

    top, left = np.maximum(axis - capture.roi[:2] - radius_px, 0).astype(int)
    frames[:, top : top + 2 * radius_px, left : left + 2 * radius_px] = 0  # zero order
    if np.median(frames.max((1, 2))) < 0.1 * undeflected.max():
        raise StepError(
            "Gratings deflect almost no light. Align the polariser with the SLM's long side, and "
            "check that the SLM's configuration suits this wavelength."
        )
    spots = np.array([_locate_spot(frame, radius_px) for frame in frames]) + capture.roi[:2] - axis
    matrix = np.linalg.lstsq(offsets, spots)[0].T
    fitted, determinant = offsets @ matrix.T, float(np.linalg.det(matrix))
    residual_px, scale = np.abs(fitted - spots).max(), math.sqrt(abs(determinant))
    if residual_px > MAX_RESIDUAL_ELEMENTS * element_px or not 0.8 < scale < 1.25:
        raise StepError(
            f"Gratings deflect {scale:.2f} times as far as the profile predicts, with a residual "
            f"of {residual_px:.0f} pixels. Check the wavelength, the pitches and the focal length "
            "in [optics], and that the camera is in focus."
        )
    # A negated phase gives the same frames as a camera that is rotated by 180°.
    sign = math.copysign(1, matrix[0, 0])
    matrix, table = sign * matrix, [sign * phase for phase in bench.phase_table_rad]
    text = (
        f"The axis is at row {axis[0]:.0f}, column {axis[1]:.0f}. The camera is rotated by "
        f"{math.degrees(math.atan2(matrix[1, 0], matrix[0, 0])):.1f}°, scaled by {scale:.3f}"
        f"{' and mirrored' * (determinant < 0)}."
    )
    if is_clipped := capture.visible_radius_px < min(order_px / 2, 0.4 * min(undeflected.shape)):
        text += " The sensor clips the Fourier plane: centre the camera on the spot."
    curves = {"measured": spots.T[::-1], "fitted": fitted.T[::-1]}
    plots = [spot_plot, plot_curves("Spots, rows from the axis", "columns from the axis", curves)]
    result = StepResult(verdict="doubtful" if is_clipped else "good", text=text, plots=plots)
    return {"bench": bench.updated(camera_matrix=matrix.tolist(), phase_table_rad=table)}, result


def _locate_spot(signal: np.ndarray, radius_px: int) -> np.ndarray:
    """Return the centroid of the brightest spot, as row and column."""
    peak = np.unravel_index(
        ndimage.uniform_filter(signal, max(radius_px // 6 * 2 - 1, 3)).argmax(), signal.shape
    )
    top, left = np.maximum(np.array(peak) - radius_px, 0)
    spot = signal[top : top + 2 * radius_px + 1, left : left + 2 * radius_px + 1]
    return np.add(ndimage.center_of_mass(np.maximum(spot - 0.1 * spot.max(), 0)), (top, left))
