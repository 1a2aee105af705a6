"""Opening an Illuminate board: firmware versions, persistent state and wavelength."""

import pytest

from drivers.errors import DeviceMissingError
from drivers.leds import get_wavelength_nm
from tests.drivers.test_serial_leds import get_active_leds, open_array
from tests.fakes.rig import Rig


@pytest.fixture(params=["1.x", "2.x"])
def rig(request):
    with Rig(leds=request.param) as rig:
        yield rig


@pytest.mark.parametrize("version", [1.16, 1.33, 2.0, 2.01, 2.02])
def test_illuminate_opens_supported_firmware(version):
    with Rig(leds=f"{int(version)}.x") as rig:
        rig.board.firmware.version = version
        with open_array(rig) as leds:
            leds.light([5])
            assert get_active_leds(rig) == (5,) and f"{version:.2f}" in leds.identity.model
            assert leds.wavelength_nm == 625


def test_illuminate_rejects_firmware_below_minimum():
    with Rig(leds="1.x") as rig:
        rig.board.firmware.version = 1.15
        with pytest.raises(DeviceMissingError, match=r"firmware 1\.15.*at least 1\.16"):
            open_array(rig)


def test_illuminate_resets_cosine_weighting_and_shutter():
    with Rig(leds="2.x") as rig:
        firmware = rig.board.firmware
        firmware.cosine_factor, firmware.shutter_open = 4, False
        with open_array(rig) as leds:
            leds.light([5])
            assert (get_active_leds(rig), firmware.cosine_factor) == ((5,), 0)


@pytest.mark.parametrize(
    ("colour", "expected_nm"),
    [(None, 625), ("red", 625), ("green", 525), ("blue", 480), ("white", None)],
)
def test_rgb_board_wavelength_follows_colour(rig, colour, expected_nm):
    with open_array(rig, colour=colour) as leds:
        assert leds.wavelength_nm == expected_nm


@pytest.mark.parametrize(
    ("channel_nm", "colour", "expected_nm"),
    [
        ({"g": 530}, None, 530),
        ({"b": 475}, "blue", 475),
        ({"r": 740}, "red", 740),
        ({"w": 530}, "white", None),
    ],
)
def test_single_colour_board_reports_wavelength(rig, channel_nm, colour, expected_nm):
    rig.inject_fault("leds_mono")
    rig.board.firmware.mono_channel_nm = channel_nm
    with open_array(rig, colour=colour) as leds:
        assert leds.wavelength_nm == expected_nm


def test_single_colour_board_rejects_other_colour(rig):
    rig.inject_fault("leds_mono")
    with pytest.raises(DeviceMissingError, match=r'only green.*Set leds\.colour = "green"'):
        open_array(rig, colour="red")


@pytest.mark.parametrize(("colour", "expected_nm"), [(None, None), ("green", 525)])
def test_grid_wavelength_is_nominal(colour, expected_nm):
    with Rig(leds="line") as rig, open_array(rig, colour=colour) as leds:
        assert get_wavelength_nm(leds) == expected_nm
