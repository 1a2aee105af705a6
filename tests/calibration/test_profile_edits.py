"""A calibration overrides only what it measured, and follows the camera and the LEDs."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from calibration.record import StepResult
from labapp import Bench, CalibrationRun, Dataset, InputError, Plan, Profile, Run, reconstruct
from labapp.calibration_run import create_nominal_calibration
from labapp.storage import calibrations
from tests.calibration.helpers import acquire_interrupted, skip_joint_fit

FORMATS = Path(__file__).parents[1] / "formats"


def open_bench(toml="", **options):
    return Bench(Profile.from_toml(toml), simulate=True, **options)


def create_calibration(*steps):
    """The default profile's calibration, as if `steps` had confirmed its values."""
    with open_bench() as bench:
        calibration = create_nominal_calibration(
            bench.nominal, bench.identities, bench.camera.full_scale
        )
    return calibration.updated(findings={step: StepResult(text="") for step in steps})


@pytest.fixture
def settle_s():
    """The settle time of a remembered calibration that measured nothing else."""
    with open_bench() as bench:
        return CalibrationRun(bench, steps=["settling"]).execute().settle_s


def test_calibration_leaves_unmeasured_keys_to_profile(settle_s, tmp_path):
    edits = "[slm]\nstop_centre_px=[500,900]\ngrey_for_2pi=200\ninverted=true\n"
    with open_bench(edits + "[camera]\nblack_level=20") as bench:
        assert bench.profile.slm.settle_s == settle_s < bench.nominal.slm.settle_s
        assert bench.calibration.dark_counts == 20
        Run(bench, Plan(count=2, frame_px=128), tmp_path / "d.h5").execute()
    assert reconstruct(tmp_path / "d.h5")["psnr_db"] > 27


def test_calibration_is_overridden_by_edited_settle_time(settle_s):
    with open_bench("[slm]\nsettle_s = 0.5") as bench:
        assert bench.profile.slm.settle_s == 0.5 and "settling" not in bench.calibration.findings
    with open_bench() as bench:
        assert bench.profile.slm.settle_s == settle_s


def test_resumed_run_uses_edited_settle_time(settle_s, tmp_path):
    with open_bench() as bench:
        acquire_interrupted(bench, tmp_path / "d.h5")
    with open_bench("[slm]\nsettle_s = 0.5") as bench:
        Run.resuming(bench, tmp_path / "d.h5").execute()
    with Dataset(tmp_path / "d.h5") as dataset:
        waited_s = dataset["record/exposed_at"][-1] - dataset["record/shown_at"][-1]
    assert waited_s == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("step", "key", "value"),
    [
        ("stop", "slm.stop_centre_px", "[500, 900]"),
        ("model", "slm.stop_centre_px", "[500, 900]"),
        ("response", "slm.grey_for_2pi", "200"),
        ("camera", "slm.inverted", "true"),
        ("camera", "camera.axis_px", "[500, 900]"),
        ("sensor", "camera.black_level", "20"),
        ("leds", "leds.distance_mm", "70"),
        ("leds", "leds.pitch_mm", "3"),
        ("leds", "leds.grid", "[7, 7]"),
        ("leds", "microscope.na", "0.08"),
    ],
)
def test_calibration_is_stale_after_edit_of_measured_key(step, key, value):
    with pytest.raises(InputError, match=f"stale: {key} changed"):
        open_bench(f"{key} = {value}", calibration=create_calibration(step))


def test_edited_phase_range_keeps_measured_sign():
    calibration = create_calibration("camera")
    inverted = Profile(slm={"inverted": True}).get_parameters()
    with open_bench(
        "slm.grey_for_2pi=200", calibration=calibration.updated(bench=inverted)
    ) as bench:
        table = np.array(bench.calibration.bench.phase_table_rad)
    assert table[[0, 100, 200]] == pytest.approx([np.pi, 0, -np.pi])


