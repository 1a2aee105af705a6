import logging
import math

import numpy as np
import pytest
import torch

from models.common import programs
from models.common.muon import Muon
from models.common.tensors import to_phasor
from models.optics.camera_map import CameraMap
from models.optics.forward_model import BenchModel
from models.optics.legendre import create_coordinates
from models.optics.objects import centre_phase
from models.optics.resampling import count_required_pixels, resample_counts
from models.unrolled import grid
from models.unrolled.iteration import CompiledCell
from models.unrolled.network import create_state, select_head_inputs
from models.unrolled.training.benches import simulate_examples
from models.unrolled.weights import SHIPPED_PATH, load_unrolled_weights


def draw_smooth_field(size, seed):
    coarse = torch.randn(1, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    return to_phasor(grid.resize_images(coarse, size))


@pytest.fixture(scope="module")
def problem():
    examples = simulate_examples(draw_smooth_field(128, 0).angle(), 64, np.random.default_rng(1))
    optics = grid.create_optics(examples.pupil, examples.defocus_rad, 32, 64)
    return optics, grid.create_data(examples.samples)


@pytest.fixture(scope="module")
def cell():
    return load_unrolled_weights(SHIPPED_PATH)[0][0]


@pytest.mark.parametrize(("object_px", "defocus_rad"), [(64, 6.5), (100, 3), (256, 15)])
def test_grid_transform_matches_fft(object_px, defocus_rad):
    field, x = draw_smooth_field(32, object_px), create_coordinates(object_px)
    optics = grid.create_optics(torch.ones(object_px, object_px) + 0j, defocus_rad, 32, 64)
    actual = grid.to_complex(grid.propagate(optics.transform, grid.to_pair(field)))[0, 0].T
    upsampled = grid.to_complex(grid.resize_images(grid.to_pair(field), object_px))[0, 0].numpy()
    pupil = upsampled * to_phasor(defocus_rad * (x[:, None] ** 2 + x**2)).numpy()
    spectrum = np.fft.fftshift(np.fft.fft2(pupil, (2 * object_px,) * 2)) / (2 * object_px**2)
    window = slice(object_px - 32, object_px + 32)
    np.testing.assert_allclose(actual.abs(), np.abs(spectrum[window, window]), atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_resampling_matches_direct_prediction(seed):
    rng = np.random.default_rng(seed)
    order_px, angle = round(64 * rng.uniform(2.6, 9)), math.radians(rng.uniform(-3, 3)) * (seed % 2)
    stride_px, field = order_px / 128, draw_smooth_field(64, seed)
    frame_px = count_required_pixels(56, stride_px)
    rotation = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    camera = CameraMap(frame_px // 2 + torch.rand(2), torch.tensor(rotation))
    pixels = torch.cartesian_prod(*[torch.arange(float(frame_px))] * 2)
    phasors = to_phasor(
        -math.tau / order_px * camera.to_ideal(pixels)[..., None] * torch.arange(64)
    )
    frame = ((phasors[:, 0] @ field[0, 0]) * phasors[:, 1]).sum(1).abs().square()
    samples = resample_counts(frame.view(1, 1, frame_px, -1), math.inf, camera, 48, stride_px)
    expected = BenchModel(128, (48, 48), field[0, 0]).compute_intensity(torch.ones(64, 64) + 0j)
    expected *= (128 * 64) ** 2
    assert not samples.is_lower_bound.any()
    assert (samples.intensity[0, 0] - expected).norm() < 0.03 * expected.norm()


def test_resampling_marks_saturated_and_missing_samples():
    frame = torch.ones(1, 1, 90, 90)
    frame[..., 45 + 9, 45] = 100
    samples = resample_counts(frame, 100, CameraMap(torch.tensor([45.0, 45]), torch.eye(2)), 64, 3)
    bounds = samples.is_lower_bound[0, 0]
    assert bounds[35, 32] and not bounds[28, 32] and bounds[:17].all() and bounds[:, 47:].all()


def test_cell_is_equivariant_to_global_phase(cell, problem):
    field, outputs = draw_smooth_field(32, 1), []
    for piston in 1, 1j**0.7:
        state = create_state(grid.to_pair(field * piston), 64)
        for _ in range(3):
            state, _ = cell(state, *problem)
        outputs.append(grid.to_complex(cell.head(*select_head_inputs(state, problem[0]))) / piston)
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


def test_cell_falls_back_to_pytorch_with_same_result(cell, problem, monkeypatch, caplog):
    compiled = CompiledCell(cell, 32, 64)
    monkeypatch.setattr(programs, "import_openvino", lambda: __import__("missing_openvino"))
    with caplog.at_level(logging.WARNING):
        eager = CompiledCell(cell, 32, 64)
    state = create_state(grid.to_pair(draw_smooth_field(32, 1)), 64)
    results = [one.iterate(state, *problem, lambda x: len(x) == 4) for one in (compiled, eager)]
    assert "OpenVINO" in compiled.runtime and "PyTorch" in eager.runtime
    assert "missing_openvino" in caplog.text
    torch.testing.assert_close(results[0].output, results[1].output, atol=1e-2, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_centre_phase_avoids_wrapping(seed):
    rng = np.random.default_rng(seed)
    phase = (rng.uniform(0, 5, (32, 32)) + rng.uniform(-9, 9)).astype(np.float32)
    mask = rng.random(phase.shape) < 0.8
    centred = centre_phase(np.angle(np.exp(1j * phase)), mask)
    assert np.ptp((centred - phase)[mask]) < 1e-4
    assert centred.dtype == np.float32


def test_muon_fits_convolution():
    torch.manual_seed(0)
    target, student = (torch.nn.Conv2d(4, 4, 3) for _ in range(2))
    optimiser, images, losses = Muon(student), torch.randn(8, 4, 8, 8), []
    optimiser.param_groups[0]["lr"] = 0.02
    for _ in range(100):
        optimiser.zero_grad()
        losses.append((student(images) - target(images).detach()).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.01 * losses[0]
