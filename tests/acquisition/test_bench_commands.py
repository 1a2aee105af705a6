"""`labapp acquire`, `info`, `verify` and `doctor`."""

import shutil
import signal
from types import SimpleNamespace

import h5py
import pytest
import tomli_w
from PIL import Image

from labapp.acquisition.run import Run
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.bench import Bench
from labapp.diagnostics import doctor
from labapp.profile import Profile
from labapp.storage.dataset import format_resume_command
from labapp.storage.dataset_writer import DatasetWriter
from tests.acquisition.benches import (
    PLAN,
    call_after_frame,
    create_interrupted_dataset,
    create_rig_profile,
)
from tests.acquisition.dataset_checks import find_wrong_frames, read_array
from tests.fakes.rig import Rig

SHORT = "--count", PLAN.count, "--frame-px", PLAN.frame_px


@pytest.fixture
def whole_rig(monkeypatch):
    """A rig that commands find as they would real devices."""
    with Rig(leds="2.x") as rig:
        for module in "labapp.bench", "drivers.discovery":
            monkeypatch.setattr(f"{module}.RealClock", lambda: rig.clock)
        monkeypatch.setattr("drivers.discovery.list_screens", lambda _timeout_s: [])
        monkeypatch.setattr(doctor, "describe_missing_libraries", lambda: None)
        monkeypatch.setattr(doctor, "CAMERA_BYTES_PER_S", 0)
        monkeypatch.setattr(doctor, "_TRIAL_BYTES", 1000)
        yield rig


def test_acquire_keeps_frames_on_sigint_and_resumes(labapp, path, monkeypatch):
    add_frame = DatasetWriter.add_frame

    def add_and_interrupt(writer, index, row):
        add_frame(writer, index, row)
        if index == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(DatasetWriter, "add_frame", add_and_interrupt)
    stopped = labapp("acquire", "--simulate", "--out", path, *SHORT)
    assert stopped.status == 1 and format_resume_command(path) in stopped.err
    summary = labapp("info", path, "--json").summary
    assert (summary["state"], summary["frames_done"], summary["simulated"]) == (
        "interrupted",
        5,
        True,
    )

    resumed = labapp("acquire", "--resume", path, "--json")
    assert resumed.status == 0 and resumed.summary["complete"] and "Simulated" in resumed.err
    assert labapp("acquire", "--resume", path, "--json").summary["complete"]
    assert "complete" in labapp("info", path).out
    assert labapp("verify", path).status == 0 and not find_wrong_frames(path)


def test_info_and_verify_read_dataset_during_run(labapp, bench, path):
    create_interrupted_dataset(bench, path)
    summary = []

    def run_commands():
        summary.extend(labapp(command, path, "--json").summary for command in ("info", "verify"))

    assert Run.resuming(bench, path).execute(call_after_frame(8, run_commands)).complete
    assert summary[0]["state"] == "being written" and 5 <= summary[0]["frames_done"] <= 9
    assert summary[1]["intact"]


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("frames", "frame 3"),
        ("patterns", "frame 3"),
        ("object_phase", "frame 3"),
        ("record/exposure_s", "frame 3"),
        ("record/source", "/record/source"),
        ("kernel_phase", "/kernel_phase"),
    ],
)
def test_verify_finds_one_flipped_bit(labapp, bench, path, name, damaged):
    create_interrupted_dataset(bench, path)
    with h5py.File(path) as file:
        offset = file[name].id.get_offset() + 3 * file[name].nbytes // len(file[name]) + 1
    content = bytearray(path.read_bytes())
    content[offset] ^= 4
    path.write_bytes(content)
    result = labapp("verify", path, "--json")
    assert result.status == 1 and result.summary["damaged"] == [damaged]


