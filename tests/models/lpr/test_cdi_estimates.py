"""The centre, levels and defects that a CDI measurement leaves unstated."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.cdi_simulation import correlate_fields, simulate_case
from benchmarks.cdi_verdict import solve_case
from benchmarks.lpr_simulation import simulate_cdi
from models.common.device import CPU
from models.common.errors import InputError
from models.lpr.cdi_pattern import CdiPattern
from models.lpr.cdi_projection import crop_support
from models.lpr.projection import load_spectra
from models.measurement import CdiGeometry, Measurement
from models.operators.cdi import CdiOperator
from tests.models.objects import create_field, load_image, run_method

ALL_FLAWS = "off centre, black level, saturated, hot pixels, dead pixels"


def create_pattern(frames, geometry=None, **values):
    frames = frames.reshape(1, -1, *frames.shape[-2:])
    measurement = Measurement(frames, geometry or CdiGeometry(), **values)
    return CdiPattern.from_measurement(measurement, True, CPU)


def get_field(result):
    return result.amplitude * np.exp(1j * result.phase)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flaws", ["none", "unshifted", "off centre, beam stop", ALL_FLAWS])
def test_pattern_estimates_centre_and_levels(flaws, seed):
    case = simulate_case(flaws, "real", seed)
    pattern = create_pattern(case.frame, valid=case.valid)
    assert pattern.origin_px + pattern.offset_px == pytest.approx(case.centre_px, abs=0.25)
    assert pattern.levels["dark_counts"] == pytest.approx(case.dark_counts, abs=0.6)
    assert pattern.levels["saturation_counts"] == case.saturation_counts


@pytest.mark.parametrize("snr_db", [15, 30, 200])
@pytest.mark.parametrize("truth", [load_image(), create_field(1.5), np.ones((21, 20))])
def test_pattern_leaves_clean_frame_unchanged(truth, snr_db):
    measurement = simulate_cdi(truth, snr_db)
    pattern = CdiPattern.from_measurement(measurement, not np.iscomplexobj(truth), CPU)
    assert torch.equal(pattern.measured.amplitudes, load_spectra(measurement, CPU)[0].amplitudes)
    assert pattern.measured.lower_bounds is None
    assert not pattern.offset_px.any()


def test_pattern_uses_stated_values():
    frame = simulate_case(ALL_FLAWS, "real", 0).frame
    geometry = CdiGeometry(centre_px=(20.25, 31.5), is_dark_stated=True)
    pattern = create_pattern(frame, geometry, full_scale=1e6 + 2)
    assert (pattern.origin_px + pattern.offset_px).tolist() == [20.25, 31.5]
    assert pattern.levels == {"dark_counts": 0, "saturation_counts": 1e6}


def test_pattern_estimates_dark_level_beside_unmarked_gap():
    case = simulate_case("black level", "real", 1)
    case.frame[:12] = 0
    dark_counts = create_pattern(case.frame).levels["dark_counts"]
    assert dark_counts == pytest.approx(case.dark_counts, abs=0.6)


def test_pattern_estimates_levels_of_bracketed_exposures():
    clean = simulate_cdi(load_image(), 200).frames[0]
    exposure = np.array([1, 30])
    frames = (3000 * clean / clean.max() * exposure[:, None, None] + 64).clip(max=4000)
    pattern = create_pattern(frames, exposure=exposure)
    assert pattern.levels == pytest.approx({"dark_counts": 64, "saturation_counts": 4000}, abs=0.01)
    assert not pattern.measured.lower_bounds.any()


def test_geometry_rejects_centre_outside_frame():
    with pytest.raises(InputError, match="outside the frame"):
        create_pattern(np.ones((16, 16)), CdiGeometry(centre_px=(8, 40)))


def test_crop_support_joins_wrapped_support():
    support = simulate_case("none", "real", 0).support
    wrapped = torch.tensor(np.roll(support, (-9, -5), (0, 1)))
    assert torch.equal(crop_support(wrapped), crop_support(torch.tensor(support)))


def test_operator_with_offset_matches_its_adjoint():
    operator = CdiOperator(torch.ones(1, 1, 5, 6, dtype=torch.bool), (12, 13), (0.3, -0.4))
    objects, fields = (torch.randn(1, 1, *s, dtype=torch.cfloat) for s in ((5, 6), (12, 13)))
    left = (operator.forward(objects, slice(None)) * fields.conj()).sum()
    right = (objects * operator.adjoint(fields, slice(None)).conj()).sum()
    assert complex(left) == pytest.approx(complex(right), abs=1e-4)


@pytest.mark.parametrize(
    ("flaws", "object_type", "tolerance_px"),
    [
        (ALL_FLAWS, "declared real", 0.02),
        ("off centre, NaN pixels", "real", 0.02),
        ("off centre, beam stop", "complex", 0.3),
        ("unshifted", "complex", 0),
        ("unmarked beam stop", "declared real", 0),
        ("off centre, no support", "declared real", 0.02),
    ],
)
def test_lpr_solves_flawed_pattern(flaws, object_type, tolerance_px):
    case = simulate_case(flaws, object_type, 7)
    result = solve_case(case)
    # An error of the centre is a ramp in the object, and is bounded separately.
    slopes = 2 * np.pi * (case.centre_px - result.settings["centre_px"]) / case.frame.shape
    ramp = np.exp(1j * np.tensordot(slopes, np.indices(case.truth.shape), 1))
    assert correlate_fields(get_field(result), case.truth * ramp) > 0.95
    assert (result.fits, result.advice) == (True, "")
    assert result.settings["centre_px"] == pytest.approx(case.centre_px, abs=tolerance_px)
    if object_type == "real":
        assert result.phase[result.amplitude > 0.2 * result.amplitude.max()].std() < 0.1


def test_lpr_excludes_pixels_with_wrong_gain():
    case = simulate_case("none", "declared real", 2)
    row, column = case.centre_px.astype(int)
    case.frame[row + 1, column] *= 0.3
    case.frame[row - 1, column + 1] *= 4
    result = solve_case(case)
    assert correlate_fields(get_field(result), case.truth) > 0.98
    assert (result.fits, result.settings["defective_pixel_count"]) == (True, 2)


def test_lpr_keeps_phase_ramp_if_centre_is_stated():
    truth = load_image(shape=(20, 22)) * np.exp(0.1j * np.arange(22))
    measurement = simulate_cdi(truth, 50)
    geometry = replace(measurement.geometry, centre_px=(20, 22))
    result = run_method(replace(measurement, geometry=geometry), denoiser="tv")
    assert correlate_fields(get_field(result), truth) > 0.98
    assert result.settings["centre_px"] == [20, 22]


def test_solve_rejects_nan_at_valid_pixel():
    case = simulate_case("NaN pixels", "real", 0)
    case.frame[case.valid.nonzero()[0][0], case.valid.nonzero()[1][0]] = np.nan
    with pytest.raises(InputError, match="NaN"):
        solve_case(case)
