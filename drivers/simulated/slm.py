"""A simulated SLM."""

import numpy as np

from drivers.clock import Clock
from drivers.device import Identity
from drivers.simulated.panel import REFRESH_HZ, LiquidCrystalPanel
from drivers.slm import Grey, SlmSettings, copy_validated_pattern


class SimulatedSlm:
    identity = Identity(model="Simulated SLM", serial="0", backend="simulated", simulated=True)
    refresh_hz = REFRESH_HZ

    def __init__(self, settings: SlmSettings, panel: LiquidCrystalPanel, clock: Clock) -> None:
        self.shape = settings.shape_px
        self._panel, self._clock = panel, clock
        self._loaded = np.zeros(self.shape, np.uint8)

    def load(self, grey: Grey) -> None:
        self._loaded = copy_validated_pattern(grey, self.shape)

    def show(self) -> None:
        self._clock.sleep_until(self._panel.send_pattern(self._loaded, self._clock.now()))

    def close(self) -> None:
        """There are no resources to release."""
