from dataclasses import replace

import numpy as np
import pytest

from benchmarks.lpr_simulation import simulate_cdp
from models.measurement import CdpGeometry
from models.options import SolverOptions
from models.solve import solve_single
from tests.models.objects import create_field, load_image, run_method, score_result


@pytest.mark.parametrize(("mask_count", "snr_db", "gain_db"), [(5, 5, 8), (5, 15, 4), (1, 15, 10)])
def test_lpr_beats_ap_on_real_object(mask_count, snr_db, gain_db):
    measurement = simulate_cdp(truth := load_image(), mask_count, snr_db)
    lpr, ap = (run_method(measurement, method, real=True) for method in ("lpr", "ap"))
    assert score_result(lpr, truth)[0] > score_result(ap, truth)[0] + gain_db
    assert lpr.fits
    assert lpr.misfit == pytest.approx(10 ** (-snr_db / 20), rel=0.3)
    assert not lpr.phase.any()


@pytest.mark.parametrize("range_rad", [1.5, 13])
def test_lpr_beats_ap_in_amplitude_and_wrapped_phase(range_rad):
    measurement = simulate_cdp(truth := create_field(range_rad), 5, 12)
    lpr, ap = (score_result(run_method(measurement, method), truth) for method in ("lpr", "ap"))
    assert all(lpr > ap + 2)


@pytest.mark.parametrize("method", ["lpr", "ap", "hio"])
def test_noiseless_frames_give_exact_object(method):
    truth = create_field(2, (33, 47))
    assert all(score_result(run_method(simulate_cdp(truth, 5, 200), method), truth) > 50)


def test_lpr_tolerates_gaussian_beam():
    truth = load_image()
    rows, columns = (np.linspace(-1, 1, side) ** 2 for side in truth.shape)
    beam = np.exp(-1.2 * (rows[:, None] + columns))
    uniform, gaussian = simulate_cdp(truth, 3, 20), simulate_cdp(truth * beam, 3, 20)
    gaussian = replace(gaussian, geometry=CdpGeometry(gaussian.geometry.masks * beam))
    uniform_db, gaussian_db = (
        score_result(run_method(one, real=True), truth)[0] for one in (uniform, gaussian)
    )
    assert gaussian_db > uniform_db - 6


@pytest.mark.parametrize("denoiser", ["ffdnet", "tv"])
def test_psnr_rises_with_snr_under_one_mask(denoiser):
    truth = load_image()
    measurements = (simulate_cdp(truth, 1, snr_db) for snr_db in (10, 20, 30, 40))
    results = (run_method(one, real=True, denoiser=denoiser) for one in measurements)
    scores = [score_result(result, truth)[0] for result in results]
    assert scores == sorted(scores)


def test_lpr_recovers_white_noise_object():
    truth = np.random.default_rng(1).normal(size=(32, 32, 2)) @ [0.5, 0.5j]
    assert score_result(run_method(simulate_cdp(truth, 6, 200)), truth)[0] > 50


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_result_scales_with_frames(scale):
    measurement = simulate_cdp(load_image(), 3, 20)
    scaled = replace(measurement, frames=measurement.frames.astype(float) * scale**2)
    expected, result = (run_method(one, real=True, denoiser="tv") for one in (measurement, scaled))
    np.testing.assert_allclose(result.amplitude / scale, expected.amplitude, atol=0.01)


def test_exposure_and_dark_frames_are_corrected():
    measurement, exposure = simulate_cdp(load_image(), 3, 20), np.array([1.0, 4.0, 2.0])
    dark = np.random.default_rng(0).random(measurement.frames.shape[2:])
    frames = measurement.frames * exposure[:, None, None] + dark
    raw = replace(measurement, frames=frames, dark_counts=dark, exposure=exposure)
    expected, result = (run_method(one, real=True, denoiser="tv") for one in (measurement, raw))
    np.testing.assert_allclose(result.amplitude, expected.amplitude, atol=0.01)


def test_wrong_masks_do_not_fit():
    measurement, other = (simulate_cdp(load_image(shape=(32, 32)), 5, 20, seed) for seed in (0, 1))
    mismatched = replace(measurement, geometry=other.geometry)
    assert not run_method(mismatched, real=True, denoiser="tv").fits


def test_progress_callback_sees_every_iteration_and_can_cancel():
    measurement, events = simulate_cdp(load_image(), 5, 20), []
    result = solve_single(measurement, SolverOptions(real=True), events.append)
    assert [event.done for event in events] == list(range(1, result.iteration_count + 1))
    assert all(event.done <= event.total for event in events)
    assert events[-1].preview().misfit < events[0].preview().misfit / 2
    np.testing.assert_array_equal(events[-1].preview().amplitude, result.amplitude)

    def cancel_job(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_single(measurement, SolverOptions(), cancel_job)
