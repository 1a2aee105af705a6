import gc
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from drivers.backends import open_camera, open_slm
from drivers.camera import Roi
from drivers.clock import sleep_for
from drivers.errors import DeviceError, DeviceMissingError
from drivers.pluto.install import find_installation
from drivers.pluto.watchdog import Watchdog
from drivers.slm import SlmSettings
from labapp.contract.test_slm import create_noise
from tests.fakes.rig import SLMS, Rig


@pytest.fixture(params=SLMS)
def rig(request):
    with Rig(request.param) as rig:
        yield rig


@pytest.fixture
def slm(rig):
    with closing(open_slm(SlmSettings(), rig.clock)) as slm:
        yield slm


def test_installed_sdk_displays_exact_pixels(rig, slm):
    assert slm.identity.backend == rig.slm_settings.backend
    slm.load(pattern := create_noise(slm.shape))
    before = rig.clock.now()
    slm.show()
    assert np.array_equal(rig.display.pattern, pattern)
    assert rig.clock.now() - before == pytest.approx(1 / 60)  # One refresh period.
    assert len(rig.display.uploads) == 1


def test_installation_defaults_to_newest_sdk(rig, monkeypatch):
    for name in "HEDS_3_PYTHON", "HEDS_3_2_PYTHON", "HEDS_4_0_PYTHON", "HEDS_4_1_PYTHON":
        monkeypatch.setenv(name, "somewhere")
    assert find_installation("holoeye")[:2] == (4, 1)
    assert find_installation("holoeye-v3")[:2] == (3, 2)
    monkeypatch.undo()


def test_named_sdk_has_no_fallback(rig):
    (other,) = SLMS.keys() - {rig.slm_settings.backend}
    with pytest.raises(DeviceMissingError, match=f"SDK {other[-2:]} is not installed"):
        open_slm(SlmSettings(backend=other), rig.clock)


def test_failed_import_keeps_working_directory(rig):
    working_directory = Path.cwd()
    rig.inject_fault("slm_dll_missing")
    with pytest.raises(DeviceMissingError):
        open_slm(rig.slm_settings, rig.clock)
    assert Path.cwd() == working_directory


def test_slm_rejects_other_shape(rig):
    with pytest.raises(DeviceMissingError, match=r"slm\.shape_px"):
        open_slm(SlmSettings(shape_px=(1200, 1920)), rig.clock)


def test_old_driver_finaliser_keeps_new_window_open(rig):
    old = open_slm(rig.slm_settings, rig.clock)
    old.close()
    with closing(open_slm(rig.slm_settings, rig.clock)) as slm:
        del old
        gc.collect(1)
        slm.show()
        assert rig.display.is_open


def test_second_open_keeps_first_device_working(rig, slm):
    with pytest.raises(DeviceMissingError, match="already using"):
        open_slm(rig.slm_settings, rig.clock)
    slm.show()


@pytest.mark.parametrize(("fault", "level"), [("slm_inverted", 55), ("slm_wrong_depth", 160)])
def test_optical_fault_changes_phase_without_error(rig, slm, fault, level):
    rig.inject_fault(fault)
    slm.load(np.full(slm.shape, 200, np.uint8))
    slm.show()
    assert (rig.scene.panel.get_grey_levels(rig.clock.now() + 1) == level).all()


def test_pipelined_capture_matches_frames_to_patterns(rig, slm):
    def create_grating(cycles):
        pattern = np.zeros(slm.shape, np.uint8)
        pattern[Roi.around(rig.slm_settings.stop_centre_px, 128).slices] = (
            np.arange(128) * cycles / 128 % 1 * 255
        )
        return pattern

    shifts = []
    with closing(open_camera(rig.camera_settings, rig.clock)) as camera:
        camera.arm(Roi.around(rig.camera_settings.axis_px, 128), "software")
        exposure_s = camera.set_exposure(5e-5)
        slm.load(create_grating(1))
        slm.show()
        for next_cycles in 5, 2, 7, 0:
            slm.load(create_grating(next_cycles))
            sleep_for(rig.clock, rig.slm_settings.settle_s)
            camera.trigger()
            sleep_for(rig.clock, exposure_s + 0.002)
            slm.show()
            shifts.append(abs(camera.fetch(1).counts.sum(0).argmax() - 64))
    assert np.multiply(shifts, 128 / 762).round().tolist() == [1, 5, 2, 7]


def test_watchdog_times_out_and_defers_cleanup():
    released, cleaned = threading.Event(), threading.Event()
    watchdog = Watchdog(0.05)
    for call in released.wait, pytest.fail:
        with pytest.raises(DeviceError, match="did not respond within"):
            watchdog.run_call(call)
    watchdog.shut_down(cleaned.set)
    assert not cleaned.is_set()
    released.set()
    assert cleaned.wait(30)


def test_v3_error_without_text_shows_code():
    with Rig("holoeye-v3") as rig, closing(open_slm(rig.slm_settings, rig.clock)) as slm:
        rig.inject_fault("slm_no_error_text")
        rig.inject_fault("slm_window_closed")
        with pytest.raises(DeviceError, match=r"window was closed \(code 29"):
            slm.show()
