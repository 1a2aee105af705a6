from pathlib import Path

import numpy as np
import pytest

from labapp import Bench, CalibrationRun, Dataset, InputError, Plan, Profile, Run, reconstructor
from labapp.storage import calibrations
from models.common.metrics import compute_psnr_db
from tests.calibration.helpers import acquire_interrupted, compute_centre_error_px

IMPERFECT = "--simulate", "--flaws", 4


def test_calibrate_command_corrects_later_runs_on_imperfect_bench(labapp):
    report = labapp("calibrate", *IMPERFECT, "--out", "c.h5", "--figure", "c.png", "--json").summary
    assert report["verdict"] == "good" and report["simulated"] and report["frames_taken"] <= 500
    assert Path("c.png").stat().st_size > 50_000
    assert labapp("info", "c.h5", "--json").summary["agreement"] == report["agreement"] > 0.9
    result = calibrations.read_calibration(Path("c.h5"))
    with Bench(simulate=True, flaws=4) as bench:
        expected = bench.simulation.scene.flaws.parameters
    assert (
        result.bench.compute_map_error_px(expected) < 0.2
        and result.bench.compute_table_error_rad(expected) < 0.05
    )

    assert "Calibrated on" in labapp("acquire", *IMPERFECT, "--count", 6, "--out", "d.h5").err
    refined = labapp("reconstruct", "d.h5", "--refine", "--json").summary
    assert refined["psnr_db"] > 33 and not refined["not_fitting"]
    with Dataset("d.h5") as dataset:
        assert dataset.header.calibration.bench == result.bench
        single = reconstructor(refine=True, calibration="c.h5")(dataset["frames"][0])
        assert compute_psnr_db(single.phase, dataset["object_phase"][0]) > 33

    labapp("acquire", *IMPERFECT, "--mode", "cdp", "--count", 1, "--out", "coded.h5")
    coded = labapp("reconstruct", "coded.h5", "--json").summary
    assert coded["psnr_db"] > 30 and not coded["not_fitting"]


def test_calibrate_from_fits_uncalibrated_dataset(labapp):
    with Bench(simulate=True, flaws=7) as bench:
        expected = bench.simulation.scene.flaws
    Path("bench.toml").write_text(
        f"[slm]\nsettle_s = 0.2\nstop_centre_px = {list(expected.stop_centre_px)}"
    )
    options = "--simulate", "--flaws", 7, "--profile", "bench.toml"
    labapp("acquire", *options, "--count", 36, "--frame-px", 280, "--out", "d.h5")
    assert (
        labapp("calibrate", "--from", "d.h5", "--out", "c.h5", "--json").summary["agreement"] > 0.85
    )
    assert (
        calibrations.read_calibration(Path("c.h5")).bench.compute_map_error_px(expected.parameters)
        < 1
    )
    before, after = (
        labapp("reconstruct", "d.h5", "--refine", "--json", *arguments).summary["psnr_db"]
        for arguments in ((), ("--calibration", "c.h5"))
    )
    assert before < 15 and after > 28  # this SLM's phase has the opposite sign


def test_calibration_follows_object_px():
    slm = {"object_px": 64, "shape_px": (384, 480), "stop_centre_px": (192, 240)}
    profile = Profile(slm=slm, camera={"shape_px": (840, 840)})
    with Bench(profile, simulate=True, flaws=3) as bench:
        result, expected = CalibrationRun(bench).execute(), bench.simulation.scene.flaws
    assert result.verdict == "good" and result.conditions.object_px == 64
    assert compute_centre_error_px(result, expected) < 0.3
    assert result.bench.compute_map_error_px(expected.parameters) < 0.4
    assert result.bench.compute_table_error_rad(expected.parameters) < 0.05


@pytest.fixture
def settling_calibration(tmp_path):
    """A calibration of the ideal bench's settle time single."""
    with Bench(simulate=True) as bench:
        return CalibrationRun(bench, tmp_path / "c.h5", ["settling"]).execute()


def test_run_waits_measured_settle_time(settling_calibration, tmp_path):
    with Bench(simulate=True) as bench:
        Run(bench, Plan(count=4, frame_px=128), tmp_path / "d.h5").execute()
    with Dataset(tmp_path / "d.h5") as dataset:
        waited_s = dataset["record/exposed_at"][:] - dataset["record/shown_at"][:]
    assert settling_calibration.settle_s < Profile().slm.settle_s
    np.testing.assert_allclose(waited_s, settling_calibration.settle_s, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"optics": {"wavelength_nm": 532}}, "wavelength_nm"),
        ({"camera": {"axis_px": (500, 900)}}, "camera.axis_px"),
        ({"camera": {"gain_db": 6}}, "gain"),
        ({"slm": {"object_px": 64}}, "slm.object_px"),
    ],
)
def test_bench_skips_or_rejects_stale_calibration(settling_calibration, tmp_path, change, cause):
    profile = Profile.parse(change, "the test")
    with Bench(profile, simulate=True) as bench:
        assert bench.calibration is None and cause in bench.calibration_state
    with pytest.raises(InputError, match=f"stale.*{cause}"):
        Bench(profile, simulate=True, calibration=tmp_path / "c.h5")


def test_bench_ignores_calibration_of_other_bench(settling_calibration, tmp_path):
    for other in ({"flaws": 1}, {"profile": Profile(name="other")}, {"calibration": "none"}):
        with Bench(simulate=True, **other) as bench:
            assert bench.calibration is None
    with pytest.raises(InputError, match="device 'camera'"):
        Bench(simulate=True, flaws=1, calibration=tmp_path / "c.h5")


def test_resumed_run_keeps_initial_calibration(tmp_path):
    with Bench(simulate=True) as bench:
        acquire_interrupted(bench, tmp_path / "d.h5")
        CalibrationRun(bench, steps=["settling"]).execute()
        assert Run.resuming(bench, tmp_path / "d.h5").execute().complete
        assert bench.calibration
    with Dataset(tmp_path / "d.h5") as dataset:
        waited_s = dataset["record/exposed_at"][:] - dataset["record/shown_at"][:]
    np.testing.assert_allclose(waited_s, Profile().slm.settle_s, atol=1e-4)
