"""The aperture: a strip of grating scans the SLM, and deflects the light that it meets."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares

from calibration.capture import CalibrationCapture, StepError
from calibration.plots import plot_curves
from calibration.record import StepOutput, StepResult
from drivers.camera import Roi
from models.optics.aperture import MAX_RELATIVE_SIZE, MIN_RELATIVE_SIZE, Aperture
from models.optics.camera_map import create_pixel_grid
from models.optics.pupil import compute_transmission

COARSE_STRIP_WIDTH, STRIP_WIDTH, SCAN_RANGE = 0.75, 0.125, 1.6
"""Relative to `object_px`."""
MIN_COARSE_STRIP_PX, STRIP_COUNT = 48, 35
MAX_DEFLECTION_PERIODS, MAX_DEFLECTION_ELEMENTS = 1 / 6, 21
"""Along both axes: clear of the undeflected light's side lobes."""
BAND_FRACTIONS = 0.5, 0.55
"""Half the summed band's size along and across the strip, relative to the deflection."""
MAX_SIZE_ERROR, MIN_SIZE_ERROR_PX = 0.08, 8
GRID_SIZE = 128


class _Scans(NamedTuple):
    """Arrays are (2, STRIP_COUNT): along rows, then along columns."""

    positions_px: np.ndarray
    signals: np.ndarray
    """Relative to each scan's maximum."""
    strip_px: int
    deflection_elements: float


def run_step(capture: CalibrationCapture) -> StepOutput:
    """Fit the aperture to two scans; return it, its centre in SLM pixels, and the guard band."""
    calibration, scans = capture.calibration, _scan_axes(capture)
    object_px = calibration.conditions.object_px
    aperture, fitted = _fit_aperture(scans, object_px)
    if not np.abs(fitted - scans.signals).max() < 0.25 or min(aperture.size) < 0.5:
        raise StepError(
            f"The illuminated part of the SLM is not about {object_px} pixels wide "
            "(slm.object_px). Check that the round or square aperture is in place, close to the "
            "SLM, and evenly illuminated."
        )
    # An object of odd size is centred half a pixel after the border that `Roi.around` refers to.
    centre_px = scans.positions_px.mean(1) + aperture.offset_px - object_px % 2 / 2
    row, column = map(round, centre_px)
    if not Roi.around((row, column), object_px).fits(capture.slm.shape):
        raise StepError("The beam extends over the edge of the SLM. Move it towards the centre.")
    aperture = aperture.updated(offset_px=(centre_px - (row, column)).tolist())
    text = f"The aperture is {aperture.describe(object_px)}, at row {row}, column {column}."
    # The profile's size includes a soft edge; one at half amplitude is as good.
    errors_px = np.multiply(aperture.size, object_px) - object_px
    error_px = max(errors_px.max(), -errors_px.min() - aperture.edge_px)
    if is_wrong := error_px > max(MAX_SIZE_ERROR * object_px, MIN_SIZE_ERROR_PX):
        text += f" slm.object_px is {object_px}: adjust the aperture, or that key."
    plots = [
        plot_curves("Deflected intensity", f"SLM {name}", {"measured": (x, y), "fitted": (x, fit)})
        for name, x, y, fit in zip(("row", "column"), *scans[:2], fitted, strict=True)
    ]
    changes = {
        "stop_centre_px": (row, column),
        "guard_band_px": aperture.compute_overhang_px(object_px) + scans.strip_px // 2,
        "bench": calibration.bench.updated(aperture=aperture),
    }
    return changes, StepResult(verdict="doubtful" if is_wrong else "good", text=text, plots=plots)


