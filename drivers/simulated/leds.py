"""A simulated LED array."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from drivers.clock import Clock
from drivers.device import Identity
from drivers.leds import (
    NOMINAL_PRIMARIES_NM,
    NOMINAL_WAVELENGTHS_NM,
    LedSettings,
    Primary,
    validate_led_indices,
)

_HISTORY_LENGTH = 2048  # A line-protocol grid changes once for each LED of a pattern.


class _State(NamedTuple):
    start_s: float
    leds: tuple[int, ...]
    colour: Primary | None = None


class SimulatedLedArray:
    """A flat RGB grid whose trigger output calls `on_pulse`."""

    identity = Identity(model="Simulated LEDs", serial="0", backend="simulated", simulated=True)

    def __init__(
        self, settings: LedSettings, clock: Clock, on_pulse: Callable[[], None] = lambda: None
    ) -> None:
        self.positions_mm = settings.grid_positions_mm()
        self.wavelength_nm = NOMINAL_WAVELENGTHS_NM.get(settings.colour)
        self.wavelengths_nm: Mapping[Primary, float] = NOMINAL_PRIMARIES_NM
        self._clock, self._on_pulse = clock, on_pulse
        self._history = deque([_State(-math.inf, ())], _HISTORY_LENGTH)

    def light(self, leds: Sequence[int]) -> None:
        self.light_colour(leds, None)

    def light_colour(self, leds: Sequence[int], colour: Primary | None) -> None:
        indices = validate_led_indices(leds, len(self.positions_mm))
        self._history.append(_State(self._clock.now(), indices, colour))

    def get_active_leds(self, time_s: float) -> tuple[int, ...]:
        """Return the sorted indices of the LEDs that were on at `time_s`."""
        return self._get_state(time_s).leds

    def get_active_colour(self, time_s: float) -> Primary | None:
        """Return the colour at `time_s`; None if it was the profile's own."""
        return self._get_state(time_s).colour

    def pulse(self) -> None:
        self._on_pulse()

    def close(self) -> None:
        self.light(())

    def _get_state(self, time_s: float) -> _State:
        history = list(self._history)
        return next((state for state in reversed(history) if state.start_s <= time_s), history[0])
