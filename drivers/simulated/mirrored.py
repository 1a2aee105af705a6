"""Real devices whose state is mirrored into the scene of a simulated camera."""

from collections.abc import Sequence

import numpy as np

from drivers.clock import Clock
from drivers.leds import (
    ColourLedArray,
    LedArray,
    Primary,
    get_wavelength_nm,
    get_wavelengths_nm,
    light_leds,
)
from drivers.simulated.panel import LiquidCrystalPanel
from drivers.slm import Grey, Slm


class MirroredSlm:
    """Sends each pattern to the real SLM and to the simulated panel."""

    def __init__(self, real: Slm, panel: LiquidCrystalPanel, clock: Clock) -> None:
        self.identity, self.shape, self.refresh_hz = real.identity, real.shape, real.refresh_hz
        self._real, self._panel, self._clock = real, panel, clock
        self._loaded = np.zeros(real.shape, np.uint8)

    def load(self, grey: Grey) -> None:
        self._real.load(grey)
        np.copyto(self._loaded, grey)

    def show(self) -> None:
        self._real.show()
        self._panel.send_pattern(self._loaded, self._clock.now())

    def close(self) -> None:
        self._real.close()


class MirroredLedArray:
    """Forwards each call to the real array and to the simulated one."""

    def __init__(self, real: LedArray, simulated: ColourLedArray) -> None:
        self.identity = real.identity
        self.positions_mm = simulated.positions_mm = real.positions_mm
        self.wavelength_nm = get_wavelength_nm(real)
        self.wavelengths_nm = simulated.wavelengths_nm = get_wavelengths_nm(real)
        self._arrays = real, simulated

    def light(self, leds: Sequence[int]) -> None:
        for array in self._arrays:
            array.light(leds)

    def light_colour(self, leds: Sequence[int], colour: Primary) -> None:
        for array in self._arrays:
            light_leds(array, leds, colour)

    def pulse(self) -> None:
        for array in self._arrays:
            array.pulse()

    def close(self) -> None:
        for array in self._arrays:
            array.close()
