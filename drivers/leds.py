"""The interface of an LED array."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Protocol, Self, cast, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from drivers.device import Device, DeviceSettings
from drivers.errors import DeviceError
from models.common.errors import InputError
from models.common.settings import Settings

Colour = Literal["red", "green", "blue", "white"]
NOMINAL_WAVELENGTHS_NM: dict[Colour | None, float] = {"red": 632.0, "green": 525.0, "blue": 475.0}
"""Typical centre wavelength by `leds.colour`. White and an unset colour have no entry."""
Primary = Literal["red", "green", "blue"]
PRIMARIES: tuple[Primary, ...] = get_args(Primary)
NOMINAL_PRIMARIES_NM = {colour: NOMINAL_WAVELENGTHS_NM[colour] for colour in PRIMARIES}
_WavelengthNm = Annotated[float, Field(ge=200, le=2000)]


class ColourCodes(Settings):
    """The text that replaces `{colour}` in a custom grid's command."""

    red: str = "red"
    green: str = "green"
    blue: str = "blue"
    white: str = "white"


class ColourWavelengths(Settings):
    """The centre wavelengths of a colour run, in nm; by default those that the array reports."""

    red: _WavelengthNm | None = None
    green: _WavelengthNm | None = None
    blue: _WavelengthNm | None = None


class LineProtocol(Settings):
    """The commands of a custom grid, one per line."""

    on: str = Field("on {row} {column}", min_length=1)
    """Switches one more LED on, addressed by `{index}`, or by `{row}` and `{column}`.

    With `{colour}`, the grid can switch between red, green and blue.
    """
    colours: ColourCodes = ColourCodes()
    off: str = Field("off", min_length=1)
    """Switches all LEDs off."""
    pulse: str | None = None
    """Sends one pulse from the trigger output, if there is one."""
    reply: str = "ok"
    """The line that confirms a command; empty if the board sends no replies."""
    error: str = Field("error", min_length=1)
    """The prefix of a reply that rejects a command."""
    terminator: str = "\n"
    count_from: Literal[0, 1] = 0
    serpentine: bool = False
    """True if `{index}` runs backwards along every second row."""
    boot_s: float = Field(2, ge=0, le=60)
    """The board's start-up time after its port is opened."""
    delay_s: float = Field(0.02, ge=0, le=10)
    """The wait after each command to a board that sends no replies."""

    @model_validator(mode="after")
    def _require_led_placeholder(self) -> Self:
        try:
            commands = {self.on.format(index=n, row=n, column=n, colour="") for n in (0, 1)}
        except (LookupError, ValueError, AttributeError, TypeError):
            commands = set()
        if len(commands) != 2:
            raise ValueError("'on' must name the LED by {index}, or by {row} and {column}")
        return self


class LedSettings(DeviceSettings):
    """The profile's `[leds]` section."""

    backend: Literal["illuminate", "line"] = "illuminate"
    """`line` is for a custom grid."""
    port: str | None = None
    """By default the only port with a Teensy's USB id; a `line` board's must be named."""
    baud_rate: PositiveInt = 115200
    timeout_s: float = Field(2, gt=0, le=60)
    """The timeout for a reply."""
    colour: Colour | None = None
    """By default red on an RGB board, and the board's own colour on a single-colour one."""
    colour_wavelengths_nm: ColourWavelengths = ColourWavelengths()
    brightness: int = Field(255, ge=1, le=255)
    trigger_output: int = Field(0, ge=0, le=7)
    line: LineProtocol = LineProtocol()
    distance_mm: float = Field(80, gt=0, le=1000)
    """From the central LED to the sample."""
    grid: tuple[PositiveInt, PositiveInt] = (15, 15)
    """Rows and columns of an array that cannot report its positions."""
    pitch_mm: float = Field(4, gt=0)

    def grid_positions_mm(self) -> NDArray[np.float64]:
        """Return the (LEDs, 3) positions of `grid`'s LEDs, in row-major order."""
        offsets = np.indices(self.grid).reshape(2, -1).T - (np.array(self.grid) - 1) / 2
        return np.column_stack([offsets * self.pitch_mm, np.full(len(offsets), self.distance_mm)])


class LedArray(Device, Protocol):
    """All LEDs are off after opening, and after closing."""

    positions_mm: NDArray[np.float64]
    """(LEDs, 3): along rows, along columns, and the distance from the sample's plane."""
    wavelength_nm: float | None
    """Approximate centre wavelength; None if unknown or white. A plug-in may omit it."""

    def light(self, leds: Sequence[int]) -> None:
        """Switch on exactly the LEDs with these indices; return once they are on."""

    def pulse(self) -> None:
        """Send one pulse from the trigger output."""


class ColourLedArray(LedArray, Protocol):
    """An array that can switch colour. `light` still uses the profile's `leds.colour`."""

    wavelengths_nm: Mapping[Primary, float]
    """The approximate centre wavelength of each colour; empty if it cannot switch."""

    def light_colour(self, leds: Sequence[int], colour: Primary) -> None:
        """Like `light`, in `colour`."""


def light_leds(array: LedArray, leds: Sequence[int], colour: Primary | None) -> None:
    """Switch on exactly `leds`, in `colour`, or in the array's own for None."""
    if colour is None:
        array.light(leds)
    else:
        require_colours(array, [colour])
        cast(ColourLedArray, array).light_colour(leds, colour)


def require_colours(array: LedArray, colours: Sequence[Primary]) -> None:
    """Raise `InputError` unless `array` can switch to each of `colours`."""
    if missing := [colour for colour in colours if colour not in get_wavelengths_nm(array)]:
        raise InputError(
            f"The LED array ({array.identity.model}) cannot switch to {', '.join(missing)}. Leave "
            "out `colours`; for a custom RGB grid, put {colour} in leds.line.on."
        )


def get_wavelengths_nm(array: LedArray) -> Mapping[Primary, float]:
    """Return `array.wavelengths_nm`, which is empty for a plug-in without that attribute."""
    return getattr(array, "wavelengths_nm", {})


def resolve_wavelengths_nm(
    array: LedArray, settings: LedSettings | None, microscope_nm: float
) -> dict[Primary, float]:
    """Return each colour's wavelength: the profile's, else the array's.

    `microscope_nm` is the profile's value for the colour that single-colour runs use.
    """
    settings, wavelengths_nm = settings or LedSettings(), dict(get_wavelengths_nm(array))
    if settings.colour != "white":
        wavelengths_nm[classify_wavelength(microscope_nm)] = microscope_nm
    stated_nm = settings.colour_wavelengths_nm
    return {colour: getattr(stated_nm, colour) or nm for colour, nm in wavelengths_nm.items()}


def get_wavelength_nm(array: LedArray) -> float | None:
    """Return `array.wavelength_nm`, or None for a plug-in without that attribute."""
    return getattr(array, "wavelength_nm", None)


def classify_wavelength(wavelength_nm: float) -> Primary:
    """Return the colour whose nominal wavelength is nearest to `wavelength_nm`."""
    return min(PRIMARIES, key=lambda colour: abs(NOMINAL_PRIMARIES_NM[colour] - wavelength_nm))


def validate_led_indices(leds: Sequence[int], count: int) -> tuple[int, ...]:
    """Return `leds` sorted and unique, or raise `DeviceError` for one outside range(`count`)."""
    for led in leds:
        if not 0 <= led < count:
            raise DeviceError(f"The array has no LED {led}: its LEDs are 0 to {count - 1}.")
    return tuple(sorted({int(led) for led in leds}))
