import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from models.common.tensors import to_phasor
from models.optics.forward_model import BenchModel
from models.optics.geometry import PAPER_GEOMETRY, Optics
from models.optics.objects import GREY_LEVELS, grey_to_phase, phase_to_grey
from models.optics.parameters import BenchParameters
from models.optics.sensor import Sensor

quick = settings(max_examples=15, deadline=None, derandomize=True)


def test_default_optics_match_paper():
    assert Optics().order_px == 762
    assert 1.5e-3 < PAPER_GEOMETRY.curvature_rad_px2 < 1.6e-3


@pytest.mark.parametrize(("order_px", "object_px"), [(762, 128), (301, 50), (600, 256)])
def test_frame_is_centred_dft_of_pattern(order_px, object_px):
    grey = np.random.default_rng(0).integers(256, size=(object_px, object_px), dtype=np.uint8)
    field = np.exp(1j * (2 * np.pi * grey.astype(float) / 255 - np.pi))
    expected = np.abs(np.fft.fftshift(np.fft.fft2(field, (order_px, order_px)))) ** 2
    model = BenchModel(order_px, (order_px, order_px), torch.ones(object_px, object_px))
    intensity = model.predict_intensity(torch.from_numpy(grey)[None])[0].numpy()
    np.testing.assert_allclose(intensity, expected / expected.sum(), atol=1e-3 * intensity.max())


@quick
@given(st.integers(8, 60), st.integers(8, 60), st.floats(-9, 9), st.floats(0.3, 1.2))
def test_backpropagate_is_adjoint(rows, columns, shift, zoom):
    torch.manual_seed(0)
    pupil, reflectance = torch.randn(2, 1, 128, 128, dtype=torch.complex64)
    model = BenchModel(762, (rows, columns), pupil[0], shift_px=(shift, 0), zoom=(1, zoom))
    fields = torch.randn(1, rows, columns, dtype=torch.complex64)
    expected = (model.propagate(reflectance) * fields.conj()).sum()
    actual = (reflectance * model.backpropagate(fields).conj()).sum()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-3, abs=1e-4)


@quick
@given(st.floats(-100, 100))
def test_phase_to_grey_errs_by_half_level_at_most(phase):
    phase = torch.tensor(phase)
    error = to_phasor(grey_to_phase(phase_to_grey(phase)) - phase).angle()
    assert error.abs() < 1.01 * math.pi / 255


@quick
@given(st.integers(100, 255), st.booleans())
def test_lut_undoes_modulation_depth_and_sign(grey_for_2pi, inverted):
    bench = BenchParameters.from_nominal((0, 0), grey_for_2pi, inverted)
    phases = np.array(bench.phase_table_rad)[bench.create_lut()]
    assert (
        np.abs(phases - grey_to_phase(GREY_LEVELS).numpy()).max() <= 1.01 * math.pi / grey_for_2pi
    )


def test_sensor_has_shot_noise_read_noise_dark_level_and_full_scale():
    signal = torch.tensor([0.0, 800, 9000])[:, None].expand(-1, 40_000)
    generator = torch.Generator().manual_seed(0)
    dark, bright, clipped = Sensor(dark_counts=5).read_counts(signal, generator)
    assert (dark.mean(), dark.std()) == pytest.approx((5, 1.04), abs=0.03)
    assert (bright.mean(), bright.var()) == pytest.approx((805, 101), rel=0.03)
    assert (clipped == 4095).all()
