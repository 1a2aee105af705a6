"""Each kind of device on every back end."""

from contextlib import closing

import numpy as np
import pytest

from drivers.backends import open_camera, open_leds, open_slm
from drivers.camera import Roi
from drivers.leds import LedSettings
from drivers.simulated.camera import SimulatedCamera
from drivers.simulated.leds import SimulatedLedArray
from drivers.simulated.slm import SimulatedSlm
from drivers.slm import SlmSettings
from labapp.contract import DeviceUnderTest
from tests.drivers.desktops import LAPTOP, PLUTO, enable_readback, read_window, use_desktop
from tests.fakes.rig import FAULTS, LED_BOARDS, SLMS, Rig


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture(params=["simulated", "CS235MU", "CS135MU", "camera_count_restarts"])
def any_camera(request):
    """`observe` is the rig, whose scene the camera images."""
    with Rig(camera="CS135MU" if request.param == "CS135MU" else "CS235MU") as rig:
        if request.param in FAULTS:
            rig.inject_fault(request.param)
        if request.param == "simulated":
            camera = SimulatedCamera(rig.camera_settings, rig.scene, rig.clock)
        else:
            camera = open_camera(rig.camera_settings, rig.clock)
        with closing(camera):
            yield DeviceUnderTest(device=camera, clock=rig.clock, observe=rig)


@pytest.fixture(params=["simulated", *SLMS, "monitor"])
def any_slm(request, monkeypatch, tmp_path):
    """`observe(pattern)` returns whether the settled aperture displays `pattern`."""
    use_desktop(monkeypatch, tmp_path, LAPTOP, PLUTO)
    enable_readback(monkeypatch)
    with Rig(request.param if request.param in SLMS else "holoeye-v4") as rig:

        def is_displayed(pattern):
            if request.param == "monitor":
                return np.array_equal(read_window(slm)[..., 1], pattern)
            aperture = Roi.around(rig.slm_settings.stop_centre_px, rig.slm_settings.object_px)
            levels = rig.scene.panel.get_grey_levels(rig.clock.now() + 1)
            return np.array_equal(levels, pattern[aperture.slices])

        if request.param == "simulated":
            slm = SimulatedSlm(rig.slm_settings, rig.scene.panel, rig.clock)
        else:
            slm = open_slm(SlmSettings(backend=request.param), rig.clock)
        with closing(slm):
            yield DeviceUnderTest(device=slm, clock=rig.clock, observe=is_displayed)


@pytest.fixture(params=["simulated", *LED_BOARDS])
def any_leds(request):
    """`observe()` returns the active LEDs."""
    simulated = request.param == "simulated"
    with Rig(leds=None if simulated else request.param) as rig:
        clock = rig.clock
        if simulated:
            source = leds = SimulatedLedArray(LedSettings(), clock)
        else:
            source, leds = rig, open_leds(rig.led_settings, clock)
        with closing(leds):
            yield DeviceUnderTest(
                device=leds, clock=clock, observe=lambda: source.get_active_leds(clock.now())
            )