@pytest.mark.parametrize("command", [["info"], ["verify"], ["acquire", "--resume"]], ids=" ".join)
def test_commands_reject_invalid_dataset(labapp, bench, path, command):
    create_interrupted_dataset(bench, path)
    path.with_name("short.h5").write_bytes(path.read_bytes()[:100_000])
    path.with_name("torn.h5").write_bytes(path.read_bytes().replace(b"SNOD", b"????"))
    path.with_name("text.h5").write_text("frames")
    h5py.File(path.with_name("other.h5"), "w").close()
    for name in "short.h5", "torn.h5", "text.h5", "other.h5", "absent.h5":
        result = labapp(*command, name)
        assert result.status == 2 and name in result.err and result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--images", "broken"], "2.png is damaged"),
        (["--images", "empty"], "holds no PNG"),
        (["--images", "absent"], "no images at"),
        (["--images", "broken/1.png", "--count", 2], "2 images were asked for"),
        (["--count", 0], "count = 0"),
        (["--frame-px", 1500], "does not lie on"),
        (["--exposure-ms", 0.001], "This camera exposes for"),
        (["--defocus-focal-mm", 5], "too strong"),
        (["--resume", "existing.h5"], "Pass --out for a new dataset, or --resume"),
        (["--profile", "absent.toml"], "cannot be read"),
        (["--out", "existing.h5"], "exists already"),
        (["--out", "empty"], "is a directory"),
        (["--count", 500], "Too little disk space"),
    ],
)
def test_acquire_rejects_bad_input_before_first_frame(
    labapp, tmp_path, monkeypatch, options, cause
):
    for directory in "empty", "broken":
        (tmp_path / directory).mkdir()
    Image.new("L", (8, 8)).save("broken/1.png")
    (tmp_path / "broken/2.png").write_text("not an image")
    (existing := tmp_path / "existing.h5").write_text("existing")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=300e6))
    monkeypatch.setattr(
        CaptureSequencer, "capture_frames", lambda *_: pytest.fail("a frame was taken")
    )

    count = [] if "--images" in options else ["--count", 4]
    result = labapp("acquire", "--simulate", "--out", "new.h5", *count, *options)
    assert result.status == 2 and not result.out
    assert result.err.count("Error:") == 1 and cause in result.err
    assert set(tmp_path.iterdir()) == before and existing.read_text() == "existing"


def test_acquire_reports_cause_and_remedy_of_missing_devices(labapp, whole_rig, path):
    whole_rig.inject_fault("camera_absent")
    whole_rig.inject_fault("slm_sdk_absent")
    result = labapp("acquire", "--out", path, *SHORT)
    assert result.status == 1 and not path.exists()
    assert "No Thorlabs camera was found. Plug it into a USB 3 port" in result.err
    assert "SDK is not installed. Install Holoeye's" in result.err


def test_doctor_writes_usable_profile(labapp, whole_rig, path):
    result = labapp("doctor", "--write-profile", "found.toml", "--json")
    assert result.status == 0 and result.summary["ok"]
    subjects = {finding["subject"] for finding in result.summary["findings"]}
    assert {"Camera", "SLM", "LED array", "Screens", "Serial ports", "Disk", "GPU"} <= subjects
    profile = Profile.read("found.toml")
    assert profile.camera.serial == "08153" and profile.leds.port == whole_rig.led_settings.port
    assert labapp("doctor", "--write-profile", "found.toml").status == 2

    result = labapp("acquire", "--profile", "found.toml", "--out", path, *SHORT, "--json")
    assert result.summary["complete"] and not result.summary["simulated"]
    assert not find_wrong_frames(path)


def test_doctor_reports_remedy_for_each_problem(labapp, whole_rig, monkeypatch):
    whole_rig.inject_fault("camera_dll_missing")
    whole_rig.inject_fault("slm_absent")
    monkeypatch.setattr(doctor, "CAMERA_BYTES_PER_S", 1e15)
    result = labapp("doctor")
    assert result.status == 1 and result.out.count("PROBLEM") == 3
    assert all(remedy in result.out for remedy in ("camera.dll_folder", "video cable", "SSD"))


def test_resume_accepts_profile_with_equivalent_frames(labapp, whole_rig, path):
    triggered = create_rig_profile(whole_rig)
    with Bench(triggered.updated(camera=whole_rig.camera_settings)) as bench:
        create_interrupted_dataset(bench, path)
    profile = path.with_name("triggered.toml")
    profile.write_text(tomli_w.dumps(triggered.model_dump(exclude_none=True)))
    assert labapp("acquire", "--resume", path, "--simulate").status == 2
    assert labapp("acquire", "--resume", path, "--profile", profile).status == 0
    assert read_array(path, "done").all() and not find_wrong_frames(path)
