from dataclasses import replace

import numpy as np
import torch

from benchmarks.lpr_simulation import correlate_images, simulate_cdi
from models.lpr.cdi_pattern import merge_exposures
from models.measurement import CdiGeometry, Measurement
from models.optics.fidelity import DataFidelity
from tests.models.objects import create_field, load_image, run_method, score_result

SHAPE = (31, 36)


def test_lpr_beats_baselines():
    measurement = simulate_cdi(truth := load_image(shape=SHAPE), 30)
    lpr, ap, hio = (run_method(measurement, method, real=True) for method in ("lpr", "ap", "hio"))
    assert lpr.amplitude.shape == SHAPE
    assert lpr.fits
    best_baseline = max(score_result(result, truth, True)[0] for result in (ap, hio))
    assert score_result(lpr, truth, True)[0] > best_baseline + 3


def test_lpr_recovers_complex_object():
    measurement = simulate_cdi(truth := create_field(1.5, SHAPE), 40)
    lpr, ap = run_method(measurement, denoiser="tv"), run_method(measurement, "ap")
    assert all(score_result(lpr, truth, True) > score_result(ap, truth, True) + 5)


def test_lpr_ignores_saturated_dead_and_blocked_pixels():
    clean = simulate_cdi(truth := load_image(shape=SHAPE), 45)
    full_scale = float(np.sort(clean.frames, axis=None)[-8])
    valid = np.random.default_rng(0).random(clean.geometry.support.shape) > 0.03
    valid[SHAPE[0] + 3 : SHAPE[0] + 5, SHAPE[1] - 1 : SHAPE[1] + 1] = False
    frames = np.where(valid, clean.frames.clip(max=full_scale), full_scale / 2)
    measurement = replace(clean, frames=frames, valid=valid, full_scale=full_scale)
    assert score_result(run_method(measurement, real=True, denoiser="tv"), truth, True)[0] > 25


def test_shrink_wrap_finds_unknown_support():
    truth = np.zeros((64, 64), np.float32)
    truth[20:42, 20:25], truth[37:42, 25:40], truth[22:28, 32:38] = 1, 0.7, 0.5
    frame = abs(np.fft.fftshift(np.fft.fft2(truth, norm="ortho"))) ** 2
    result = run_method(Measurement(frame[None, None], CdiGeometry()), denoiser="tv")
    assert correlate_images(result.amplitude, truth) > 0.97
    assert result.extras["support"].shape == result.amplitude.shape


def test_undersized_support_does_not_fit():
    measurement = simulate_cdi(load_image(shape=SHAPE), 30)
    support = np.zeros_like(measurement.geometry.support)
    support[:16, :16] = True
    assert not run_method(
        replace(measurement, geometry=CdiGeometry(support)), "hio", real=True
    ).fits


def test_merge_exposures_averages_only_unbounded_pixels():
    amplitudes = torch.tensor([[[[1.0, 9.0, 9.0]], [[7.0, 2.0, 0.0]]]])
    bounds = torch.tensor([[[[False, True, True]], [[False, False, True]]]])
    merged = merge_exposures(DataFidelity.from_amplitudes(amplitudes, bounds))
    assert merged.amplitudes.flatten().tolist() == [5, 2, 9]
    assert merged.lower_bounds.flatten().tolist() == [False, False, True]
