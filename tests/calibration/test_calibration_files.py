"""Damaged calibrations, failed writes and arguments that are invalid."""

import errno
import re
import shutil
from pathlib import Path

import h5py
import pytest

from labapp import Bench, CalibrationRun, InputError, LabError, calibrate_from
from labapp.storage import calibrations
from tests.calibration.helpers import skip_joint_fit

SETTLING = "calibrate", "--simulate", "--steps", "settling"


def fail_writes(monkeypatch, name):
    """Fill the disk for the files whose name starts with `name`."""
    create_hdf5 = calibrations.create_hdf5

    def create_or_fail(path):
        if path.name.startswith(name):
            raise OSError(errno.ENOSPC, "No space left on device")
        return create_hdf5(path)

    monkeypatch.setattr(calibrations, "create_hdf5", create_or_fail)


def test_damaged_remembered_calibration_is_reported_and_replaced(labapp, caplog):
    labapp(*SETTLING, "--out", "first.h5")
    with Bench(simulate=True) as bench:
        remembered = bench.latest_calibration_path
    remembered.write_bytes(remembered.read_bytes()[:3000])
    second = labapp(*SETTLING, "--out", "second.h5")
    assert second.status == 0 and (second.err + caplog.text).count("calibrate again") == 1
    with Bench(simulate=True) as bench:
        assert "settling" in bench.calibration.findings


def test_failed_write_keeps_old_file_and_new_calibration(labapp, monkeypatch):
    Path("out.h5").write_text("old")
    fail_writes(monkeypatch, "out.h5")
    result = labapp(*SETTLING, "--out", "out.h5", "--overwrite")
    assert result.status == 1 and Path("out.h5").read_text() == "old"
    fallback = calibrations.read_calibration(Path(re.search(r"kept as (.*\.h5)", result.err)[1]))
    with Bench(simulate=True) as bench:
        assert bench.calibration == fallback


def test_failure_to_remember_names_written_file(labapp, monkeypatch):
    fail_writes(monkeypatch, "calibration-")
    result = labapp(*SETTLING, "--out", "out.h5")
    assert result.status == 1 and "It is in out.h5" in result.err
    assert "settling" in calibrations.read_calibration(Path("out.h5")).findings


def test_file_created_during_calibration_survives(tmp_path):
    with Bench(simulate=True) as bench:
        run = CalibrationRun(bench, tmp_path / "c.h5", ["settling"])
        (tmp_path / "c.h5").write_text("other")
        with pytest.raises(LabError, match=r"kept as .*c-1\.h5"):
            run.execute()
        assert bench.calibration == calibrations.read_calibration(tmp_path / "c-1.h5")
    assert (tmp_path / "c.h5").read_text() == "other"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out bench.toml --profile bench.toml --overwrite", "also the input"),
        ("--out old.h5 --calibration old.h5 --overwrite", "also the input"),
        ("--out c.png --figure c.png", "both name"),
        ("--out c.h5 --figure c.docx", "suffix"),
        ("--out c.h5 --steps ,", "--steps is empty"),
        ("--out c.h5 --from old.h5", "omit the bench"),
    ],
)
def test_calibrate_rejects_arguments_before_work(labapp, arguments, cause):
    Path("bench.toml").write_text("")
    Path("old.h5").write_bytes(
        (Path(__file__).parents[1] / "formats/calibration-1.h5").read_bytes()
    )
    result = labapp("calibrate", "--simulate", *arguments.split())
    assert result.status == 2 and cause in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["bench.toml", "old.h5"]


def test_self_test_rejects_calibration(labapp):
    result = labapp("--simulate", "--headless", "--calibration", "c.h5")
    assert result.status == 2 and "--calibration" in result.err


def test_calibrate_from_accepts_strings(dataset, tmp_path, monkeypatch):
    skip_joint_fit(monkeypatch)
    result = calibrate_from(str(dataset), str(tmp_path / "c.h5"))
    assert result.agreement > 0.88 and calibrations.read_calibration(tmp_path / "c.h5") == result


def test_calibrate_from_excludes_damaged_and_unconfirmed_frames(dataset, tmp_path, monkeypatch):
    with h5py.File(path := shutil.copy(dataset, tmp_path / "d.h5"), "r+") as file:
        file["confirmed"][1:4] = False
        file["frames"][4:, 0, 0] += 1
    skip_joint_fit(monkeypatch)
    result = calibrate_from(path, tmp_path / "c.h5")
    assert result.verdict == "doubtful" and "the only frame" in result.findings["model"].text


@pytest.mark.parametrize("simulate", [["slm", "cam"], "slm", ""])
def test_bench_rejects_unknown_simulated_device(simulate):
    with pytest.raises(InputError, match="list of 'slm', 'camera', 'leds'"):
        Bench(simulate=simulate)