def test_remembered_version_1_calibration_detects_later_edits():
    with open_bench() as bench:
        bench.latest_calibration_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(FORMATS / "calibration-1.h5", bench.latest_calibration_path)
    with open_bench("slm.stop_centre_px = [500, 900]") as bench:
        assert (bench.profile.slm.stop_centre_px, bench.profile.slm.settle_s) == ((500, 900), 0.077)
    with open_bench("slm.settle_s = 0.5") as bench:
        assert (bench.profile.slm.stop_centre_px, bench.profile.slm.settle_s) == ((540, 960), 0.5)


def test_version_1_dataset_keeps_values_of_its_patterns(tmp_path):
    """Version 1 ignored these edits, so the patterns were made from the calibration's values."""
    with h5py.File(path := shutil.copy(FORMATS / "dataset-1.h5", tmp_path / "d.h5"), "r+") as file:
        profile = json.loads(file.attrs["profile"])
        profile["slm"] |= {"grey_for_2pi": 200, "inverted": True, "stop_centre_px": [500, 900]}
        profile["leds"] = {"colour": "green"}
        file.attrs["profile"] = json.dumps(profile)
    original = reconstruct(FORMATS / "dataset-1.h5", refine=True)
    assert reconstruct(path, refine=True)["psnr_db"] == pytest.approx(original["psnr_db"])


@pytest.mark.parametrize("full_scale", [255, 1023, 65535])
def test_calibration_follows_camera_bit_depth(full_scale, tmp_path, monkeypatch):
    skip_joint_fit(monkeypatch)
    with open_bench() as bench:
        bench.simulation.camera.full_scale = full_scale
        result = CalibrationRun(
            bench, tmp_path / "c.h5", ["settling", "model", "defocus"]
        ).execute()
    assert not result.failures and 0.8 < result.agreement < 1
    _, saturated_fractions = result.findings["defocus"].plots[0].curves["light in saturated pixels"]
    assert saturated_fractions[0] == 0 and saturated_fractions[-1] > 0.1
    assert calibrations.read_calibration(tmp_path / "c.h5").full_scale == full_scale
    with open_bench() as bench:
        assert bench.calibration is None and "bit depth" in bench.calibration_state


@pytest.mark.parametrize(("stated", "expected_nm"), [("", 525), ("wavelength_nm = 518", 518)])
def test_dataset_records_wavelength_of_led_colour(stated, expected_nm, tmp_path):
    toml = f"[leds]\ncolour = 'green'\ngrid = [3, 3]\n[microscope]\nmagnification = 4\n{stated}"
    with open_bench(Profile.from_toml(toml).to_toml()) as bench:
        Run(bench, Plan(mode="fpm", frame_px=128), tmp_path / "d.h5").execute()
    with Dataset(tmp_path / "d.h5") as dataset:
        assert dataset.header.profile.microscope.wavelength_nm == expected_nm


def test_wavelength_follows_single_colour_board(monkeypatch):
    with open_bench() as simulated:
        array = simulated.leds
    monkeypatch.setattr(array, "wavelength_nm", 740.0, raising=False)
    monkeypatch.setattr("drivers.backends.open_leds", lambda *_: array)
    with Bench(Profile(leds={}), simulate=["slm", "camera"]) as bench:
        assert bench.profile.microscope.wavelength_nm == 740


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ("wavelength_nm = 632", "is 632, but the LEDs are green"),
        ("na = 0.15", "with LEDs of 525 nm"),
    ],
)
def test_contradicting_wavelength_rejects_only_fpm(stated, cause, tmp_path):
    with open_bench(f"[leds]\ncolour = 'green'\n[microscope]\n{stated}") as bench:
        with pytest.raises(InputError, match=cause):
            Run(bench, Plan(mode="fpm"), tmp_path / "d.h5")
        Run(bench, Plan(count=1), tmp_path / "d.h5").require_ready()
