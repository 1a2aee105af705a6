"""The input of every reconstruction method."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from models.common.errors import InputError
from models.common.validation import require_numbers, require_shape
from models.optics.sensor import get_saturation_counts

Array = NDArray[Any]
MIN_FRAME_PX = 8


@dataclass(frozen=True, eq=False)
class CdpGeometry:
    """Frame j is `abs(fftshift(fft2(object * masks[j], norm="ortho")))**2`."""

    masks: Array
    """Complex, (frames, rows, columns)."""

    def __post_init__(self) -> None:
        require_numbers("masks", self.masks, "buifc")
        if not self.masks.any():
            raise InputError("The masks are zero everywhere, so they pass no light.")

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless this geometry suits frames of `shape`."""
        require_shape("masks", self.masks, shape)


@dataclass(frozen=True, eq=False)
class CdiGeometry:
    """Each frame is an exposure of `abs(fftshift(fft2(object, norm="ortho")))**2`."""

    support: Array | None = None
    """(rows, columns), true where the object may be. Shrink-wrap finds one by default."""
    centre_px: tuple[float, float] | None = None
    """The zero frequency's fractional (row, column) index; estimated by default.

    It is (rows // 2, columns // 2) after `fftshift`, and (0, 0) in an unshifted spectrum.
    """
    is_dark_stated: bool = False
    """Unless this is set, a `dark_counts` of zero means unknown, and the level is estimated."""

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless this geometry suits frames of `shape`."""
        centre = self.centre_px or (0, 0)
        if not all(-1 < index <= side for index, side in zip(centre, shape[1:], strict=True)):
            raise InputError(f"The pattern's centre {centre} is outside the frame {shape[1:]}.")
        if self.support is None:
            return
        require_shape("support", self.support, shape[1:])
        require_numbers("support's values", self.support)
        if not self.support.any():
            raise InputError("The support is empty; it must be true where the object may be.")
        if self.support.all():
            raise InputError("The support fills the frame; CDI needs empty space round the object.")


@dataclass(frozen=True, eq=False)
class Measurement[Geometry: Any]:
    """The frames of one or more objects, and how they were formed."""

    frames: Array
    """Counts or intensities, (objects, frames, rows, columns)."""
    geometry: Geometry
    """An `ImagingConditions`, `CdpGeometry`, `CdiGeometry` or `FpmGeometry`."""
    dark_counts: Array | float = 0.0
    """The value without light: a number, (rows, columns) or (frames, rows, columns)."""
    full_scale: float | None = None
    """The value at which the sensor clips."""
    valid: Array | None = None
    """False at dead pixels and behind a beam stop: (rows, columns) or (frames, rows, columns)."""
    exposure: Array | None = None
    """(frames,), in any one unit; equal by default."""
    simulated: bool = False
    truth: Array | None = None
    """The phase in radians, (objects, rows, columns), if known. No solver receives it."""

    def __post_init__(self) -> None:
        shape = self.frames.shape[1:]
        if len(shape) != 3 or not self.frames.size or min(shape[1:]) < MIN_FRAME_PX:
            raise InputError(
                f"An object's frames must be a stack (frames, rows, columns) of at least "
                f"{MIN_FRAME_PX}x{MIN_FRAME_PX} pixels, got shape {shape}."
            )
        if self.frames.dtype.kind not in "buif":
            raise InputError(f"The frames must be real numbers, not {self.frames.dtype}.")
        self.geometry.require_compatible(shape)
        dark_counts = np.asarray(self.dark_counts)
        require_shape("dark frames", dark_counts, (), shape[1:], shape)
        require_numbers("dark frames", dark_counts, "uif")
        if self.valid is not None:
            require_shape("mask of valid pixels", self.valid, shape[1:], shape)
        if self.full_scale is not None and not self.saturation_counts > dark_counts.min():
            raise InputError(f"The saturation level {self.full_scale} is not above the dark level.")
        if self.exposure is not None:
            require_numbers("exposures", self.exposure, "uif")
            if self.exposure.shape != shape[:1] or self.exposure.min() <= 0:
                raise InputError(f"exposure needs {shape[0]} values above zero.")

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def saturation_counts(self) -> float:
        """Values at or above this level are lower bounds."""
        return np.inf if self.full_scale is None else get_saturation_counts(self.full_scale)

    def select_objects(self, indices: list[int]) -> Self:
        """Return the measurement of the objects at `indices`."""
        if indices == list(range(len(self))):
            return self
        truth = None if self.truth is None else self.truth[indices]
        return replace(self, frames=self.frames[indices], truth=truth)
