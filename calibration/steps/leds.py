"""The LEDs' positions and brightness, from an FPM stack of any sample with detail."""

from dataclasses import replace

import numpy as np

from calibration.capture import StepError
from calibration.plots import plot_curves, plot_image
from calibration.record import StepOutput, StepResult
from models.common.progress import ProgressCallback
from models.lpr.fpm.frames import FpmMeasurement, compute_intensities, select_leds
from models.optics.microscope import FloatArray, compute_led_na, compute_led_tangents
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

ORIENTATIONS = {
    "": ((1, 0), (0, 1)),
    ", mirrored": ((1, 0), (0, -1)),
    ", on its side": ((0, -1), (1, 0)),
    ", on its side and mirrored": ((0, 1), (1, 0)),
}
"""A rotation by 180° gives the same frames as the conjugate object, so it is unobservable."""
INNER_NA, FRAME_PX = 1.6, 128
"""LEDs within `INNER_NA` times the objective's NA determine the orientation."""


def fit_leds(
    measurement: FpmMeasurement,
    leds: np.ndarray,
    nominal_mm: FloatArray,
    on_progress: ProgressCallback,
    device: str | None,
) -> StepOutput:
    """Fit an affine map of all LEDs' (N, 3) `nominal_mm`; `leds` is each frame's LED index."""
    used_mm, intensities = nominal_mm[leds], compute_intensities(measurement).mean((1, 2))
    is_bright = intensities > 0.4 * intensities.max()
    nominal_na = compute_led_na(used_mm - np.append(used_mm[is_bright, :2].mean(0), 0))

    def solve_oriented(orientation: str, max_na: float = np.inf) -> ReconstructionResult:
        led_na = nominal_na @ np.transpose(ORIENTATIONS[orientation])
        oriented = replace(measurement, geometry=replace(measurement.geometry, led_na=led_na))
        subset = select_leds(oriented, oriented.geometry.led_sines < max_na)
        options = SolverOptions(denoiser="tv", led_orientation="identity", device=device)
        return solve_single(subset, options, on_progress)

    inner_na = INNER_NA * measurement.geometry.na
    misfits = {name: solve_oriented(name, inner_na).misfit for name in ORIENTATIONS}
    orientation, second_best, *_ = sorted(misfits, key=misfits.__getitem__)
    result = solve_oriented(orientation)
    if not result.fits or misfits[second_best] < 1.15 * misfits[orientation]:
        raise StepError(
            "The frames do not determine the array's orientation. Insert a thin sample with "
            "detail, focus roughly, and check [microscope] and the distance and pitch in [leds]."
        )
    led_na, gains = result.extras["led_na"], result.extras["led_brightness"]
    measured_mm = compute_led_tangents(led_na) * used_mm[:, 2:]
    design = np.column_stack([nominal_mm[:, :2], np.ones(len(nominal_mm))])
    affine = np.linalg.lstsq(design[leds], measured_mm)[0]
    positions_mm = np.column_stack([design @ affine, nominal_mm[:, 2]])
    brightness = np.ones(len(nominal_mm))
    brightness[leds] = gains
    rotation = affine[:2].T @ np.linalg.inv(ORIENTATIONS[orientation])
    degrees = np.degrees(np.arctan2(rotation[1, 0] - rotation[0, 1], np.trace(rotation)))
    text = (
        f"The array is {np.hypot(*affine[2]):.1f} mm off the axis and rotated by {degrees:.1f}°"
        f"{orientation}. Bright-field LEDs differ by {gains[is_bright].std():.0%}. The sample was "
        f"{result.settings['defocus_m'] * 1e6:.0f} µm out of focus."
    )
    positions = {"measured": measured_mm.T[::-1], "measured, nominal": used_mm.T[1::-1]}
    plots = [
        plot_curves("LEDs along rows, mm", "along columns, mm", positions),
        plot_curves("Brightness", "NA of the LED", {"measured": (np.hypot(*led_na.T), gains)}),
        plot_image("Phase of the sample, rad", result.phase),
    ]
    changes = {"led_positions_mm": positions_mm.tolist(), "led_brightness": brightness.tolist()}
    return changes, StepResult(text=text, plots=plots)
