import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from models.common.tensors import to_phasor
from models.lpr.cdp import CdpProjection
from models.lpr.slm import SlmProjection
from models.operators.cdi import CdiOperator
from models.operators.cdp import CdpOperator
from models.operators.slm import SlmOperator
from models.optics.fidelity import ALL_FRAMES, DataFidelity
from models.optics.forward_model import BenchModel

sizes = st.integers(8, 21)
quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def draw_noise(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def assert_adjoint(operator, objects):
    fields = operator.forward(objects, ALL_FRAMES)
    probe = draw_noise(*fields.shape)
    expected = (fields * probe.conj()).sum((1, 2, 3))
    actual = (objects * operator.adjoint(probe, ALL_FRAMES).conj()).sum((1, 2, 3))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(operator.forward(objects[1:], ALL_FRAMES), fields[1:])


def create_slm_operator(rows, columns, object_px, shift_px=(0.0, 0.0)):
    pupil = 1 + draw_noise(object_px, object_px) / 4
    model = BenchModel(762, (rows, columns), pupil, shift_px=shift_px)
    return SlmOperator(model, draw_noise(2, object_px, object_px))


@quick
@given(sizes, sizes, st.sampled_from([32, 50, 128]))
def test_adjoint_matches_forward_for_each_object(rows, columns, object_px):
    assert_adjoint(CdpOperator(draw_noise(2, rows, columns)), draw_noise(3, 1, rows, columns))
    support = torch.rand(1, 1, rows // 2, 5) < 0.8
    assert_adjoint(CdiOperator(support, (rows, columns)), draw_noise(3, 1, rows // 2, 5) * support)
    operator = create_slm_operator(rows, columns, object_px, (0.7, -2.2))
    assert_adjoint(operator, draw_noise(3, 1, object_px, object_px))


@quick
@given(sizes, sizes, st.integers(1, 3))
def test_cropped_window_predicts_its_pixels(frame_px, window_px, stride):
    operator = create_slm_operator(frame_px, frame_px, 64)
    objects = to_phasor(torch.rand(2, 1, 64, 64))
    fidelity = DataFidelity.from_amplitudes(3 * operator.forward(objects, ALL_FRAMES).abs())
    window = SlmProjection(operator, fidelity).crop_window(window_px, stride)
    assert window.match_energy(objects).compute_misfit(objects).max() < 1e-3


@quick
@given(sizes, sizes)
def test_plain_projection_never_raises_misfit(rows, columns):
    fidelity = DataFidelity.from_amplitudes(torch.rand(2, 3, rows, columns))
    projection = CdpProjection.from_masks(draw_noise(3, rows, columns), fidelity)
    objects = draw_noise(2, 1, rows, columns)
    original = objects.clone()
    state = projection.project(objects)
    assert (projection.compute_misfit(state.objects) <= state.misfit).all()
    assert torch.equal(objects, original)


def test_saturated_pixel_only_raises_amplitude():
    bounds = torch.tensor([[[[True, True, False]]]])
    fidelity = DataFidelity.from_amplitudes(torch.full((1, 1, 1, 3), 2.0), bounds)
    correction, squared_error = fidelity.compute_correction(torch.tensor([[[[1j, 5j, 5j]]]]))
    assert correction.flatten().tolist() == pytest.approx([1j, 0, -3j])
    assert float(squared_error) == pytest.approx(10)
    assert float(fidelity.compute_misfit(squared_error)) == pytest.approx((10 / 12) ** 0.5)


def test_fit_levels_recovers_gain_and_pedestal_of_each_object():
    fields, gains = draw_noise(2, 1, 20, 20), torch.tensor([30.0, 500.0]).view(2, 1, 1, 1)
    fidelity = DataFidelity.from_amplitudes((gains * fields.abs() ** 2 + 9).sqrt())
    fitted = fidelity.fit_levels(fields, is_initial=True)
    torch.testing.assert_close(fitted.pedestal, 9 / gains, rtol=1e-3, atol=0)
    assert fitted.compute_misfit(fitted.compute_squared_error(fields)).max() < 1e-4