def _scan_axes(capture: CalibrationCapture) -> _Scans:
    """Find the beam with wide strips, then scan it with narrow ones, along each axis."""
    conditions, element_px = capture.calibration.conditions, capture.calibration.element_px
    deflection_px = min(
        MAX_DEFLECTION_PERIODS * conditions.optics.order_px,
        MAX_DEFLECTION_ELEMENTS * element_px,
        max(capture.visible_radius_px / 1.65, 4 * element_px),
    )
    grating = capture.create_grating(deflection_px, deflection_px)
    capture.set_roi(3.3 * deflection_px)
    capture.adjust_exposure(grating, 0.7)
    offsets = capture.create_camera_map().to_ideal(create_pixel_grid(*capture.roi[2:])).numpy()
    distances = np.abs(offsets / deflection_px - 1)
    background, spot_exposure_s = capture.calibration.bench.create_lut()[128], capture.exposure_s

    def scan_strip(axis: int, centres: np.ndarray, width: int) -> np.ndarray:
        band, sums = (distances[..., [1 - axis, axis]] < BAND_FRACTIONS).all(2), []
        for centre in centres:
            pattern = np.full(capture.slm.shape, background, np.uint8)
            strip = slice(max(centre - width // 2, 0), max(centre + width // 2, 0))
            pattern.swapaxes(0, axis)[strip] = grating.swapaxes(0, axis)[strip]
            sums.append(capture.capture_signal(pattern)[band].sum(dtype=float))
        return np.array(sums)

    coarse_px, strip_px = (
        2 * round(width * conditions.object_px / 2) for width in (COARSE_STRIP_WIDTH, STRIP_WIDTH)
    )
    coarse_px, positions, signals = max(coarse_px, MIN_COARSE_STRIP_PX), [], []
    steps_px = np.round(np.linspace(-0.5, 0.5, STRIP_COUNT) * SCAN_RANGE * conditions.object_px)
    for axis, size in enumerate(capture.slm.shape):
        capture.exposure_s = spot_exposure_s
        coarse = np.arange(0, size, coarse_px) + coarse_px // 2
        signal = scan_strip(axis, coarse, coarse_px)
        weights = np.maximum(signal - signal.min() - 0.02 * np.ptp(signal), 1e-9)
        positions.append(steps_px.astype(int) + round(np.average(coarse, weights=weights)))
        # A strip's peak intensity is proportional to the square of its width.
        capture.exposure_s *= 0.2 * (conditions.object_px / strip_px) ** 2
        signal = scan_strip(axis, positions[-1], strip_px)
        signals.append(signal / max(signal.max(), 1))
    return _Scans(np.array(positions), np.array(signals), strip_px, deflection_px / element_px)


def _fit_aperture(scans: _Scans, object_px: int) -> tuple[Aperture, np.ndarray]:
    """Return the aperture, offset from the scans' centres, and the fitted signals.

    The model is a Gaussian beam behind the aperture, and the part of each strip's diffraction
    pattern that falls into the summed band. Lengths are relative to `object_px`.
    """
    spacing = (SCAN_RANGE + STRIP_WIDTH) / GRID_SIZE
    grid = (np.arange(GRID_SIZE) - (GRID_SIZE - 1) / 2) * spacing
    centres = (scans.positions_px[0] - scans.positions_px[0].mean()) / object_px
    distances = np.abs(grid - centres[:, None]) - scans.strip_px / object_px / 2
    strips = np.clip(0.5 - distances / spacing, 0, 1)
    along, across = (
        np.sinc(2 * fraction * scans.deflection_elements * (grid[:, None] - grid))
        for fraction in BAND_FRACTIONS
    )
    scales = np.array([1, 1, object_px, object_px, object_px, 1])
    offsets_px = torch.from_numpy(grid * object_px)

    def predict_signals(parameters: np.ndarray) -> np.ndarray:
        vector, log_beam, floors = np.split(parameters, [6, 10])
        transmission = compute_transmission(
            torch.from_numpy(vector * scales), object_px, offsets_px, spacing * object_px
        )
        beam = np.outer(*np.exp(log_beam.reshape(2, 2) @ [grid, grid**2]))
        pupil = transmission.numpy() * beam
        energies = np.array(
            [(strips @ (p @ along @ p.T * across) * strips).sum(1) for p in (pupil, pupil.T)]
        )
        gains = ((scans.signals - floors[:, None]) * energies).sum(1) / (energies**2).sum(1)
        return floors[:, None] + gains[:, None] * energies

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        return np.r_[(predict_signals(parameters) - scans.signals).ravel(), 0.01 * parameters[6:10]]

    midpoints = [centres[signal >= 0.15 * signal.max()][[0, -1]].mean() for signal in scans.signals]
    initial = [1, 1, *np.clip(midpoints, -0.3, 0.3), 0.03, 0.5, *np.zeros(6)]
    lower = [MIN_RELATIVE_SIZE] * 2 + [-0.4, -0.4, 0, 0] + [-9] * 6
    upper = [MAX_RELATIVE_SIZE] * 2 + [0.4, 0.4, 0.5, 1] + [9] * 6
    best = least_squares(compute_residuals, initial, bounds=(lower, upper), max_nfev=30).x
    return Aperture.from_vector((best[:6] * scales).tolist()), predict_signals(best)
