import math

import numpy as np
import pytest
import torch

from labapp import InputError, Profile
from labapp.calibration_run import create_nominal_calibration
from models.optics.aperture import Aperture
from models.optics.forward_model import BenchModel
from models.optics.parameters import BenchParameters
from models.optics.pupil import create_transmission


@pytest.mark.parametrize(
    ("slm", "expected_fraction"),
    [({}, 1), ({"aperture": "round"}, math.pi / 4), ({"edge_px": 16}, (112 / 128) ** 2)],
)
def test_conditions_follow_aperture_of_profile(slm, expected_fraction):
    conditions = Profile(slm=slm).create_imaging_conditions()
    assert conditions.aperture_mask.mean() == pytest.approx(expected_fraction, abs=0.005)
    assert np.array_equal(conditions.create_model(64).pupil.abs() >= 0.5, conditions.aperture_mask)
    assert conditions.unexplained_misfit is None


def test_transmission_resolves_subpixel_size_and_offset():
    transmission = create_transmission(Aperture(size=(0.9, 1.1), offset_px=(0.3, 0)), 40, 4)
    rows = transmission[:, 24]
    assert (rows.sum(), transmission[24].sum()) == pytest.approx((36, 44), abs=0.05)
    assert (rows * (torch.arange(48) - 23.5)).sum() / rows.sum() == pytest.approx(0.3, abs=0.01)


def test_unexplained_misfit_excludes_noise():
    calibration = create_nominal_calibration(Profile(), {})
    calibration = calibration.updated(agreement=0.95, noise_misfit=0.03)
    conditions = Profile().create_imaging_conditions(pattern_calibration=calibration)
    assert conditions.unexplained_misfit == pytest.approx(0.04)


def test_opposite_phase_sign_conjugates_pupil():
    residual = np.random.default_rng(0).normal(0, 0.1, 32).tolist()
    bench = BenchParameters(pupil_residual=residual, wavefront_rad=(0, 0, 0, 0.4))
    opposite = bench.match_phase_sign(BenchParameters.from_nominal((0, 0), 255, inverted=True))
    first, second = (BenchModel.from_parameters(b, 128, 32, (8, 8)) for b in (bench, opposite))
    assert torch.allclose(first.pupil.conj(), second.pupil)


def test_profile_rejects_wide_edge():
    with pytest.raises(InputError, match="edge_px must be at most object_px / 4"):
        Profile(slm={"edge_px": 33})
