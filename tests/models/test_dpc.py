"""DPC against the simulated microscope's ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from drivers.camera import Roi
from drivers.leds import LedSettings
from drivers.simulated.microscope import MicroscopeScene
from models.common.device import CPU
from models.common.errors import InputError
from models.lpr.dpc import reconstruct
from models.lpr.dpc.illumination import plan_half_illumination
from models.lpr.dpc.tracker import DpcTracker
from models.measurement import Measurement
from models.optics.microscope import Microscope
from models.optics.microscope_modes import DpcGeometry, undo_orientation
from models.options import SolverOptions
from models.solve import solve_single

MICROSCOPE, ARRAY_MM = Microscope(), LedSettings().grid_positions_mm()
HALVES = plan_half_illumination(MICROSCOPE, ARRAY_MM)
GEOMETRY = DpcGeometry(
    HALVES.led_na, 632e-9, 0.1, MICROSCOPE.pixel_m, 0.08, led_weights=HALVES.masks.astype(float)
)
ROI, OPTIONS = Roi.around((0, 0), 96), SolverOptions(denoiser="tv")


def simulate_frames(defocus_m):
    """Return noisy counts (4, rows, columns), and the true phase."""
    scene = MicroscopeScene(
        MICROSCOPE, ARRAY_MM, lambda t: HALVES.get_frame_leds(int(t)), (0, 0), 3
    )
    scene.pupil = replace(scene.pupil, defocus_m=defocus_m)
    signal = np.array([scene.compute_signal(ROI, n, n + 0.002).numpy() for n in range(4)])
    return np.random.default_rng(0).poisson(signal), scene.get_ground_truth(ROI, 2).angle().numpy()


def compute_relative_error(phase, truth):
    """In the band where LEDs at NA 0.05 and 0.07 give phase contrast, without aliasing."""
    axis_na = np.fft.fftfreq(len(truth), MICROSCOPE.pixel_m / 2 / 632e-9)
    radius_na = np.hypot(axis_na[:, None], axis_na)
    band = (radius_na > 0.05) & (radius_na < 0.1)
    error, signal = np.fft.ifft2(np.fft.fft2([phase - truth, truth]) * band)[:, 16:-16, 16:-16]
    return error.std() / signal.std()


def test_half_illumination_leaves_out_leds_on_pupil_edge():
    assert [HALVES.get_frame_leds(n) for n in (0, 3)] == [(97, 96, 98), (113, 98, 128)]


def test_half_illumination_rejects_array_without_oblique_bright_field():
    with pytest.raises(InputError, match="Move the array away"):
        plan_half_illumination(MICROSCOPE, LedSettings(distance_mm=30).grid_positions_mm())


@pytest.mark.parametrize("tile_px", [256, 80], ids=["whole", "tiled"])
def test_dpc_recovers_phase_and_defocus(monkeypatch, tile_px):
    monkeypatch.setattr(reconstruct, "TILE_PX", tile_px)
    frames, truth = simulate_frames(-30e-6)
    result = solve_single(Measurement(frames[None], GEOMETRY), OPTIONS)
    assert result.fits
    assert result.settings["defocus_m"] == pytest.approx(-30e-6, abs=8e-6)
    assert compute_relative_error(result.phase, truth) < 0.35


@pytest.mark.parametrize("orientation", ["flip-rows", "rotate-90"])
def test_dpc_finds_orientation_unless_stated(orientation):
    frames, truth = simulate_frames(30e-6)
    geometry = replace(GEOMETRY, led_na=undo_orientation(GEOMETRY.led_na, orientation))
    measurement = Measurement(frames[None], geometry)
    result = solve_single(measurement, OPTIONS)
    assert result.fits and result.settings["led_orientation"] == orientation
    assert compute_relative_error(result.phase, truth) < 0.35
    assert not solve_single(measurement, OPTIONS.updated(led_orientation="identity")).fits


def test_dpc_of_blank_slide_is_flat_and_fits():
    frames = np.random.default_rng(0).poisson(5000, (1, 4, 48, 48))
    result = solve_single(Measurement(frames, GEOMETRY), OPTIONS)
    assert result.fits
    assert result.phase.std() < 0.03


def test_tracker_measures_large_defocus_and_reports_misfit():
    geometry = replace(GEOMETRY, led_orientation="identity")
    image = DpcTracker(geometry, ROI[2:], CPU).invert_frames(simulate_frames(-400e-6)[0])
    assert image.defocus_m == pytest.approx(-400e-6, 0.1) and not image.fits


def test_tracker_finds_orientation_and_pupil_once_focus_settles():
    mirrored = replace(GEOMETRY, led_na=GEOMETRY.led_na * [1, -1])
    tracker = DpcTracker(mirrored, ROI[2:], CPU)
    assert (
        tracker.invert_frames(np.random.default_rng(0).poisson(5000, (4, 96, 96))).defocus_m is None
    )
    frames, truth = simulate_frames(40e-6)
    moving, _ = tracker.invert_frames(frames), tracker.invert_frames(frames)
    tracker.close()
    settled = tracker.invert_frames(frames)
    assert settled.fits
    assert settled.defocus_m == pytest.approx(40e-6, abs=12e-6)
    errors = [compute_relative_error(image.phase, truth) for image in (settled, moving)]
    assert errors[0] < 0.7 * errors[1]
