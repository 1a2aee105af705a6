import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import fpm_simulation
from models.common.errors import InputError
from models.common.progress import ignore_progress
from models.lpr.fpm import reconstruct
from models.lpr.fpm.frames import select_leds
from models.lpr.solver import StagedSolver
from models.measurement import Measurement
from models.optics.fpm import AberratedPupil
from models.options import SolverOptions
from models.solve import solve_single
from tests.models.fpm.simulation import (
    GEOMETRY,
    compute_rms_errors,
    divide_by_truth,
    make_specimen,
    render_frames,
    simulate_microscope,
)

TV, AP = SolverOptions(denoiser="tv"), SolverOptions(method="ap")
DATA_DIRECTORY = Path(__file__).parents[3].parent / "shared" / "data"


@pytest.fixture(scope="module")
def simulation():
    return simulate_microscope((48, 56))


@pytest.fixture(scope="module")
def reports():
    return []


@pytest.fixture(scope="module")
def result(simulation, reports):
    return solve_single(simulation.measurement, SolverOptions(), reports.append)


def test_lpr_beats_ap_in_amplitude_and_phase(simulation, result):
    baseline_errors = compute_rms_errors(solve_single(simulation.measurement, AP), simulation.field)
    assert result.fits
    assert (compute_rms_errors(result, simulation.field) < 0.7 * baseline_errors).all()


def test_lpr_recovers_microscope(simulation, result):
    assert result.settings["defocus_m"] == pytest.approx(simulation.pupil.defocus_m, rel=0.15)
    brightness, sines = result.extras["led_brightness"], GEOMETRY.led_sines / GEOMETRY.na
    for group in (sines < 0.9, sines > 1.1):  # each has its own scale
        assert np.corrcoef(brightness[group], simulation.led_brightness[group])[0, 1] > 0.85
    pupil = result.extras["pupil"]
    steps = zip(pupil.shape, result.settings["pupil_step_na"], strict=True)
    axes_na = ((torch.arange(size) - size // 2) * step for size, step in steps)
    expected = simulation.pupil.compute_transmission(*axes_na).numpy()
    assert abs(np.vdot(expected, pupil)) > 0.97 * np.linalg.norm(expected) * np.linalg.norm(pupil)
    assert result.settings["pixel_m"] * len(result.phase) == pytest.approx(48 * GEOMETRY.pixel_m)
    assert result.extras["spectrum"].shape == result.phase.shape
    assert json.loads(json.dumps(result.settings)) == result.settings


def test_lpr_corrects_rotated_led_array(simulation):
    rotated = GEOMETRY.led_na + 0.05 * GEOMETRY.led_na[:, ::-1] * [1, -1]
    measurement = replace(simulation.measurement, geometry=replace(GEOMETRY, led_na=rotated))
    led_na = solve_single(measurement, TV).extras["led_na"]
    assert (led_na - simulation.led_na).std() < 0.5 * (rotated - simulation.led_na).std()


def test_lpr_ignores_invalid_pixels(simulation, result):
    frames = simulation.measurement.frames
    valid = np.tile(np.random.default_rng(0).random(frames.shape[2:]) > 0.03, (49, 1, 1))
    valid[[17, 40]] = False  # one bright-field and one dark-field frame
    dead, hot = (
        solve_single(Measurement(np.where(valid, frames, value), GEOMETRY, valid=valid), TV)
        for value in (0, 60000)
    )
    assert hot.fits
    np.testing.assert_allclose(hot.phase, dead.phase, atol=1e-3)
    errors, expected = (compute_rms_errors(r, simulation.field) for r in (hot, result))
    assert (errors < 1.5 * expected).all()


def test_progress_reports_every_iteration_once(result, reports):
    assert [report.done for report in reports] == list(range(1, result.iteration_count + 1))
    totals = [report.total for report in reports]
    assert totals == sorted(totals, reverse=True)
    assert totals[0] > totals[-1] == result.iteration_count, "convergence ends the calibration"
    assert reports[-1].preview().amplitude.shape == result.amplitude.shape


def test_progress_callback_cancels(simulation):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_single(simulation.measurement, TV, raise_interrupt)


def test_shuffled_frames_do_not_fit(simulation):
    frames = np.random.default_rng(0).permutation(simulation.measurement.frames[0, :, :24, :24])
    assert not solve_single(Measurement(frames[None], GEOMETRY), TV).fits


def test_blank_slide_fits(simulation):
    levels = simulation.measurement.frames.mean(axis=(2, 3), keepdims=True)
    frames = np.random.default_rng(0).poisson(levels, (1, 49, 24, 24))
    assert solve_single(Measurement(frames, GEOMETRY), TV).fits


def test_tiles_leave_no_seams(monkeypatch):
    simulation = simulate_microscope((20, 200), seed=1)
    monkeypatch.setattr(reconstruct, "NEAR_LED_TILE_PX", 96)
    result = solve_single(simulation.measurement, TV)
    assert result.settings["tiles"] == 3
    assert result.fits
    columns = divide_by_truth(result, simulation.field).mean(axis=0)[8:-8]
    assert np.abs(np.diff(columns)).max() < 0.05
    assert np.abs(np.abs(columns) - 1).max() < 0.1


def test_lpr_beats_ap_on_small_paper_simulation():
    field = make_specimen((16, 16), 8).numpy()
    measurement = fpm_simulation.simulate_measurement(field, snr_db=10)
    lpr_db, ap_db = (
        np.array(fpm_simulation.compute_psnr_db(solve_single(measurement, options), field))
        for options in (SolverOptions(), AP)
    )
    assert (lpr_db - ap_db > [8, 3]).all()


@pytest.mark.parametrize("options", [TV, AP], ids=["lpr", "ap"])
def test_real_object_has_no_phase(options):
    amplitude = make_specimen((24, 24), 3).abs()
    frames = render_frames(amplitude, (24, 24), AberratedPupil(GEOMETRY.na, GEOMETRY.wavelength_m))
    measurement = Measurement(frames, replace(GEOMETRY, led_distance_m=None))
    result = solve_single(measurement, options.updated(real=True))
    assert not result.phase.any()
    if options is TV:
        assert np.abs(result.amplitude - amplitude.numpy()).mean() < 0.03


def test_reconstruction_rejects_unsolvable_input(simulation):
    with pytest.raises(InputError, match="`method=lpr` or `method=ap`"):
        solve_single(simulation.measurement, SolverOptions(method="hio"))
    with pytest.raises(InputError, match="no light"):
        solve_single(replace(simulation.measurement, dark_counts=1e6), TV)
    oversized = Measurement(np.broadcast_to(1, (1, 49, 10**5, 10**5)), GEOMETRY)
    with pytest.raises(InputError, match="GB of memory"):
        reconstruct.reconstruct_fpm(oversized, StagedSolver(AP, ignore_progress))


@pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="the external data is not available")
def test_lpr_predicts_held_out_real_frames_better_than_ap():
    from benchmarks import fpm_real  # imports the application's file readers

    measurement = select_leds(fpm_real.read_measurement(DATA_DIRECTORY, "blood-red"), np.arange(81))
    measurement = replace(measurement, frames=measurement.frames[..., 40:88, 40:88])
    lpr, ap = (fpm_real.correlate_held_out_frames(measurement, o).mean() for o in (TV, AP))
    assert lpr > max(ap + 0.05, 0.85)
