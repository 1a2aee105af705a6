"""The geometry of a Fourier ptychographic microscope. Imports neither PyTorch nor SciPy.

An LED's `led_na` is the sine of the angle from the axis to the LED, along rows and along columns.
Its frame holds the window of the object's centred spectrum around `+led_na / wavelength`.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from models.common.errors import InputError
from models.common.settings import Settings
from models.common.validation import require_numbers
from models.optics.led_orientation import LedOrientation, apply_orientation

FloatArray = NDArray[np.float64]
Shape2D = tuple[int, int]
MIN_FPM_FRAME_PX = 16
MIN_SAMPLING_RATIO, MAX_SAMPLING_RATIO = 0.02, 1.5
"""The limits of a pixel, in units of `wavelength / (2 NA)`, the coarsest that samples the pupil."""
_BAND_TOLERANCE = 0.3
"""The fraction of a frame's bandwidth that the outermost pupils may lose at the spectrum's edge."""


def compute_led_na(positions: ArrayLike) -> FloatArray:
    """Return (..., 2) for `positions` (..., 3) in any one unit: row, column and distance."""
    offsets = np.asarray(positions, dtype=np.float64)
    return offsets[..., :2] / np.linalg.norm(offsets, axis=-1, keepdims=True)


def compute_led_tangents(led_na: FloatArray) -> FloatArray:
    """Return each LED's offset from the axis over its distance along it, (LEDs, 2)."""
    return led_na / np.sqrt(1 - (led_na**2).sum(axis=1, keepdims=True))


def compute_spacing(points: FloatArray) -> float:
    """Return the median nearest-neighbour distance of `points` (N, 2), in their unit."""
    distinct = np.unique(points, axis=0)
    distances = np.linalg.norm(distinct[:, None] - distinct, axis=2)
    np.fill_diagonal(distances, np.inf)
    return float(np.median(distances.min(axis=1)))


def compute_pupil_overlap(led_na: FloatArray, na: float) -> float:
    """Return the fraction of their area that neighbouring pupils of `led_na` (LEDs, 2) share."""
    half_gap = min(compute_spacing(led_na) / (2 * na), 1.0)
    return 2 / math.pi * (math.acos(half_gap) - half_gap * math.sqrt(1 - half_gap**2))


def _require_pupil_sampled(wavelength_m: float, na: float, pixel_m: float) -> None:
    ratios = MIN_SAMPLING_RATIO, MAX_SAMPLING_RATIO
    min_pixel_m, max_pixel_m = (ratio * wavelength_m / (2 * na) for ratio in ratios)
    if not min_pixel_m <= pixel_m <= max_pixel_m:
        raise InputError(
            f"A pixel of {pixel_m * 1e6:.4g} um at the sample does not suit NA {na:g} at "
            f"{wavelength_m * 1e9:.4g} nm, which needs {min_pixel_m * 1e6:.2g} to "
            f"{max_pixel_m * 1e6:.3g} um. That pixel is the camera's divided by the magnification."
        )


class Microscope(Settings):
    """The objective and the camera. The defaults are the bench of the LPR paper."""

    wavelength_nm: float = Field(632.0, ge=200, le=2000)
    na: float = Field(0.1, gt=0, lt=1)
    magnification: float = Field(2.0, gt=0)
    camera_pitch_um: float = Field(5.86, gt=0)
    led_orientation: LedOrientation | None = None
    """Maps the LEDs' coordinates to the camera's. By default each reconstruction searches it."""

    @model_validator(mode="after")
    def _validate_sampling(self) -> Self:
        _require_pupil_sampled(self.wavelength_m, self.na, self.pixel_m)
        return self

    @property
    def wavelength_m(self) -> float:
        return self.wavelength_nm * 1e-9

    @property
    def pixel_m(self) -> float:
        """The size of a camera pixel at the sample."""
        return self.camera_pitch_um / self.magnification * 1e-6


