"""The fakes enforce the rules of the real devices."""

import json
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import serial

from drivers.backends import open_camera, open_leds, open_slm
from drivers.clock import sleep_for
from drivers.kiralux.sdk import import_vendor_module
from drivers.pluto.install import find_installation
from tests.fakes.rig import Rig
from tests.fakes.strict import ViolationError

GREY = np.full((1080, 1920), 9, np.uint8)


@contextmanager
def open_raw_camera():
    with import_vendor_module("tl_camera").TLCameraSDK() as sdk, sdk.open_camera("08153") as camera:
        yield camera


@contextmanager
def open_raw_board(generation):
    with Rig(leds=generation) as rig, serial.Serial(rig.led_settings.port, timeout=30) as port:

        def send_line(line, end="-==-\n"):
            port.write(f"{line}\n".encode())
            return port.read_until(end.encode()).decode() if end else None

        assert "Illuminate r" in send_line("version")
        yield rig, send_line


def open_raw_v3():
    slm = find_installation("holoeye").import_module("holoeye.slmdisplaysdk").SLMInstance()
    assert (slm.width_px, slm.showData(GREY), slm.open(), slm.width_px) == (0, 29, 0, 1920)
    return slm


@pytest.mark.parametrize(
    ("open_device", "settings", "leak"),
    [
        (open_camera, "camera_settings", "not disposed"),
        (open_slm, "slm_settings", "window was left open"),
        (open_leds, "led_settings", "port was left open"),
    ],
)
def test_rig_reports_device_left_open(open_device, settings, leak):
    with pytest.raises(AssertionError, match=leak), Rig(leds="line") as rig:
        device = open_device(getattr(rig, settings), rig.clock)
    device.close()


def test_rig_reports_suppressed_violation():
    expected = "no 'exposure_us'.*two threads overlap.*after dispose"
    with pytest.raises(AssertionError, match=expected), Rig() as rig:
        with open_raw_camera() as camera:
            with suppress(ViolationError):
                camera.exposure_us = 5
            with rig.tsi.hold_lock():
                other = threading.Thread(target=pytest.raises, args=(ViolationError, camera.disarm))
                other.start()
                other.join()
        camera.arm(2)


def test_fake_camera_follows_vendor_contract(rig):
    error = import_vendor_module("tl_camera").TLCameraError
    with open_raw_camera() as camera:
        with pytest.raises(TypeError):
            camera.exposure_time_us = 1000.0
        with pytest.raises(AttributeError):
            camera.bit_depth = 8
        with pytest.raises(error, match="1004"):
            camera.issue_software_trigger()
        camera.roi, camera.operation_mode = (1, 2, 30, 41), 0
        assert camera.roi == (4, 4, 95, 39)
        camera.arm(2)
        with pytest.raises(error, match="1005"):
            camera.binx = 1
        sleep_for(rig.clock, 0.05)
        camera.issue_software_trigger()
        assert camera.get_pending_frame_or_null() is None
        sleep_for(rig.clock, 1)
        camera.disarm()
        buffer = camera.get_pending_frame_or_null().image_buffer
        assert buffer.shape == (18, 46) and buffer.max() < 4096
        camera.get_pending_frame_or_null()
        assert buffer.min() > 4096


def test_fake_sdk_v3_follows_vendor_contract():
    with Rig("holoeye-v3") as rig:
        slm = open_raw_v3()
        with pytest.raises(AttributeError):
            slm.showData(GREY.astype(int))
        assert slm.loadPhasevalues(GREY)[0] == 8
        assert slm.showData(np.ones((2, 2))) == 0
        assert rig.display.pattern.sum() == rig.display.pattern[539:541, 959:961].sum() == 4 * 255
        assert not rig.scene.panel.get_grey_levels(rig.clock.now()).any()
        slm.showData(np.ones((2, 2)), 8)
        assert rig.display.pattern.all()
        loads = [slm.loadData(GREY) for _ in range(17)]
        assert [code for code, _ in loads] == [0] * 16 + [11]
        loads[0][1].release()
        assert slm.showDatahandle(loads[0][1]) == 12
        del loads
        assert not rig.display.uploads
        del slm
        assert not rig.display.is_open


@pytest.mark.parametrize("data", [GREY.T, np.full((2, 2), np.nan), np.full((2, 2), 255.0)])
def test_fake_sdk_rejects_invalid_data(data):
    with pytest.raises(AssertionError, match=r"strides|NaN|0\.\.1"), Rig("holoeye-v3"):
        open_raw_v3().showData(data)


def test_fake_sdk_v4_follows_vendor_contract():
    with pytest.raises(AssertionError, match="1 data handles"), Rig("holoeye-v4"):
        heds = find_installation("holoeye").import_module("HEDS")
        with pytest.raises(AssertionError, match="SDKNotInitialized"):
            heds.SLM.Init("index:0")
        heds.SDK.Init(4, 1)
        slm = heds.SLM.Init("index:0")
        assert slm.showImageData(GREY.astype(int)) == 41
        with pytest.raises(TypeError):
            slm.loadImageData(GREY.astype(int))
        slm.loadImageData(GREY)
        assert (slm.window().close(), slm.showBlankScreen(0)) == (0, 37)


def test_illuminate_1_keeps_stale_state_and_parses_c_integers():
    with open_raw_board("1.x") as (rig, send_line):
        assert send_line("foo") == "Command [foo] is not implemented yet.-==-\n"
        assert "AC." not in send_line("ac.0")
        send_line("l.9")
        assert rig.get_active_leds(0) == (0, 1, 2)
        send_line("machine")
        replies = [send_line(line).split()[0] for line in ("sb.257", "na.5", "sc.1.2.0", "sad.300")]
        assert replies == ["SB.1", "NA.50", "CO.127.255.0", "DZ.44"]
        send_line("l.010")
        parameters = json.loads(send_line("pp").removesuffix("-==-\n"))
        assert parameters["color_channel_center_wavelengths"]["r"] == 0.48
        assert rig.get_active_leds(0) == (0, 1, 2, 8)


def test_illuminate_2_enforces_sequence_limits():
    with open_raw_board("2.x") as (rig, send_line):
        assert send_line("pp", "\n") == "ERROR[16]: Invalid command.\n"
        leds_at_pulses = []
        rig.board.firmware.on_pulse = lambda: leds_at_pulses.append(
            rig.get_active_leds(rig.clock.now())
        )
        for line in "ssl.2", "ssv.5", "ssv.6.7", "trs.0.0.1.500.0":
            send_line(line)
        assert "reached.\nERROR[19]" in send_line("ssv.8", "full.\n")
        assert send_line("rseq.4.1", "\n").startswith("ERROR[13]")
        assert send_line("rseq.10.1") == "\n-==-\n"
        assert leds_at_pulses == [(5,), (6, 7)]
        assert rig.get_active_leds(rig.clock.now()) == ()


@pytest.mark.parametrize(
    ("line", "violation"),
    [
        ("l.581", "no such LED"),
        ("store", "never be sent"),
        ("x\r", "carriage return"),
        ("x\nx", "before the last reply"),
        ("l" + ".100" * 16, "64 bytes"),
    ],
)
def test_board_rejects_invalid_line(line, violation):
    with pytest.raises(AssertionError, match=violation), open_raw_board("2.x") as (_, send_line):
        send_line(line, end=None)


def test_board_rejects_command_before_end_of_reply():
    with (
        pytest.raises(AssertionError, match="before the last reply"),
        open_raw_board("2.x") as (_, send_line),
    ):
        send_line("x", end="-==")
        send_line("x")
