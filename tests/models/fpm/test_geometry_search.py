from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.fpm_cases import make_grid, rotate_points, simulate_case
from benchmarks.fpm_verdicts import create_measurement, score_result
from labapp import Profile
from models.common.errors import InputError
from models.common.progress import ignore_progress
from models.lpr.fpm.frames import compute_bright_amplitude
from models.lpr.fpm.geometry_search import score_phase_sign, search_geometry
from models.lpr.solver import StagedSolver
from models.measurement import CdiGeometry
from models.optics.led_orientation import ORIENTATIONS, apply_orientation, list_frame_orders
from models.options import SolverOptions
from models.solve import resolve_options, solve_single
from tests.models.fpm.simulation import GEOMETRY, make_specimen

TV = SolverOptions(method="lpr", denoiser="tv")
simulate_cached_case = cache(simulate_case)


@pytest.fixture
def case():
    return simulate_cached_case("none", 4)


def find_correction(case, **changes):
    """Return the settings that the search reports, and the corrected geometry."""
    measurement = create_measurement(case)
    measurement = replace(measurement, geometry=replace(measurement.geometry, **changes))
    solver, unit = StagedSolver(TV, ignore_progress), compute_bright_amplitude(measurement)
    with torch.inference_mode():
        correction = search_geometry(measurement, solver, unit)
    settings = correction.get_settings() | {"geometry_note": " ".join(correction.list_notes())}
    return settings, correction.apply_to(measurement.geometry)


def test_orientations_are_distinct_and_paired_with_negatives():
    points = np.array([apply_orientation(np.array([1.0, 2]), name) for name in ORIENTATIONS])
    assert_array_equal(points[::2], [[1, 2], [1, -2], [2, 1], [-2, 1]])
    assert_array_equal(points[1::2], -points[::2])


@pytest.mark.parametrize("stated", ["raster", "serpentine", "spiral"])
@pytest.mark.parametrize("actual", ["raster", "serpentine", "spiral"])
def test_frame_orders_follow_rotated_lattice(stated, actual):
    positions, expected = (rotate_points(make_grid((5, 5), o), 20) + 0.1 for o in (stated, actual))
    assert_allclose(positions[list_frame_orders(positions)[actual]], expected, atol=1e-9)


@pytest.mark.parametrize("angles", [np.arange(8) * np.pi / 4, np.zeros(3)])
def test_frame_orders_need_lattice(angles):
    assert list_frame_orders(np.stack([np.cos(angles), np.sin(angles)], 1)) == {}


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_search_finds_orientation_with_sign_from_defocus(case, orientation):
    led_na = apply_orientation(case.led_na, orientation)
    settings, geometry = find_correction(case, led_na=led_na, defocus_m=1.5 * case.defocus_m)
    assert_allclose(geometry.led_na, case.led_na)
    assert settings["led_sign_source"] == "defocus"
    assert bool(settings["geometry_note"]) == (orientation != "identity")


@pytest.mark.parametrize("sign", [1, -1])
def test_search_keeps_sign_of_table_that_fits(case, sign):
    settings, geometry = find_correction(case, led_na=sign * case.led_na)
    assert_array_equal(geometry.led_na, sign * case.led_na)
    assert (settings["led_sign_source"], settings["geometry_note"]) == ("table", "")


@pytest.mark.parametrize("axes", [(1, 2), (1,)], ids=["blank", "grating"])
def test_search_keeps_table_if_sample_cannot_tell(case, axes):
    levels = case.frames.mean(axis=axes, keepdims=True)
    frames = np.random.default_rng(0).poisson(levels, case.frames.shape)
    settings, _ = find_correction(replace(case, frames=frames))
    assert (settings["led_orientation"], settings["frame_order"]) == ("identity", "given")


@pytest.mark.parametrize("seed", [16, 19, 182])
def test_search_finds_frame_order(seed):
    case = simulate_case("frame-order", seed)
    settings, geometry = find_correction(case)
    assert min(abs(geometry.led_na - s * case.true_led_na).max() for s in (1, -1)) < 0.2 * case.na
    assert f"in {settings['frame_order']} order" in settings["geometry_note"]


@pytest.mark.parametrize(("angle_deg", "scale", "na_scale"), [(25, 1, 1), (0, 0.7, 1), (0, 1, 0.7)])
def test_search_corrects_gross_misalignment(case, angle_deg, scale, na_scale):
    led_na = scale * rotate_points(case.led_na, angle_deg)
    settings, geometry = find_correction(case, led_na=led_na, na=na_scale * case.na)
    assert np.linalg.norm(geometry.led_na - case.led_na) < 0.08 * np.linalg.norm(case.led_na)
    assert geometry.na == pytest.approx(case.na, rel=0.06)
    assert ("rotated" if angle_deg else "times as stated") in settings["geometry_note"]


def test_phase_sign_score_prefers_absorbing_cells_that_delay_light():
    field = make_specimen((32, 32), 2)
    assert score_phase_sign(field) > 0.6 > -0.6 > score_phase_sign(field.conj())


@pytest.mark.parametrize("orientation", ["identity", "flip-rows"])
@pytest.mark.parametrize("sign", [1, -1])
def test_profile_orientation_selects_sign_of_calibrated_leds(orientation, sign):
    expected = 1.02 * apply_orientation(GEOMETRY.led_na, orientation)
    geometry = replace(GEOMETRY, led_orientation=orientation).with_measured_leds(sign * expected)
    assert_allclose(geometry.oriented_led_na, expected)


def test_wrong_fixed_orientation_is_named(case):
    result = solve_single(create_measurement(case), TV.updated(led_orientation="flip-rows"))
    assert result.settings["led_orientation"] == "flip-rows"
    assert result.fits == (result.settings["frame_order"] != "given")
    assert result.fits or "`led_orientation`" in result.advice


def test_led_orientation_applies_only_to_fpm():
    with pytest.raises(InputError, match="only to FPM"):
        resolve_options(SolverOptions(led_orientation="negate"), CdiGeometry())


def test_led_orientation_does_not_invalidate_calibration():
    profile = Profile.from_toml("[microscope]\nled_orientation = 'negate'")
    assert profile.list_changed_keys(Profile()) == []


def test_command_reports_orientation_and_option_or_profile_settles_it(labapp, case, tmp_path):
    optics = {name: getattr(case, name) for name in ("wavelength_m", "na", "pixel_m")}
    np.savez("stack.npz", frames=case.frames, led_na=case.led_na * [-1, 1], **optics)
    (tmp_path / "bench.toml").write_text("[microscope]\nled_orientation = 'flip-rows'")
    command = "reconstruct", "stack.npz", "--denoiser", "tv", "--json"
    stderr = labapp(*command).err
    assert "--led-orientation flip-rows" in stderr
    assert "--led-orientation flip-columns" in stderr
    for arguments in (["--led-orientation", "flip-rows"], ["--profile", "bench.toml"]):
        output = labapp(*command, *arguments)
        settings = output.summary["settings"]
        assert settings["led_orientation"] == "flip-rows"
        assert settings["led_sign_source"] == "setting"
        assert settings["defocus_m"] == pytest.approx(case.defocus_m, rel=0.2)
        assert not output.err


@pytest.mark.parametrize("fault", ["orientation+stuck-pixels", "masked-nan", "coarse-pixels"])
def test_reconstruction_repairs_fault(fault):
    case = simulate_case(fault, 133)
    result = solve_single(create_measurement(case), TV)
    assert result.fits
    assert score_result(case, result)[0] > 0.95
