"""The geometries of the microscope's other modes. Imports neither PyTorch nor SciPy."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.common.errors import InputError
from models.common.validation import require_numbers, require_shape
from models.optics.led_orientation import LedOrientation, apply_orientation
from models.optics.microscope import MIN_FPM_FRAME_PX, FloatArray, FpmGeometry


@dataclass(frozen=True, eq=False, kw_only=True)
class DpcGeometry(FpmGeometry):
    """Each frame is lit by several of `led_na`, all of them in bright field."""

    led_weights: FloatArray
    """(frames, LEDs): each LED's brightness in each frame."""

    @property
    def upsampling(self) -> int:
        return 2

    def orient_leds(self, orientation: LedOrientation) -> Self:
        """Return the geometry with `orientation` applied to `led_na`."""
        led_na = apply_orientation(self.led_na, orientation)
        return replace(self, led_na=led_na, led_orientation=None)

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        if shape[0] < 3 or min(shape[1:]) < MIN_FPM_FRAME_PX:
            raise InputError(
                f"DPC needs three or more frames of at least {MIN_FPM_FRAME_PX}x{MIN_FPM_FRAME_PX} "
                f"pixels; got shape {shape}."
            )
        require_shape("LEDs' weights", self.led_weights, (shape[0], len(self.led_na)))
        require_numbers("LEDs' weights", self.led_weights, "uif")
        require_numbers("values of led_na", self.led_na, "uif")
        if not (self.led_weights @ (self.led_sines < self.na) > 0).all():
            raise InputError(f"A DPC frame has no LED in bright field at NA {self.na:g}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class ColourFpmGeometry(FpmGeometry):
    """FPM stacks in several colours. `wavelength_m` is that of the reference colour."""

    wavelengths_m: dict[str, float]
    """By colour, in the order of the frames."""
    frame_colours: NDArray[np.str_]
    """(LEDs,): each frame's key in `wavelengths_m`."""

    @property
    def reference_colour(self) -> str:
        """The colour whose wavelength is `wavelength_m`."""
        return next(name for name, m in self.wavelengths_m.items() if m == self.wavelength_m)

    @property
    def upsampling(self) -> int:
        return max(self.select_colour(colour).upsampling for colour in self.wavelengths_m)

    def select_colour(self, colour: str) -> FpmGeometry:
        """Return the geometry of the frames in `colour`."""
        values = {field.name: getattr(self, field.name) for field in fields(FpmGeometry)}
        values["led_na"] = self.led_na[self.frame_colours == colour]
        values["wavelength_m"] = self.wavelengths_m[colour]
        return FpmGeometry(**values)

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        require_shape("frames' colours", self.frame_colours, shape[:1])
        for geometry in map(self.select_colour, self.wavelengths_m):
            geometry.require_compatible((len(geometry.led_na), *shape[1:]))


def undo_orientation(points: FloatArray, orientation: LedOrientation | None) -> FloatArray:
    """Return `points` (..., 2) along the camera's axes in the LED array's own."""
    return points @ apply_orientation(np.eye(2), orientation or "identity").T
