"""An LED array that runs the Illuminate firmware."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers.clock import Clock
from drivers.device import Identity, close_on_failure
from drivers.errors import CommandRejectedError, DeviceError, DeviceMissingError
from drivers.leds import (
    NOMINAL_PRIMARIES_NM,
    Colour,
    LedSettings,
    Primary,
    classify_wavelength,
    validate_led_indices,
)
from drivers.serial_leds.illuminate_link import IlluminateLink
from drivers.serial_leds.port import SerialPort

_MIN_VERSION = 1.16  # The first with the command `machine`.
_PPROPS_VERSION = 2.02  # Renamed the command `pp` to `pprops`.
_MAX_CHUNK_BYTES = 64 - len("l.\n")  # Lines longer than one USB packet fail on some boards.
_REMEDY = f"Install version 1.x or 2.x of the Illuminate firmware, at least {_MIN_VERSION}."


class IlluminateArray:
    def __init__(self, settings: LedSettings, clock: Clock) -> None:
        self._settings = settings
        self._port = SerialPort(settings)
        self._link = IlluminateLink(self._port, clock)
        self._is_supported = False
        self._auto_clear: bool | None = None
        self.wavelengths_nm: Mapping[Primary, float] = {}
        self._default_colour: Colour | None = None  # None on a single-colour board.
        self._colour: Colour | None = None
        with close_on_failure(self):
            version = self._link.read_version()
            if not _MIN_VERSION <= float(version) < 3:
                raise DeviceMissingError(f"The LED array has firmware {version}.", _REMEDY)
            self._is_supported = True
            try:
                self._configure_board(version)
            except (LookupError, TypeError, ValueError) as error:
                cause = f"The LED array's parameters have an unknown format ({error!r})."
                raise DeviceMissingError(cause, _REMEDY) from error

    def light(self, leds: Sequence[int]) -> None:
        self.light_colour(leds, self._default_colour)

    def light_colour(self, leds: Sequence[int], colour: Colour | None) -> None:
        indices = " ".join(map(str, validate_led_indices(leds, len(self.positions_mm))))
        chunks = textwrap.wrap(indices, _MAX_CHUNK_BYTES)
        if len(chunks) != 1:
            self._link.send_command("x")
        for chunk in chunks:
            self._set_colour(colour)
            self._set_auto_clear(len(chunks) == 1)
            self._link.send_command("l." + chunk.replace(" ", "."))
        if chunks and not self._link.powered:
            raise DeviceError("The LED array has lost its power supply. Plug the supply back in.")

    def pulse(self) -> None:
        self._link.send_command(f"tr.{self._settings.trigger_output}", idempotent=False)

    def close(self) -> None:
        if self._is_supported:
            with suppress(DeviceError):
                self._link.send_command("x")
        self._port.close()

    def _configure_board(self, version: str) -> None:
        link, settings = self._link, self._settings
        link.send_command("machine")
        self._set_auto_clear(True)
        link.send_command("x")
        # The cosine weighting and the global shutter persist while the port is closed.
        for command in "cos.0", "gs.1":
            with suppress(CommandRejectedError):  # Older firmware has neither.
                link.send_command(command)
        board = link.query_json("pp" if float(version) < _PPROPS_VERSION else "pprops")
        model, serial = f"{board['device_name']} (Illuminate {version})", board["serial_number"]
        self.identity = Identity(model=model, serial=str(serial), backend="illuminate")
        if settings.trigger_output >= max(int(board["trigger_output_count"]), 1):
            raise DeviceMissingError(
                f"The LED array has no trigger output {settings.trigger_output}.",
                "Correct leds.trigger_output.",
            )
        self.positions_mm = self._read_positions(int(board["led_count"]))
        self.wavelength_nm = self._select_colour(board)
        link.send_command(f"sb.{settings.brightness}")

    def _select_colour(self, board: dict[str, Any]) -> float | None:
        """Apply `leds.colour`; return its wavelength in nm, if the board reports one."""
        colour, wavelengths_nm = self._settings.colour, _parse_wavelengths_nm(board)
        if int(board["color_channel_count"]) > 1:
            self._default_colour = colour = colour or "red"
            self._set_colour(colour)
            self.wavelengths_nm = {
                primary: wavelengths_nm.get(primary) or nominal_nm
                for primary, nominal_nm in NOMINAL_PRIMARIES_NM.items()
            }
        elif wavelengths_nm:
            (board_colour,) = wavelengths_nm
            if colour not in (None, board_colour):
                raise DeviceMissingError(
                    f'The LED array has only {board_colour} LEDs, but leds.colour is "{colour}".',
                    f'Set leds.colour = "{board_colour}", or remove that key.',
                )
            colour = board_colour
        return wavelengths_nm.get(colour)

    def _read_positions(self, count: int) -> NDArray[np.float64]:
        rounded_mm = math.ceil(self._settings.distance_mm)  # The protocol has no decimals.
        self._link.send_command(f"sad.{rounded_mm}")
        table = self._link.query_json("pledpos")["led_position_list_cartesian"]
        x, y, z = np.array([table[str(led)] for led in range(count)], float).T
        if math.isclose(z[0] * 10, rounded_mm, abs_tol=0.1):  # One firmware fork reports cm.
            z *= 10
        if not math.isclose(z[0], rounded_mm, abs_tol=0.5):
            raise ValueError(f"LED 0 is at {z[0]} mm, not {rounded_mm} mm")
        return np.column_stack([y, x, z - z[0] + self._settings.distance_mm])

    def _set_colour(self, colour: Colour | None) -> None:
        """The colour applies to the LEDs that are switched on afterwards."""
        if self._colour != colour:
            self._colour = None  # Unknown if the command fails.
            self._link.send_command(f"sc.{colour}")
            self._colour = colour

    def _set_auto_clear(self, enabled: bool) -> None:
        if self._auto_clear != enabled:
            self._auto_clear = None  # Unknown if the command fails.
            self._link.send_command(f"ac.{enabled:d}")
            self._auto_clear = enabled


def _parse_wavelengths_nm(board: dict[str, Any]) -> dict[Colour | None, float | None]:
    """Return the wavelength of each colour in the board's parameters; None for white.

    Colours are derived from the values, because RGB boards list them under the wrong letters.
    """
    key = "color_channel_center_wavelengths"
    channels_nm = board.get(f"{key}_nm") or {
        letter: round(wavelength_um * 1000) for letter, wavelength_um in board.get(key, {}).items()
    }
    return dict(
        ("white", None) if letter == "w" else (classify_wavelength(value_nm), float(value_nm))
        for letter, value_nm in channels_nm.items()
    )
