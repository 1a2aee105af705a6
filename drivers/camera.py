"""The interface of a camera."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from drivers.device import Device, DeviceSettings
from drivers.errors import DeviceError

Counts = NDArray[np.uint16]
MAX_SENSOR_PX = 16384
SensorSize = Annotated[int, Field(ge=1, le=MAX_SENSOR_PX)]
TriggerMode = Literal["software", "hardware", "stream"]
"""One frame per `trigger()`, one per pulse on the trigger input, or continuous frames."""


class CameraSettings(DeviceSettings):
    """The profile's `[camera]` section."""

    backend: Literal["kiralux"] = "kiralux"
    serial: str | None = None
    """Required only if several cameras are connected."""
    dll_folder: str | None = None
    """The directory of Thorlabs' native libraries, if it is not a default one."""
    shape_px: tuple[SensorSize, SensorSize] = (1200, 1920)
    """Rows and columns of the simulated sensor. If stated, a real sensor must have this shape."""
    axis_px: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    """The pixel on the optical axis, where frames are centred; by default the sensor's centre."""
    gain_db: float = Field(0, ge=0, le=48)
    black_level: int = Field(2, ge=0, le=1000)
    trigger: Literal["software", "hardware"] = "software"
    """With `hardware`, the LED array's trigger output starts each exposure."""
    trigger_edge: Literal["rising", "falling"] = "rising"

    @model_validator(mode="after")
    def _centre_unset_axis(self) -> Self:
        if "axis_px" not in self.model_fields_set:  # Assignment would mark the key as stated.
            vars(self)["axis_px"] = self.shape_px[0] // 2, self.shape_px[1] // 2
        return self

    @property
    def stated_shape_px(self) -> tuple[int, int] | None:
        """`shape_px`, or None if it is unset."""
        return self.shape_px if "shape_px" in self.model_fields_set else None

    def limit_frame_px(self, side_px: int) -> int:
        """Return `side_px`, or the side of the largest square about the axis if that is smaller."""
        if Roi.around(self.axis_px, side_px).fits(self.shape_px):
            return side_px
        return max(2 * int(min(*self.axis_px, *np.subtract(self.shape_px, self.axis_px))), 0)

    def updated(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. Unset keys stay unset, to follow the sensor."""
        return self.parse(self.model_dump(exclude_unset=True) | changes, type(self).__name__)


class Roi(NamedTuple):
    """A region of interest, in pixels."""

    top: int
    left: int
    rows: int
    columns: int

    @classmethod
    def around(cls, centre: tuple[int, int], side: int) -> "Roi":
        """Return the square of `side` pixels that is centred on `centre` (row, column)."""
        return cls(centre[0] - side // 2, centre[1] - side // 2, side, side)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The region's row and column slices."""
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Return whether the region is non-empty and lies inside an array of `shape`."""
        inside = self.top + self.rows <= shape[0] and self.left + self.columns <= shape[1]
        return inside and min(self.top, self.left) >= 0 and min(self.rows, self.columns) > 0

    def require_on_sensor(self, shape: tuple[int, int]) -> None:
        """Raise `DeviceError` unless the region lies on a sensor of `shape`."""
        if not self.fits(shape):
            raise DeviceError(
                f"A frame of {self.rows}x{self.columns} pixels at ({self.top}, {self.left}) does "
                f"not lie on the {shape[0]}x{shape[1]} sensor, whose centre is "
                f"[{shape[0] // 2}, {shape[1] // 2}]. Check camera.axis_px in the profile, or use "
                "a smaller ROI."
            )


@dataclass(frozen=True)
class Frame:
    """One exposure, as `Camera.fetch` returns it."""

    counts: Counts
    """The requested ROI, (rows, columns), in memory that the caller owns."""
    number: int
    """The frame number, from 1 at each `arm`. A gap means that frames were lost."""
    exposure_s: float
    """As read back from the camera."""
    camera_time_s: float | None
    """The camera's clock at the end of the exposure, if it has one."""


class Camera(Device, Protocol):
    """Gain and black level are written when the camera is opened."""

    shape: tuple[int, int]
    full_scale: int
    exposure_range_s: tuple[float, float]
    readout_s: float
    """From the end of an exposure until its frame can be fetched, as now armed."""

    def arm(self, roi: Roi, mode: TriggerMode) -> None:
        """Prepare to capture `roi`, discarding all earlier frames.

        This can take half a second: arm once per run, and again only to recover.
        """

    def set_exposure(self, exposure_s: float) -> float:
        """Set the exposure of later triggers, clamped to the range; return it as read back."""

    def trigger(self) -> None:
        """Start one exposure now, in software mode, and return without waiting for it."""

    def fetch(self, timeout_s: float) -> Frame | None:
        """Return the oldest pending frame, or None if none arrives within `timeout_s`."""


def adapt_settings(settings: CameraSettings, camera: Camera) -> CameraSettings:
    """Return `settings` with the defaults that depend on the model replaced by `camera`'s.

    `shape_px` becomes the sensor's, and an unset `axis_px` its centre. `black_level` becomes the
    camera's optional attribute of that name, which is 0 on a model without a black level.
    """
    black_level = getattr(camera, "black_level", settings.black_level)
    return settings.updated(shape_px=camera.shape, black_level=black_level)
