import os
import re
import sys
from contextlib import closing

import numpy as np
import pytest

from drivers.backends import open_camera, open_leds
from drivers.clock import VirtualClock
from drivers.errors import DeviceError, DeviceMissingError
from drivers.leds import LedSettings, LineProtocol
from drivers.serial_leds.port import SerialPort
from drivers.simulated.leds import SimulatedLedArray
from labapp.contract.test_camera import ROI
from models.common.errors import InputError
from tests.fakes.rig import LED_BOARDS, Rig


@pytest.fixture(params=["1.x", "2.x"])
def rig(request):
    with Rig(leds=request.param) as rig:
        yield rig


@pytest.fixture
def grid():
    with Rig(leds="line") as rig:
        yield rig


def open_array(rig, **changes):
    return closing(open_leds(rig.led_settings.updated(**changes), rig.clock))


def get_active_leds(rig):
    return rig.get_active_leds(rig.clock.now())


@pytest.mark.parametrize("distance_mm", [67.5, 300])
def test_illuminate_reads_positions_at_exact_distance(rig, distance_mm):
    with open_array(rig, distance_mm=distance_mm) as leds:
        expected = rig.led_positions_mm + np.array([0, 0, distance_mm - 80])
        assert leds.positions_mm == pytest.approx(expected)


def test_illuminate_converts_heights_in_centimetres(rig):
    rig.board.firmware.z_unit_mm = 10
    with open_array(rig) as leds:
        assert leds.positions_mm == pytest.approx(rig.led_positions_mm, abs=0.06)


def test_illuminate_finds_and_configures_only_teensy(rig):
    with open_array(rig, port=None, colour="green", brightness=200) as leds:
        assert leds.identity.model.startswith("Quasi-Dome") and leds.identity.serial == "42"
        assert (rig.board.firmware.colour, rig.board.firmware.brightness) == ((0, 255, 0), 200)


def test_illuminate_sends_one_command_for_one_led(rig):
    with open_array(rig) as leds:
        rig.board.lines.clear()
        leds.light([10])
        leds.light([580])
        assert rig.board.lines == ["l.10", "l.580"]


@pytest.mark.parametrize("fault", ["leds_booting", "leds_truncated_json", "leds_mono"])
def test_illuminate_opens_despite_recoverable_fault(rig, fault):
    rig.inject_fault(fault)
    with open_array(rig) as leds:
        leds.light([5])
        assert get_active_leds(rig) == (5,)


def test_link_retries_lost_command_except_pulse():
    with Rig(leds="2.x") as rig, open_array(rig) as leds:
        rig.inject_fault("leds_lost_command")
        leds.light([5])
        assert get_active_leds(rig) == (5,)
        rig.inject_fault("leds_lost_command")
        with pytest.raises(DeviceError, match="did not respond"):
            leds.pulse()


def test_link_discards_late_reply(rig, monkeypatch):
    with open_array(rig) as leds:
        run, withheld = rig.board.firmware.run_command, []

        def reply_late(line):
            if line == "l.5" and not withheld:
                withheld.append(run(line))
                return ""
            return (withheld[0] if line == "version" else "") + run(line)

        monkeypatch.setattr(rig.board.firmware, "run_command", reply_late)
        for led in 5, 6, 7:
            leds.light([led])
            assert get_active_leds(rig) == (led,)


def test_link_reports_error_and_stays_synchronised(rig):
    with open_array(rig) as leds:
        for invalid in "nonesuch", "sad.67.5":
            with pytest.raises(DeviceError, match=f"rejected '{invalid}'"):
                leds._link.send_command(invalid)
        leds.light([9])
        assert get_active_leds(rig) == (9,)


def test_illuminate_recovers_when_power_returns():
    with Rig(leds="1.x") as rig, open_array(rig) as leds:
        rig.inject_fault("leds_power_warning")
        with pytest.raises(DeviceError, match="power supply"):
            leds.light([5])
        rig.clear_fault("leds_power_warning")
        leds.light([6])
        assert get_active_leds(rig) == (6,)


