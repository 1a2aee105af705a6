"""Other installers, other camera models, and recovery from failures of the SDK."""

import gc
import os
import sys
from contextlib import closing

import pytest

from drivers.backends import open_camera
from drivers.camera import CameraSettings, Roi, adapt_settings
from drivers.clock import sleep_for
from drivers.errors import DeviceError, DeviceMissingError
from drivers.kiralux import sdk
from labapp.contract.test_camera import ROI, capture_frame
from tests.fakes.rig import Rig


def open_kiralux(rig, **settings):
    return closing(open_camera(CameraSettings(**settings), rig.clock))


def arm_until_timeout(camera):
    camera.arm(ROI, "software")
    camera.trigger()
    assert camera.fetch(1) is None


def test_sdk_finds_thorimagecam_dlls(rig, monkeypatch, tmp_path):
    directory, registered = tmp_path / "Thorlabs/ThorImageCAM/Bin", []
    directory.mkdir(parents=True)
    (directory / sdk._LIBRARY).touch()
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("PATH", os.environ["PATH"])
    monkeypatch.setattr(os, "add_dll_directory", registered.append, raising=False)
    with open_kiralux(rig):
        assert os.environ["PATH"].startswith(str(directory))
    assert registered == [str(directory)] * (sys.platform == "win32")


def test_missing_dll_remedy_names_thorimagecam_directory(rig):
    rig.inject_fault("camera_dll_missing")
    with pytest.raises(DeviceMissingError, match=r"ThorImageCAM.Bin"):
        open_kiralux(rig)


@pytest.mark.parametrize("has_time_stamps", [True, False])
def test_restarting_frame_count_still_reveals_duplicate(rig, has_time_stamps):
    rig.inject_fault("camera_count_restarts")
    if not has_time_stamps:
        rig.inject_fault("camera_no_time_stamps")
    with open_kiralux(rig) as camera:
        camera.arm(ROI, "software")
        numbers = [capture_frame(camera).number, capture_frame(camera).number]
        rig.inject_fault("camera_repeated_frame")
        numbers += [capture_frame(camera).number, capture_frame(camera).number]
        sleep_for(rig.clock, 0.1)
        assert [*numbers, camera.fetch(1).number] == [1, 2, 3, 3, 4]


def test_cs135mu_opens_with_default_settings():
    with Rig(camera="CS135MU") as rig, open_kiralux(rig) as camera:
        settings = adapt_settings(CameraSettings(), camera)
        assert (camera.full_scale, settings.black_level, settings.axis_px) == (1023, 0, (512, 640))
        camera.arm(Roi.around(settings.axis_px, 762), "software")
        assert capture_frame(camera).counts.shape == (762, 762)
        assert rig.tsi.sensor.roi.columns == 768
        assert adapt_settings(CameraSettings(axis_px=(600, 960)), camera).axis_px == (600, 960)


def test_cs135mu_rejects_requested_black_level():
    with Rig(camera="CS135MU") as rig, pytest.raises(DeviceMissingError, match="no black level"):
        open_kiralux(rig, black_level=20)


def test_arm_reopens_stalled_camera_with_same_settings(rig):
    with open_kiralux(rig, gain_db=6) as camera:
        camera.set_exposure(0.004)
        rig.inject_fault("camera_stalled")
        arm_until_timeout(camera)
        rig.tsi.sensor.values.update(gain=0, exposure_time_us=100)
        camera.arm(ROI, "software")
        frame = capture_frame(camera)
    assert (frame.number, frame.exposure_s, rig.tsi.open_count) == (1, 0.004, 2)
    assert (rig.tsi.sensor.values["gain"], rig.tsi.sensor.values["exposure_time_us"]) == (60, 4000)


def test_arm_does_not_reopen_after_one_lost_trigger(rig):
    with open_kiralux(rig) as camera:
        camera.arm(ROI, "software")
        capture_frame(camera)
        rig.inject_fault("camera_lost_trigger")
        camera.trigger()
        assert camera.fetch(1) is None
        camera.arm(ROI, "software")
    assert rig.tsi.open_count == 1


def test_camera_reconnects_after_failed_dispose(rig):
    rig.inject_fault("camera_dispose_fails")
    for _ in range(2):
        with open_kiralux(rig) as camera:
            camera.arm(ROI, "software")
            assert capture_frame(camera)
    gc.collect(1)


def test_camera_requests_restart_while_sdk_cannot_be_disposed(rig):
    rig.inject_fault("camera_sdk_dispose_fails")
    rig.inject_fault("camera_stalled")
    with open_kiralux(rig) as camera:
        arm_until_timeout(camera)
        with pytest.raises(DeviceError, match=r"did not reopen.*Restart labapp"):
            camera.arm(ROI, "software")
    with pytest.raises(DeviceMissingError, match="Restart labapp"):
        open_kiralux(rig)
    rig.clear_fault("camera_sdk_dispose_fails")
    with open_kiralux(rig) as camera:
        camera.arm(ROI, "software")
        assert capture_frame(camera)
