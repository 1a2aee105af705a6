from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.cdi_simulation import correlate_fields, simulate_case
from benchmarks.cdi_verdict import solve_case
from benchmarks.lpr_simulation import simulate_cdi
from models.common.device import CPU
from models.lpr import cdi
from models.lpr.cdi_projection import CdiProjection
from models.lpr.cdi_verdict import compare_starts
from models.lpr.projection import load_spectra
from tests.models.objects import create_field, load_image, run_method, score_result


def test_compare_starts_ignores_only_shift_twin_and_piston():
    field = np.pad(create_field(2, (20, 24)), 4)
    support = torch.ones(1, 1, *field.shape, dtype=torch.bool)
    level = CdiProjection.from_support(support, load_spectra(simulate_cdi(field, 40), CPU)[0])
    twin = field[::-1, ::-1].conj()
    first, same, mixed = (
        torch.tensor(array)[None, None]
        for array in (field, 1j * np.roll(twin, (2, -3), (0, 1)), field + 0.3 * twin)
    )
    assert compare_starts(level, first, same).distance < 0.01
    assert not compare_starts(level, first, mixed).is_reached


def test_lpr_rejects_wrong_result_with_low_residual(monkeypatch):
    monkeypatch.setattr(cdi, "MAX_ROUND_COUNT", 1)
    case = simulate_case("blurred", "declared real", 0)
    result = solve_case(case)
    assert correlate_fields(result.amplitude, case.truth) < 0.7
    assert result.misfit < 0.05
    assert result.verdict == "wrong"
    assert "starts disagree" in result.advice


@pytest.mark.parametrize(
    ("flaws", "cause"),
    [
        ("small support", "`support` is large enough"),
        ("undersampled", "undersampled"),
        ("wide beam stop", "beam stop"),
        ("few photons", "too noisy"),
        ("not real", "Omit `real`"),
    ],
)
def test_advice_names_cause(flaws, cause):
    result = solve_case(simulate_case(flaws, "complex", 3), method="hio")
    assert not result.fits
    assert cause in result.advice


def test_advice_names_true_centre_if_stated_one_is_wrong():
    measurement = simulate_cdi(load_image(shape=(20, 22)), 40)
    geometry = replace(measurement.geometry, centre_px=(22, 21))
    result = run_method(replace(measurement, geometry=geometry), "hio", real=True)
    assert "row 20.0, column 22.0" in result.advice


def test_lpr_stops_searching_once_starts_agree():
    result = solve_case(simulate_case("none", "declared real", 0), denoiser="tv")
    assert result.fits
    assert result.iteration_count < 2 * cdi.SEARCH.iteration_count


def test_lpr_continues_search_at_finer_level_if_starts_disagree(monkeypatch):
    monkeypatch.setattr(cdi, "COARSEST_PX", 16)
    shapes = []

    def reject_first_pair(level, *objects):
        shapes.append(level.object_shape)
        agreement = compare_starts(level, *objects)
        return agreement if len(shapes) > 1 else agreement._replace(distance=1)

    monkeypatch.setattr(cdi, "compare_starts", reject_first_pair)
    truth = load_image(shape=(32, 36))
    result = run_method(simulate_cdi(truth, 35), real=True)
    assert shapes == [(16, 18), (32, 36)]
    assert result.fits
    assert score_result(result, truth, True)[0] > 33
