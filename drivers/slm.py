"""The interface of a spatial light modulator."""

from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from drivers.device import Device, DeviceSettings
from drivers.errors import DeviceError
from models.optics.aperture import Aperture, ApertureShape
from models.optics.geometry import DEFAULT_OBJECT_PX, ObjectSize

Grey = NDArray[np.uint8]
DEFAULT_REFRESH_HZ = 60.0
"""The refresh rate assumed for an SLM that reports none."""


class SlmSettings(DeviceSettings):
    """The profile's `[slm]` section."""

    backend: Literal["holoeye", "holoeye-v3", "holoeye-v4", "monitor"] = "holoeye"
    """`holoeye` is the newest SDK that is installed."""
    shape_px: tuple[NonNegativeInt, NonNegativeInt] = (1080, 1920)
    stop_centre_px: tuple[NonNegativeInt, NonNegativeInt] = (540, 960)
    """The SLM pixel at the centre of the aperture."""
    object_px: ObjectSize = DEFAULT_OBJECT_PX
    """The side of the aperture, or its diameter, in SLM pixels."""
    aperture: ApertureShape = "square"
    edge_px: float = Field(0.0, ge=0)
    """The width of the aperture's soft edge, which lies inside `object_px`."""
    settle_s: float = Field(0.11, ge=0, le=10)
    """The liquid crystal's settling time, from when a pattern becomes visible."""
    grey_for_2pi: int = Field(255, ge=16, le=255)
    inverted: bool = False
    """True if a higher grey level means a lower phase."""
    preselect: str = Field("index:0", min_length=1)
    """Which SLM version 4 of the SDK opens, such as `name:pluto;serial:0001`."""
    screen: str | None = None
    """The monitor's name; by default the only secondary screen of the SLM's size."""
    allow_primary_screen: bool = False
    allow_other_size: bool = False
    """Accept a monitor of another size, and centre the pattern on it unscaled."""
    timeout_s: float = Field(10, gt=0, le=600)
    """The timeout for loading or showing one pattern."""

    @model_validator(mode="after")
    def _require_narrow_edge(self) -> Self:
        if self.edge_px > self.object_px / 4:
            raise ValueError(f"edge_px must be at most object_px / 4 ({self.object_px / 4:g})")
        return self

    def create_aperture(self) -> Aperture:
        """Return the nominal aperture."""
        return Aperture.from_nominal(self.aperture, self.edge_px, self.object_px)


class Slm(Device, Protocol):
    """A phase-only SLM of `shape` (rows, columns), addressed by 8-bit grey levels."""

    shape: tuple[int, int]
    refresh_hz: float

    def load(self, grey: Grey) -> None:
        """Upload a pattern of `shape` without showing it. The caller may then reuse `grey`."""

    def show(self) -> None:
        """Show the pattern last loaded; return once the video output carries it.

        The liquid crystal follows later: wait for it to settle before exposing.
        """


def copy_validated_pattern(grey: Grey, shape: tuple[int, int]) -> Grey:
    """Return a row-major copy of uint8 `grey` of `shape`. SDKs silently corrupt other arrays."""
    if grey.shape != shape or grey.dtype != np.uint8:
        raise DeviceError(
            f"The SLM requires uint8 patterns of shape {shape}, got {grey.dtype} of {grey.shape}."
        )
    return grey.copy(order="C")
