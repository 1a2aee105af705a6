"""An SLM driven as a secondary monitor."""

import numpy as np

from drivers.clock import Clock, sleep_for
from drivers.device import Identity, close_on_failure
from drivers.pluto.child import WindowProcess
from drivers.pluto.screens import choose_screen
from drivers.slm import DEFAULT_REFRESH_HZ, Grey, SlmSettings, copy_validated_pattern

_COMPOSITOR_LATENCY_FRAMES = 2


class MonitorSlm:
    def __init__(self, settings: SlmSettings, clock: Clock) -> None:
        self.shape, self._clock = settings.shape_px, clock
        self._window = WindowProcess(settings.timeout_s)
        with close_on_failure(self):
            screens = self._window.list_screens()
            screen = choose_screen(screens, settings)
            self.refresh_hz = screen.refresh_hz or DEFAULT_REFRESH_HZ
            model, serial = screen.model or "Monitor", screen.serial or screen.name
            self.identity = Identity(model=model, serial=serial, backend="monitor")
            self._window.send_request("open_window", screens.index(screen))
            self.load(np.zeros(self.shape, np.uint8))
            self.show()

    def load(self, grey: Grey) -> None:
        pattern = copy_validated_pattern(grey, self.shape)
        self._window.send_request("load_pattern", pattern.tobytes(), *self.shape)

    def show(self) -> None:
        self._window.send_request("show_pattern")
        sleep_for(self._clock, _COMPOSITOR_LATENCY_FRAMES / self.refresh_hz)

    def close(self) -> None:
        self._window.close()