@dataclass(frozen=True, eq=False)
class FpmGeometry:
    """The geometry of a `Measurement` with frames (1, LEDs, rows, columns)."""

    led_na: FloatArray
    """(LEDs, 2), at the centre of the field of view."""
    wavelength_m: float
    na: float
    pixel_m: float
    """The size of a camera pixel at the sample."""
    led_distance_m: float | None = None
    """From the LEDs' plane to the sample. If known, each tile has its own illumination angles."""
    led_orientation: LedOrientation | None = None
    """If known, the transform that the solver applies to `led_na`; else it searches one."""
    defocus_m: float | None = None
    """The approximate defocus, if known. Its sign tells `led_na` from its negative."""

    def __post_init__(self) -> None:
        if not 1e-7 <= self.wavelength_m <= 2e-5:
            raise InputError(f"wavelength_m must be in [1e-07, 2e-05], got {self.wavelength_m:g}.")
        if not 0 < self.na < 1:
            raise InputError(f"The objective's NA must lie between 0 and 1, got {self.na:g}.")
        _require_pupil_sampled(self.wavelength_m, self.na, self.pixel_m)
        if self.led_distance_m is not None and not 1e-3 <= self.led_distance_m <= 10:
            raise InputError(f"led_distance_m must be in [0.001, 10], got {self.led_distance_m:g}.")

    @property
    def led_sines(self) -> FloatArray:
        """(LEDs,): the sine of each LED's angle to the axis."""
        return np.linalg.norm(self.led_na, axis=1)

    @property
    def sampling_ratio(self) -> float:
        """The pixel in units of `wavelength / (2 NA)`; above 1, a frame cannot sample the field."""
        return 2 * self.na * self.pixel_m / self.wavelength_m

    @property
    def subpixel_count(self) -> int:
        """Samples of the field per frame pixel, along each side."""
        return math.ceil(self.sampling_ratio)

    @property
    def upsampling(self) -> int:
        """Object pixels per frame pixel, along each side, that hold the synthetic aperture."""
        bandwidth_na = 2 * (float(np.abs(self.led_na).max()) + self.na)
        return max(2, math.ceil(bandwidth_na * self.pixel_m / self.wavelength_m - _BAND_TOLERANCE))

    @property
    def oriented_led_na(self) -> FloatArray:
        """(LEDs, 2): `led_na` with any `led_orientation` applied."""
        return apply_orientation(self.led_na, self.led_orientation or "identity")

    def with_measured_leds(self, led_na: FloatArray) -> Self:
        """Return a copy with a calibration's `led_na`, of which only the sign is uncertain.

        A `led_orientation` that the calibration has already applied then only selects that sign.
        """
        agreement = np.vdot(self.oriented_led_na, led_na) / np.vdot(led_na, led_na)
        if self.led_orientation and abs(agreement) > 0.5:
            return replace(self, led_na=np.sign(agreement) * led_na, led_orientation="identity")
        return replace(self, led_na=led_na)

    def compute_local_led_na(self, offset_px: FloatArray) -> FloatArray:
        """Return `led_na` (LEDs, 2) at `offset_px` (2,) from the centre of the field of view."""
        if self.led_distance_m is None:
            return self.led_na
        offset = offset_px * self.pixel_m / self.led_distance_m
        return compute_led_na(np.insert(compute_led_tangents(self.led_na) - offset, 2, 1, axis=1))

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless the LEDs suit frames of `shape` (LEDs, rows, columns)."""
        if shape[0] < 2 or min(shape[1:]) < MIN_FPM_FRAME_PX:
            raise InputError(
                f"FPM needs two or more frames of at least {MIN_FPM_FRAME_PX}x{MIN_FPM_FRAME_PX} "
                f"pixels, as (LEDs, rows, columns); got shape {shape}."
            )
        if self.led_na.shape != (shape[0], 2):
            raise InputError(
                f"There are {shape[0]} frames, so led_na needs shape ({shape[0]}, 2), "
                f"got {self.led_na.shape}."
            )
        require_numbers("values of led_na", self.led_na, "uif")
        if (max_sine := self.led_sines.max()) >= 1:
            raise InputError(
                f"led_na is the sine of an angle, below 1, but reaches {max_sine:.3g}."
            )
        if (min_sine := self.led_sines.min()) >= self.na:
            raise InputError(
                f"No LED is in bright field: the nearest is at NA {min_sine:.3g} and the "
                f"objective has NA {self.na:g}. Check both."
            )
        if compute_pupil_overlap(self.led_na, self.na) == 0:
            raise InputError(
                f"The LEDs' pupils do not overlap at NA {self.na:g}, so the frames hold no phase."
            )
