import pytest

from drivers import discovery
from drivers.camera import CameraSettings
from drivers.discovery import discover_devices
from drivers.leds import LedSettings
from drivers.slm import SlmSettings
from tests.drivers.test_monitor import MAIN, SECOND
from tests.fakes.rig import Rig


@pytest.fixture(autouse=True)
def two_screens(monkeypatch):
    monkeypatch.setattr(discovery, "list_screens", lambda _timeout_s: [MAIN, SECOND])


def run_discovery(rig, leds=None, **slm):
    return discover_devices(SlmSettings(**slm), CameraSettings(), leds, rig.clock)


def list_failures(report):
    assert all(result.ok or result.remedy for result in report.results)
    return [result.subject for result in report.results if not result.ok]


def test_discovery_creates_valid_profile():
    with Rig("holoeye-v3", "2.x") as rig:
        report = run_discovery(rig)
    assert not list_failures(report)
    assert SlmSettings(**report.profile["slm"]) == rig.slm_settings
    assert CameraSettings(**report.profile["camera"]) == CameraSettings(serial="08153")
    assert LedSettings(**report.profile["leds"]) == LedSettings(port=rig.led_settings.port)


def test_discovery_reports_all_failures():
    with Rig(leds="1.x") as rig:
        for fault in "camera_sdk_absent", "slm_sdk_absent", "leds_unplugged":
            rig.inject_fault(fault)
        report = run_discovery(rig, rig.led_settings)
    assert list_failures(report) == ["Camera SDK", "SLM SDK", "LED array"]
    assert report.profile == {"slm": {"backend": "monitor", "screen": "second"}}


def test_discovery_distinguishes_missing_device_from_sdk(rig):
    rig.inject_fault("camera_absent")
    rig.inject_fault("slm_absent")
    assert list_failures(run_discovery(rig)) == ["Camera", "SLM"]


def test_discovery_records_actual_slm_shape(rig):
    report = run_discovery(rig, shape_px=(600, 800))
    assert list_failures(report) == ["SLM"]
    assert report.profile["slm"]["shape_px"] == [1080, 1920]


def test_discovery_of_monitor_requires_only_screen(rig):
    rig.inject_fault("slm_sdk_absent")
    assert not list_failures(run_discovery(rig, backend="monitor"))
    assert list_failures(run_discovery(rig, backend="monitor", screen="main")) == ["SLM"]


def test_discovery_writes_to_other_port_only_if_named():
    with Rig(leds="line") as rig:
        assert "leds" not in run_discovery(rig).profile
        assert list_failures(run_discovery(rig, LedSettings())) == ["LED array"]
        assert not rig.board.lines
        assert (
            LedSettings(**run_discovery(rig, rig.led_settings).profile["leds"]) == rig.led_settings
        )
