"""A custom LED grid whose commands are set in the profile."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from drivers.clock import Clock, sleep_for
from drivers.device import Identity, close_on_failure
from drivers.errors import DeviceError
from drivers.leds import (
    NOMINAL_PRIMARIES_NM,
    NOMINAL_WAVELENGTHS_NM,
    Colour,
    LedSettings,
    Primary,
    validate_led_indices,
)
from drivers.serial_leds.port import SerialPort


class LineArray:
    def __init__(self, settings: LedSettings, clock: Clock) -> None:
        self._protocol, self._clock = settings.line, clock
        rows, self._columns = settings.grid
        self.positions_mm = settings.grid_positions_mm()
        is_rgb, self._default_colour = "{colour" in self._protocol.on, settings.colour or "red"
        colour = self._default_colour if is_rgb else settings.colour
        self.wavelength_nm = NOMINAL_WAVELENGTHS_NM.get(colour)
        self.wavelengths_nm: Mapping[Primary, float] = NOMINAL_PRIMARIES_NM if is_rgb else {}
        reply, error = re.escape(self._protocol.reply), re.escape(self._protocol.error)
        self._end = re.compile(rf"(?:^|[\r\n])(?:{reply}|(?P<rejection>{error}[^\r\n]*))[\r\n]")
        self._port = SerialPort(settings)
        model = f"{rows}x{self._columns} LED grid"
        self.identity = Identity(model=model, serial="unknown", backend="line")
        with close_on_failure(self):
            sleep_for(clock, self._protocol.boot_s)
            try:
                self.light(())
            except DeviceError:  # Stale input often corrupts the first exchange.
                self.light(())

    def light(self, leds: Sequence[int]) -> None:
        self.light_colour(leds, self._default_colour)

    def light_colour(self, leds: Sequence[int], colour: Colour) -> None:
        indices = validate_led_indices(leds, len(self.positions_mm))
        self._send_command(self._protocol.off)
        for led in indices:
            self._send_command(self._format_on_command(led, colour))

    def pulse(self) -> None:
        if self._protocol.pulse is None:
            raise DeviceError(
                "The LED grid has no command for a trigger pulse. "
                'Set leds.line.pulse, or camera.trigger = "software".'
            )
        self._send_command(self._protocol.pulse)

    def close(self) -> None:
        with suppress(DeviceError):
            self.light(())
        self._port.close()

    def _format_on_command(self, led: int, colour: Colour) -> str:
        row, column = divmod(led, self._columns)
        backwards = self._protocol.serpentine and row % 2
        index = (row + 1) * self._columns - 1 - column if backwards else led
        first = self._protocol.count_from
        address = {"index": index + first, "row": row + first, "column": column + first}
        return self._protocol.on.format(**address, colour=getattr(self._protocol.colours, colour))

    def _send_command(self, command: str) -> None:
        self._port.write_line(command + self._protocol.terminator)
        if not self._protocol.reply:
            sleep_for(self._clock, self._protocol.delay_s)
        elif rejection := self._port.read_until(self._end)["rejection"]:
            raise DeviceError(
                f"The LED grid rejected '{command}' ({rejection}). "
                "Check leds.line and leds.grid in the profile."
            )
