"""The contract of `LedArray`."""

from typing import Any

import numpy as np
import pytest

from drivers.errors import DeviceError
from drivers.leds import LedArray, get_wavelengths_nm, light_leds
from labapp.contract import DeviceUnderTest


def are_active(any_leds: DeviceUnderTest[LedArray], leds: list[int]) -> bool:
    return not any_leds.observe or any_leds.observe() == tuple(sorted(set(leds)))


def test_array_is_off_after_open_and_close(any_leds: DeviceUnderTest[LedArray]) -> None:
    assert are_active(any_leds, [])
    any_leds.device.light([3])
    any_leds.device.close()
    assert are_active(any_leds, [])
    any_leds.device.close()
    any_leds.skip_unless_observable("whether the LEDs are off")


def test_array_activates_only_requested_leds(any_leds: DeviceUnderTest[LedArray]) -> None:
    indices = range(min(80, len(any_leds.device.positions_mm)))
    leds: Any
    for leds in [0], [8, 6, 6], indices[20:60], np.array([7]), indices[40:], []:
        any_leds.device.light(leds)
        assert are_active(any_leds, leds)
    for led, colour in enumerate(get_wavelengths_nm(any_leds.device)):
        light_leds(any_leds.device, [led], colour)
        assert are_active(any_leds, [led])
    any_leds.skip_unless_observable("which LEDs are on")


def test_array_rejects_led_index_out_of_range(any_leds: DeviceUnderTest[LedArray]) -> None:
    array = any_leds.device
    for index in -1, len(array.positions_mm):
        with pytest.raises(DeviceError, match=f"no LED {index}"):
            array.light([2, index])


def test_array_keeps_pattern_after_rejected_index(any_leds: DeviceUnderTest[LedArray]) -> None:
    any_leds.skip_unless_observable("which LEDs are on after an error")
    any_leds.device.light([1])
    with pytest.raises(DeviceError):
        any_leds.device.light([2, -1])
    assert are_active(any_leds, [1])


def test_positions_are_distinct_and_centred(any_leds: DeviceUnderTest[LedArray]) -> None:
    positions = any_leds.device.positions_mm
    assert np.unique(positions, axis=0).shape == (len(positions), 3)
    assert np.hypot(*positions[:, :2].T).min() < 5
    assert (positions[:, 2] > 0).all()


def test_pulse_keeps_active_leds(any_leds: DeviceUnderTest[LedArray]) -> None:
    any_leds.device.light([4])
    any_leds.device.pulse()
    assert are_active(any_leds, [4])
    any_leds.skip_unless_observable("which LEDs are on after a pulse")
