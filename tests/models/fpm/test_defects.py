from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.fpm_cases import simulate_case
from benchmarks.fpm_verdicts import create_measurement, score_result
from models.lpr.fpm import reconstruct
from models.lpr.fpm.defects import mask_defective_pixels
from models.measurement import Measurement
from models.operators.fpm import FpmOperator
from models.optics.fpm import AberratedPupil, FpmImager
from models.options import SolverOptions
from models.solve import solve_single
from tests.models.fpm.simulation import GEOMETRY, make_specimen, render_frames

TV, PUPIL = SolverOptions(denoiser="tv"), AberratedPupil(GEOMETRY.na, GEOMETRY.wavelength_m)


@pytest.mark.parametrize("seed", [8, 10, 20])
def test_defect_mask_holds_stuck_dead_and_hot_pixels_only(seed):
    case, expected = simulate_case("none", seed), np.zeros((40, 40), bool)
    for index, value in ((np.s_[0, 0], 4095), (np.s_[:, 9], 0), (np.s_[20:27, 20:27], 700)):
        case.frames[:, *index], expected[index] = value, True
    case.frames[:, 5, 30] += 100
    expected[5, 30] = True
    case.valid = np.ones_like(expected)
    case.frames[:, 33, 3], case.valid[33, 3] = np.nan, False
    masked, is_defective = mask_defective_pixels(create_measurement(case))
    assert_array_equal(is_defective, expected)
    assert_array_equal(masked.valid, case.valid & ~expected)


def test_defect_mask_spares_point_scatterers_and_opaque_regions():
    field = torch.ones(160, 160)
    field[40, 40], field[42, 102], field[90:130, 50:120] = 0, 0, 0
    frames = np.random.default_rng(0).poisson(3000 * render_frames(field, (40, 40), PUPIL))
    assert not mask_defective_pixels(Measurement(frames, GEOMETRY))[1].any()


@pytest.mark.parametrize(
    ("fault", "seed", "cause"),
    [
        ("fixed-pattern", 107, "`dark`"),
        ("shuffled-frames+stuck-pixels", 153, "contradicts the LED table"),
        ("drift", 280, "did not move"),
        ("overexposure", 240, "saturated"),
        ("underexposure", 261, "mostly noise"),
    ],
)
def test_wrong_result_does_not_fit_and_names_cause(fault, seed, cause):
    case = simulate_case(fault, seed)
    result = solve_single(create_measurement(case), TV)
    assert score_result(case, result)[0] < 0.7
    assert not result.fits
    assert cause in result.advice


def test_phase_is_flat_where_sample_is_opaque(monkeypatch):
    field = make_specimen((32, 32), 3)
    field[:, :40] = 0
    frames = render_frames(field, (32, 32), PUPIL)
    frames = (frames**0.5 + np.random.default_rng(0).normal(0, 0.04, frames.shape)) ** 2
    measurement = Measurement(frames, replace(GEOMETRY, led_distance_m=None))
    flattened = solve_single(measurement, TV).phase
    monkeypatch.setattr(reconstruct, "flatten_opaque_phase", lambda *arguments: arguments[-1])
    original = solve_single(measurement, TV).phase
    assert np.median(abs(flattened[:, 10:30])) < np.median(abs(original[:, 10:30])) / 3
    assert_allclose(flattened[:, 50:90], original[:, 50:90], atol=0.01)


def test_imager_averages_centred_subpixels_of_coarse_pixels():
    field, pupil = make_specimen((16, 16), 8), AberratedPupil(0.1, 5e-7)
    fine = FpmImager(field, (64, 64), 0.8e-6, pupil).render_frame([0.03, 0.08])
    expected = fine.roll((1, 1), (0, 1))[::2, ::2].reshape(16, 2, 16, 2).mean((1, 3))
    actual = FpmImager(field, (16, 16), 3.2e-6, pupil).render_frame([0.03, 0.08])
    assert_allclose(actual, expected, atol=1e-5)


def test_operator_with_subpixels_has_adjoint():
    generator = torch.Generator().manual_seed(0)
    pupil, spectra, fields = (
        torch.randn(shape, dtype=torch.complex64, generator=generator)
        for shape in ((1, 15, 17), (1, 1, 36, 42), (1, 1, 20, 22))
    )
    shapes = (36, 42), (12, 14), (10, 11)
    operator = FpmOperator(pupil, torch.tensor([[[2.3, -4.1]]]), torch.ones(1, 1), *shapes, 2)
    expected = torch.vdot(fields.flatten(), operator.forward(spectra, slice(None)).flatten())
    actual = torch.vdot(operator.adjoint(fields, slice(None)).flatten(), spectra.flatten())
    assert_allclose(actual, expected, rtol=1e-4)


def test_result_that_fits_despite_misordered_frames_warns():
    case = simulate_case("dropped-frame", 172)
    result = solve_single(create_measurement(case), TV)
    assert score_result(case, result)[0] > 0.9
    assert result.fits
    assert "missing frames" in result.settings["geometry_note"]
