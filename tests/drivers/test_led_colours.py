"""Switching colour, on the real drivers over the fake boards."""

from contextlib import closing

import pytest

from drivers.backends import open_leds
from drivers.leds import LedSettings, get_wavelengths_nm, light_leds, resolve_wavelengths_nm
from drivers.simulated.leds import SimulatedLedArray
from models.common.errors import InputError
from tests.fakes.rig import LED_BOARDS, Rig

RGB_LINE = {"on": "on {index} {colour}", "colours": {"red": "R", "green": "G", "blue": "B"}}


def open_array(rig, **changes):
    return closing(open_leds(rig.led_settings.updated(**changes), rig.clock))


@pytest.mark.parametrize("board", LED_BOARDS)
def test_array_switches_colour_and_returns_to_default(board):
    with Rig(leds=board) as rig, open_array(rig, colour="green", line=RGB_LINE) as array:
        assert list(get_wavelengths_nm(array)) == ["red", "green", "blue"]
        assert array.wavelength_nm == get_wavelengths_nm(array)["green"] == 525
        for leds, colour in ([3], "blue"), (range(60), "red"), ([], "blue"), (range(9, 70), None):
            light_leds(array, leds, colour)
            assert rig.get_active_leds(rig.clock.now()) == tuple(leds)
            assert not leds or rig.get_active_colour(rig.clock.now()) == (colour or "green")


def test_illuminate_sends_colour_only_when_it_changes():
    with Rig(leds="2.x") as rig, open_array(rig) as array:
        for led in range(3):
            light_leds(array, [led], "blue")
        assert [line for line in rig.board.lines if line[:3] == "sc."] == ["sc.red", "sc.blue"]
        assert get_wavelengths_nm(array) == {"red": 625, "green": 525, "blue": 480}


@pytest.mark.parametrize("board", LED_BOARDS)
def test_single_colour_array_rejects_colour(board):
    with Rig(leds=board) as rig:
        if board != "line":
            rig.inject_fault("leds_mono")
        with open_array(rig) as array:
            with pytest.raises(InputError, match=r"cannot switch to blue.*`colours`"):
                light_leds(array, [1], "blue")
            light_leds(array, [1], None)
            assert rig.get_active_leds(rig.clock.now()) == (1,)


def test_profile_overrides_wavelengths_of_array():
    settings = LedSettings(colour_wavelengths_nm={"blue": 465})
    array = SimulatedLedArray(settings, clock=None)
    assert resolve_wavelengths_nm(array, settings, 640) == {"red": 640, "green": 525, "blue": 465}
