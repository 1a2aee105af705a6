"""FPM runs: the selection of LEDs, and the frames of the simulated microscope."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from drivers.camera import Roi
from drivers.leds import LedSettings
from drivers.simulated.microscope import MicroscopeScene
from labapp import Bench, Dataset, InputError, Plan, Profile, Run
from labapp.importers.acquired import read_acquired_fpm
from labapp.storage.layout import FrameFlag
from models.lpr.fpm.illumination import Illumination, plan_illumination
from models.options import SolverOptions
from models.solve import solve_single
from tests.acquisition.benches import FPM_PLAN, find_flagged_frames
from tests.acquisition.dataset_checks import read_array
from tests.models.fpm.simulation import MICROSCOPE, compute_rms_errors

AXIS_PX = 600, 960
ARRAY_MM = LedSettings().grid_positions_mm()


def test_illumination_matches_published_bench():
    sequence = plan_illumination(Illumination(), MICROSCOPE, ARRAY_MM)
    assert (len(sequence.leds), sequence.leds[0], sequence.distance_m) == (225, 112, 0.08)
    assert sequence.synthetic_na == pytest.approx(0.1 + np.sin(np.arctan(28 * 2**0.5 / 80)))
    assert sequence.overlap == pytest.approx(0.72, abs=0.02)
    assert (sequence.exposure_factors[sequence.is_bright_field] == 1).all()
    assert (np.diff(sequence.exposure_factors) >= 0).all()
    assert sequence.exposure_factors[-1] == 16


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("array", [(15, 15), (8, 8)])
def test_illumination_selects_central_grid(array, size):
    positions_mm = LedSettings(grid=array).grid_positions_mm()
    leds = plan_illumination(Illumination(layout="grid", size=size), MICROSCOPE, positions_mm).leds
    assert len(leds) == size**2
    assert np.abs(positions_mm[leds, :2].mean(axis=0)).max() <= 2


def test_illumination_rings_reach_na_with_fewer_leds():
    rings = plan_illumination(Illumination(layout="rings", size=3), MICROSCOPE, ARRAY_MM)
    assert len(rings.leds) == 1 + 6 + 12 + 18
    assert rings.synthetic_na == pytest.approx(0.31, abs=0.03)
    assert rings.overlap > 0.5


def test_fpm_run_rejects_low_pupil_overlap(path):
    profile = Profile(leds=LedSettings(distance_mm=20, grid=(3, 3)))
    with Bench(profile, True) as bench, pytest.raises(InputError, match="move the array away"):
        Run(bench, Plan(mode="fpm"), path)


def test_scene_sums_intensities_of_leds():
    active_leds = {0: (112,), 1: (113,), 2: (112, 113), 3: ()}
    scene = MicroscopeScene(MICROSCOPE, ARRAY_MM, lambda at: active_leds[int(at)], AXIS_PX)
    one, other, both, none = (
        scene.compute_signal(Roi(0, 0, 16, 24), n, n + 0.001) for n in active_leds
    )
    assert_allclose(both, one + other, rtol=1e-4)
    assert one.min() > 0
    assert not none.any()


def test_fpm_run_reconstructs_specimen(bench, path):
    plan = FPM_PLAN.updated(illumination=Illumination(layout="rings", size=2))
    expected = plan_illumination(plan.illumination, MICROSCOPE, ARRAY_MM)
    assert Run(bench, plan, path).execute().complete
    with Dataset(path) as dataset:
        measurement = read_acquired_fpm(dataset, MICROSCOPE)
        dataset.confirmed[-1] = False
        with pytest.raises(InputError, match="--resume"):
            read_acquired_fpm(dataset, MICROSCOPE)

    frames, dark, exposure = measurement.frames, measurement.dark_counts, measurement.exposure
    assert_allclose(exposure / exposure[0], expected.exposure_factors, rtol=0.01)
    assert dark.mean() == pytest.approx(bench.profile.camera.black_level, abs=0.1)
    centre = (..., slice(40, 88), slice(40, 88))
    cropped = replace(measurement, frames=frames[centre], dark_counts=dark[centre])
    result = solve_single(cropped, SolverOptions(denoiser="tv"))
    assert result.fits
    upsampling, scene = measurement.geometry.upsampling, bench.simulation.microscope
    truth = scene.get_ground_truth(Roi.around(AXIS_PX, 48), upsampling).numpy()
    assert (compute_rms_errors(result, truth) < [0.08, 0.15]).all()


@pytest.mark.parametrize(
    ("index", "power"), [(0, 0), (3, 0), (3, 0.3), (16, 0)], ids=["first", "bright", "dim", "dark"]
)
def test_fpm_run_retakes_frame_of_briefly_blocked_beam(bench, path, monkeypatch, index, power):
    plan = FPM_PLAN.updated(illumination=Illumination(layout="grid", size=5))
    led = plan_illumination(plan.illumination, MICROSCOPE, ARRAY_MM).leds[index]
    Run(bench, plan, expected_path := path.with_name("expected.h5")).execute()
    assert not read_array(expected_path, "record/flags").any()
    scene, powers = bench.simulation.microscope, []
    compute_signal = scene.compute_signal

    def compute_blocked_signal(roi, start_s, end_s):
        is_blocked = powers and tuple(bench.leds.get_active_leds(start_s)) == (led,)
        return compute_signal(roi, start_s, end_s) * (powers.pop() if is_blocked else 1)

    def arm_block(progress):
        if progress.stage == "acquiring" and not armed:
            armed.append(powers.append(power))

    armed = []
    monkeypatch.setattr(scene, "compute_signal", compute_blocked_signal)
    assert Run(bench, plan, path).execute(arm_block).complete
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [index] and not find_flagged_frames(
        path, FrameFlag.DARK
    )
    means = [read_array(one, "frames").mean((1, 2)) for one in (path, expected_path)]
    assert_allclose(*means, rtol=0.05)