def test_unknown_firmware_receives_only_version_query(rig):
    rig.board.firmware.do_version = lambda: "3.0\n"
    with pytest.raises(DeviceMissingError, match=r"firmware 3\.0"):
        open_array(rig)
    assert rig.board.lines == ["version"]


@pytest.mark.parametrize("board", LED_BOARDS)
def test_pulse_starts_one_exposure(board):
    with (
        Rig(leds=board) as rig,
        open_array(rig) as leds,
        closing(open_camera(rig.camera_settings, rig.clock)) as camera,
    ):
        camera.arm(ROI, "hardware")
        assert camera.fetch(0.1) is None
        leds.pulse()
        assert camera.fetch(0.1).number == 1


def test_grid_waits_for_boot(grid):
    grid.inject_fault("leds_booting")
    with open_array(grid):
        assert get_active_leds(grid) == ()


@pytest.mark.parametrize(
    ("protocol", "command"),
    [
        ({}, "on 1 2"),
        ({"count_from": 1}, "on 2 3"),
        ({"on": "on {index}"}, "on 17"),
        ({"on": "on {index:04}", "serpentine": True}, "on 0027"),
    ],
)
def test_grid_addresses_leds_by_template(grid, protocol, command):
    with open_array(grid, line=LineProtocol(**protocol)) as leds:
        leds.light([17])
        assert grid.board.lines[-2:] == ["off", command]


def test_grid_reports_unsupported_requests(grid):
    with open_array(grid, line=LineProtocol(on="set {index}")) as leds:
        with pytest.raises(DeviceError, match=r"rejected 'set 1' \(error: unknown command\)"):
            leds.light([1])
        with pytest.raises(DeviceError, match=r"leds\.line\.pulse"):
            leds.pulse()
    with pytest.raises(DeviceMissingError, match=r"leds\.port"):
        open_array(grid, port=None)


def test_grid_without_replies_waits_after_commands(grid):
    run, command_times_s = grid.board.firmware.run_command, []

    def run_silently(line):
        run(line)
        command_times_s.append(grid.clock.now())
        return ""

    grid.board.firmware.banner, grid.board.firmware.run_command = "", run_silently
    with open_array(grid, line=LineProtocol(reply="", delay_s=0.05)) as leds:
        leds.light([3, 4])
        assert get_active_leds(grid) == (3, 4)
        assert np.diff([*command_times_s, grid.clock.now()]) == pytest.approx([0.05] * 4)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_port_exchanges_bytes_over_real_pyserial():
    controller, terminal = os.openpty()
    settings = LedSettings(port=os.ttyname(terminal))
    with closing(SerialPort(settings)) as port, os.fdopen(terminal, "rb"):
        with os.fdopen(controller, "r+b", buffering=0) as board:
            with pytest.raises(DeviceMissingError, match="busy"):
                SerialPort(settings)
            port.write_line("off\n")
            assert board.read(64) == b"off\n"
            board.write(b"ok\r\n")
            assert port.read_until(re.compile("\n")).string == "ok\r\n"
        with pytest.raises(DeviceError, match="unplugged"):
            port.write_line("off\n")


@pytest.mark.parametrize("template", ["on", "on {led}", "on {", "on {0}"])
def test_template_requires_led_placeholder(template):
    with pytest.raises(InputError, match="must name the LED"):
        LedSettings.parse({"line": {"on": template}}, "profile")


def test_simulated_array_records_history_and_pulses():
    clock, pulses = VirtualClock(), []
    leds = SimulatedLedArray(LedSettings(), clock, lambda: pulses.append(clock.now()))
    for time_s in 1, 2:
        clock.sleep_until(time_s)
        leds.light([time_s])
    leds.pulse()
    assert [leds.get_active_leds(time_s) for time_s in (0.5, 1, 1.9, 2)] == [(), (1,), (1,), (2,)]
    assert pulses == [2]
