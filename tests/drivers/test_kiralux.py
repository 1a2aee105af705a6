import os
from contextlib import closing

import numpy as np
import pytest

from drivers.backends import open_camera
from drivers.camera import CameraSettings, Roi
from drivers.clock import sleep_for
from drivers.errors import DeviceError, DeviceMissingError
from drivers.kiralux import sdk
from labapp.contract.test_camera import ROI, capture_frame
from tests.fakes.tsi import C_RUNTIME


@pytest.fixture
def camera(rig):
    with closing(open_camera(rig.camera_settings, rig.clock)) as camera:
        camera.arm(ROI, "software")
        yield camera


def test_open_overwrites_stale_settings(rig):
    with closing(open_camera(CameraSettings(gain_db=6, black_level=9), rig.clock)) as camera:
        camera.arm(Roi(0, 0, *camera.shape), "software")
    expected = {
        "gain": 60,
        "black_level": 9,
        "exposure_time_us": 2000,
        "binx": 1,
        "biny": 1,
        "roi": (0, 0, 1919, 1199),
        "trigger_polarity": 0,
        "is_hot_pixel_correction_enabled": False,
        "is_led_on": False,
    }
    assert {name: rig.tsi.sensor.values[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Several cameras.*08153, 99"),
        ({"serial": "7"}, "Camera 7 was not found"),
        ({"serial": "99", "black_level": 900}, "0 to 511.*camera.black_level"),
        ({"dll_folder": "nowhere"}, "camera.dll_folder"),
    ],
)
def test_open_names_unsupported_setting(rig, settings, message):
    rig.tsi.serials.append("99")
    with pytest.raises(DeviceMissingError, match=message):
        open_camera(CameraSettings(**settings), rig.clock)


def test_open_selects_camera_by_serial(rig):
    rig.tsi.serials.append("99")
    with closing(open_camera(CameraSettings(serial="99"), rig.clock)) as camera:
        assert camera.identity.serial == "99"


def test_sdk_finds_thorcam_dlls(rig, monkeypatch, tmp_path):
    root = tmp_path / "Thorlabs/Scientific Imaging"
    native = root / "Scientific Camera Support/Interfaces/SDK/Native Toolkit/dlls/Native_64_lib"
    for directory in native, root / "ThorCam":
        directory.mkdir(parents=True)
        (directory / sdk._LIBRARY).touch()
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("PATH", os.environ["PATH"])
    loaded = []
    monkeypatch.setattr(
        sdk.ctypes,
        "CDLL",
        lambda path: (loaded.append(path), rig.clear_fault("camera_dll_missing")),
    )
    rig.inject_fault("camera_dll_missing")
    open_camera(rig.camera_settings, rig.clock).close()
    assert os.environ["PATH"].startswith(str(native))
    assert loaded == [str(native / sdk._LIBRARY)]


def test_second_open_keeps_first_device_working(rig, camera):
    with pytest.raises(DeviceMissingError, match="already using"):
        open_camera(rig.camera_settings, rig.clock)
    assert capture_frame(camera)


def test_native_output_goes_to_stderr(rig, capfd):
    C_RUNTIME.fflush(None)
    capfd.readouterr()
    open_camera(rig.camera_settings, rig.clock).close()
    C_RUNTIME.fflush(None)  # As at process exit.
    stdout, stderr = capfd.readouterr()
    assert (stdout, stderr.splitlines()) == ("", ["discovering cameras", "closing the SDK"])


def test_exposure_change_after_trigger_applies(rig, camera):
    rig.inject_fault("camera_exposure_ignored")
    capture_frame(camera)
    assert camera.set_exposure(0.012003) == 0.012
    assert capture_frame(camera).exposure_s == 0.012
    assert rig.tsi.sensor.armings == 1


def test_unchanged_exposure_does_not_wait(rig, camera):
    capture_frame(camera)
    before = rig.clock.now()
    camera.set_exposure(0.002)
    assert rig.clock.now() == before


def test_ignored_exposure_raises_error(rig, camera, monkeypatch):
    monkeypatch.setattr(rig.tsi.sensor, "set_exposure", lambda _microseconds: None)
    with pytest.raises(DeviceError, match="keeps an exposure of 2000 us"):
        camera.set_exposure(0.01)


def test_stream_drops_frames_of_previous_exposure(rig, camera):
    camera.arm(Roi.around((620, 980), 16), "stream")
    sleep_for(rig.clock, 1)
    before = camera.fetch(1).counts.mean() - 2
    camera.set_exposure(0.008)
    assert camera.fetch(1).counts.mean() - 2 == pytest.approx(4 * before, rel=0.2)


def test_stream_overflow_skips_frame_numbers(rig, camera):
    camera.arm(ROI, "stream")
    camera.fetch(1)
    sleep_for(rig.clock, 1)
    assert camera.fetch(1).number > 100


@pytest.mark.parametrize(
    ("fault", "numbers"),
    [
        ("camera_lost_trigger", [None, 2, 3]),
        ("camera_dropped_frame", [None, 3, 4]),
        ("camera_repeated_frame", [2, 2, 3]),
    ],
)
def test_frame_numbers_reveal_lost_and_repeated_frames(rig, camera, fault, numbers):
    capture_frame(camera)
    rig.inject_fault(fault)
    frames = []
    for _ in numbers:
        camera.trigger()
        frames.append(camera.fetch(2))
        sleep_for(rig.clock, 0.1)
    assert [frame and frame.number for frame in frames] == numbers


def test_stale_pixels_repeat_previous_frame(rig, camera):
    first = capture_frame(camera)
    rig.inject_fault("camera_stale_pixels")
    assert np.array_equal(capture_frame(camera).counts, first.counts)
    assert not np.array_equal(capture_frame(camera).counts, first.counts)


def test_arm_restarts_frame_numbers(rig, camera):
    rig.inject_fault("camera_count_continues")
    capture_frame(camera)
    camera.arm(ROI, "software")
    assert capture_frame(camera).number == 1


def test_time_stamps_are_optional(rig, camera):
    assert capture_frame(camera).camera_time_s == pytest.approx(rig.clock.now() - camera.readout_s)
    rig.inject_fault("camera_no_time_stamps")
    assert capture_frame(camera).camera_time_s is None


def test_unplugged_camera_fails_until_reopened(rig, camera):
    camera.trigger()
    rig.inject_fault("camera_unplugged")
    rig.clear_fault("camera_unplugged")
    with pytest.raises(DeviceError, match="unplugged"):
        camera.fetch(1)
