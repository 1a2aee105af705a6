"""Each fault that a driver reports: it names the cause, and the device opens again afterwards."""

from contextlib import closing

import pytest

from drivers.backends import open_camera, open_leds, open_slm
from drivers.camera import Roi
from drivers.errors import DeviceError, DeviceMissingError
from tests.fakes.rig import FAULTS, LED_BOARDS, SLMS, Rig

BACKENDS = {"camera": ["kiralux"], "slm": SLMS, "leds": LED_BOARDS}


def list_cases(when):
    return [
        (name, backend)
        for name, fault in FAULTS.items()
        for backend in BACKENDS[fault.device]
        if fault.when == when and fault.cause and fault.applies_to(backend)
    ]


def create_rig(name, backend):
    device = FAULTS[name].device
    return Rig() if device == "camera" else Rig(**{device: backend})


def open_device(rig, name):
    open_backend, settings = {
        "camera": (open_camera, rig.camera_settings),
        "slm": (open_slm, rig.slm_settings),
        "leds": (open_leds, rig.led_settings),
    }[FAULTS[name].device]
    return closing(open_backend(settings, rig.clock))


def exercise_device(device, name):
    match FAULTS[name].device:
        case "camera":
            device.arm(Roi(0, 0, 8, 8), "software")
            device.trigger()
            assert device.fetch(1)
        case "slm":
            device.show()
        case "leds":
            device.light([1])


@pytest.mark.parametrize(("name", "backend"), list_cases("opening"))
def test_open_failure_names_cause_and_remedy(name, backend):
    with create_rig(name, backend) as rig:
        rig.inject_fault(name)
        with pytest.raises(DeviceMissingError, match=FAULTS[name].cause) as raised:
            open_device(rig, name)
        assert raised.value.cause and raised.value.remedy
        rig.clear_fault(name)
        with open_device(rig, name) as device:
            exercise_device(device, name)


@pytest.mark.parametrize(("name", "backend"), list_cases("running"))
def test_runtime_failure_names_cause(name, backend):
    with create_rig(name, backend) as rig:
        with open_device(rig, name) as device:
            exercise_device(device, name)
            rig.inject_fault(name)
            with pytest.raises(DeviceError, match=FAULTS[name].cause):
                exercise_device(device, name)
        rig.clear_fault(name)
        with open_device(rig, name) as device:
            exercise_device(device, name)


@pytest.mark.parametrize(
    ("name", "backend"),
    # A board sends its power warning only once; after that only a camera detects the fault.
    [
        case
        for case in list_cases("running")
        if case[0] not in ("slm_window_closed", "leds_power_warning")
    ],
)
def test_persistent_fault_prevents_opening(name, backend):
    with create_rig(name, backend) as rig:
        rig.inject_fault(name)
        with pytest.raises(DeviceMissingError):
            open_device(rig, name)
