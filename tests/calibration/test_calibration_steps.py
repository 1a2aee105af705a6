"""Each step recovers the simulated parameters, or fails with a remedy."""

import numpy as np
import pytest

from drivers.leds import LedSettings
from drivers.simulated.imperfect import misalign_leds
from labapp import Bench, CalibrationRun, Plan, Profile, Run, reconstruct
from labapp.storage import calibrations
from tests.calibration.helpers import compute_centre_error_px

INITIAL_STEPS = ["sensor", "camera", "settling", "stop", "response"]


@pytest.mark.parametrize("seed", [2, 6])
def test_initial_steps_recover_simulated_imperfections(seed):
    with Bench(simulate=True, flaws=seed) as bench:
        previews, expected = [], bench.simulation.scene.flaws
        run = CalibrationRun(bench, steps=INITIAL_STEPS)
        result = run.execute(lambda progress: previews.append(progress.preview))
    assert [len(preview.findings) for preview in previews if preview] == [1, 2, 3, 4, 5]
    assert result.verdict == "good" and all(step.plots for step in result.findings.values())
    assert result.dark_counts == 2
    hot = {(int(row), int(column)) for row, column, _ in expected.hot_pixels}
    assert len(hot ^ set(result.hot_pixels)) <= 8
    assert 5 < result.settle_s / expected.relaxation_s < 9
    assert compute_centre_error_px(result, expected) < 0.8
    assert result.bench.compute_map_error_px(expected.parameters) < 1.5
    assert result.bench.compute_table_error_rad(expected.parameters) < 0.1


def block_laser(scene):
    scene.power = lambda _: 0


def saturate_camera(scene):
    scene.power = lambda _: 1e4


def freeze_slm(scene):
    scene.panel.send_pattern = lambda _grey, now: now


def slow_slm(scene):
    scene.panel.relaxation_s = 0.4


@pytest.mark.parametrize(
    ("inject_fault", "step", "remedy"),
    [
        (block_laser, "settling", "shutter"),
        (saturate_camera, "camera", "Dim the laser"),
        (freeze_slm, "settling", "polariser"),
        (freeze_slm, "camera", "polariser"),
        (freeze_slm, "stop", "square aperture"),
        (freeze_slm, "response", "grey level"),
        (slow_slm, "settling", "still changes"),
    ],
)
def test_failed_step_gives_remedy_and_is_not_applied(tmp_path, inject_fault, step, remedy):
    with Bench(simulate=True) as bench:
        inject_fault(bench.simulation.scene)
        result = CalibrationRun(bench, tmp_path / "c.h5", [step]).execute()
        assert remedy in result.failures[step].text
        assert bench.calibration is None and not bench.latest_calibration_path.exists()
    with pytest.raises(ValueError, match=f"failed at its step '{step}'"):
        calibrations.read_usable_calibration(tmp_path / "c.h5")


def test_cancelled_calibration_leaves_bench_unchanged(tmp_path):
    with Bench(simulate=True) as bench:
        run = CalibrationRun(bench, tmp_path / "c.h5")
        assert run.execute(lambda progress: progress.done == 3 and run.cancel()) is None
        assert bench.calibration is None and not (tmp_path / "c.h5").exists()


def test_led_step_detects_mirrored_array(tmp_path):
    leds, plan = LedSettings(grid=(7, 7)), Plan(mode="fpm", frame_px=128)
    with Bench(Profile(leds=leds), simulate=True, flaws=1) as bench:
        result = CalibrationRun(bench, steps=["leds"]).execute()
        Run(bench, plan, tmp_path / "stack.h5").execute()
    assert "mirrored" in result.findings["leds"].text
    assert np.abs(result.led_positions_mm - misalign_leds(leds.grid_positions_mm(), 1)).max() < 0.6
    assert not reconstruct(tmp_path / "stack.h5", denoiser="tv")["not_fitting"]
