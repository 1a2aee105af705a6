"""Parameters of a stack that the user supplies in addition to its file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from labapp.profile import Profile
from models.common.settings import Settings
from models.optics.microscope import Microscope

Modality = Literal["cdp", "cdi", "fpm"]
Channel = Literal["red", "green", "blue"]
BayerPattern = Literal["rggb", "bggr", "grbg", "gbrg", "none"]
DataType = Literal["intensity", "amplitude"]
FrameRole = Literal["exposures", "objects"]

MODALITY_BY_HINT: dict[str, Modality] = {
    **dict.fromkeys(("support", "centre_px", "frames_as"), "cdi"),
    **dict.fromkeys(("leds", "led_grid", "led_pitch_mm", "led_distance_mm"), "fpm"),
    **dict.fromkeys(("wavelength_nm", "na", "pixel_um", "defocus_um"), "fpm"),
    **dict.fromkeys(("profile_microscope", "profile_led_positions_mm"), "fpm"),
}
"""The hints that only one modality uses."""


def _parse_pair(value: Any) -> Any:
    """Accept `3x5` and `3,5`, and one number for two equal ones."""
    parts = (
        re.split(r"\s*[x\u00d7, ]\s*", value.strip().lower()) if isinstance(value, str) else value
    )
    parts = [parts] if isinstance(parts, int | float) else parts
    return parts * 2 if isinstance(parts, list) and len(parts) == 1 else parts


_GridSide = Annotated[int, Field(ge=1, le=100)]
_LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class StackHints(Settings):
    """These values override the file's, except the `profile_` ones, which are only defaults."""

    dataset: str | None = None
    """The array of the frames, or its group or struct, inside the file."""
    modality: Annotated[Modality | None, _LowerCase] = None
    frame_axis: int | None = Field(None, ge=-3, le=2)
    """The frame axis of a three-dimensional array."""
    data_type: DataType | None = None
    """What the values are; by default intensities."""
    dark: float | Path | None = Field(None, union_mode="left_to_right")
    """The value without light: a number, an image, or several images to average."""
    saturation: float | None = Field(None, gt=0)
    """Values at or above this level are lower bounds."""
    valid: Path | None = None
    """An image or array that is zero at the pixels to ignore."""
    channel: Annotated[Channel | None, _LowerCase] = None
    """The colour to read from RGB or raw Bayer frames."""
    bayer: Annotated[BayerPattern | None, _LowerCase] = None
    """The colours of a raw frame's first two rows and columns. FPM detects a mosaic itself."""
    support: Path | None = None
    """An image or array, the size of a frame, that is not zero where the object may be."""
    centre_px: Annotated[tuple[float, float] | None, BeforeValidator(_parse_pair)] = None
    """The row and column index of a diffraction pattern's zero frequency."""
    frames_as: FrameRole | None = None
    """Whether several diffraction patterns show one object, or one each."""
    leds: Path | None = None
    """An LED table."""
    led_grid: Annotated[tuple[_GridSide, _GridSide] | None, BeforeValidator(_parse_pair)] = None
    """The rows and columns of an LED grid that is centred on the axis, in place of a table."""
    led_pitch_mm: float | None = Field(None, gt=0)
    wavelength_nm: float | None = Field(None, ge=200, le=2000)
    na: float | None = Field(None, gt=0, lt=1)
    pixel_um: float | None = Field(None, gt=0)
    """A camera pixel at the sample."""
    led_distance_mm: float | None = Field(None, ge=1, le=10_000)
    defocus_um: float | None = Field(None, ge=-10_000, le=10_000)
    """The approximate defocus. Its sign tells an LED table from its negative."""
    profile_microscope: Microscope | None = None
    profile_led_positions_mm: tuple[tuple[float, float, float], ...] | None = None
    """For each frame: along rows, along columns, and the distance."""

    @model_validator(mode="after")
    def _reject_conflicting_leds(self) -> Self:
        if self.leds and (self.led_grid or self.led_pitch_mm):
            raise ValueError("pass either `leds`, or `led_grid` with `led_pitch_mm`")
        return self

    def apply_profile(self, profile: Profile) -> Self:
        """Return a copy whose defaults are the microscope and the LED grid of `profile`."""
        positions_mm = profile.leds and profile.leds.grid_positions_mm().tolist()
        return self.updated(
            profile_microscope=profile.resolve_microscope(), profile_led_positions_mm=positions_mm
        )
