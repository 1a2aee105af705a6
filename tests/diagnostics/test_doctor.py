"""The doctor's output files."""

import pytest

from labapp.diagnostics import doctor
from tests.fakes.rig import Rig


@pytest.fixture(autouse=True)
def fast_checks(monkeypatch):
    monkeypatch.setattr("drivers.discovery.list_screens", lambda _timeout_s: [])
    monkeypatch.setattr(doctor, "describe_missing_libraries", lambda: None)
    monkeypatch.setattr(doctor, "_TRIAL_BYTES", 1000)
    with Rig() as rig:
        monkeypatch.setattr("drivers.discovery.RealClock", lambda: rig.clock)
        yield


def test_doctor_keeps_profile_created_during_checks(labapp, tmp_path, monkeypatch):
    def create_profile(_timeout_s):
        (tmp_path / "bench.toml").write_text("# edited by hand")
        return []

    monkeypatch.setattr("drivers.discovery.list_screens", create_profile)
    result = labapp("doctor", "--write-profile", "bench.toml")
    assert result.status == 1 and "bench-1.toml" in result.err
    assert (tmp_path / "bench.toml").read_text() == "# edited by hand"
    assert "08153" in (tmp_path / "bench-1.toml").read_text()


def test_doctor_reports_unwritable_output_directory(labapp, tmp_path):
    (tmp_path / "file").touch()
    findings = labapp("doctor", "--folder", "file", "--json").summary["findings"]
    (disk,) = (finding for finding in findings if finding["subject"] == "Disk")
    assert not disk["ok"] and "not a directory" in disk["text"]
