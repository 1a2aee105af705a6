"""The parameters of one real bench: calibration fits them, and the simulator draws them."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from models.common.settings import Settings
from models.optics.aperture import Aperture

Pair = tuple[float, float]
MAX_TERM_COUNT, MAX_RESIDUAL_SIDE = 45, 64
_IDEAL_PHASES = np.linspace(-np.pi, np.pi, 256)


class BenchParameters(Settings):
    """The defaults are an ideal bench."""

    axis_px: Pair = (0, 0)
    camera_matrix: tuple[Pair, Pair] = ((1, 0), (0, 1))
    """From an ideal offset from the axis, in pixels, to the camera's."""
    phase_table_rad: tuple[float, ...] = Field(
        tuple(_IDEAL_PHASES.tolist()), min_length=256, max_length=256
    )
    """The phase of each grey level."""
    zero_order: Pair = (0, 0)
    """Real and imaginary parts of the unmodulated reflectance."""
    log_beam: tuple[float, ...] = Field((), max_length=MAX_TERM_COUNT)
    wavefront_rad: tuple[float, ...] = Field((), max_length=MAX_TERM_COUNT)
    """Like `log_beam`, Legendre coefficients over the object."""
    aperture: Aperture = Aperture()
    pupil_residual: tuple[float, ...] = Field((), max_length=2 * MAX_RESIDUAL_SIDE**2, repr=False)
    """A free-form factor of the pupil, minus one: flattened square grids, real then imaginary."""

    @model_validator(mode="after")
    def _require_plausible_camera(self) -> Self:
        if not all(0.5 < scale < 2 for scale in np.linalg.svdvals(np.array(self.camera_matrix))):
            raise ValueError("camera_matrix must scale the frame by 0.5 to 2")
        return self

    @model_validator(mode="after")
    def _require_square_residual(self) -> Self:
        if 2 * math.isqrt(len(self.pupil_residual) // 2) ** 2 != len(self.pupil_residual):
            raise ValueError("pupil_residual must hold two square grids")
        return self

    @classmethod
    def from_nominal(cls, axis_px: Pair, grey_for_2pi: int, inverted: bool) -> Self:
        """Create the parameters of a bench that matches its profile exactly."""
        table = np.interp(np.arange(256), [0, grey_for_2pi], _IDEAL_PHASES[[0, -1]])
        return cls(axis_px=axis_px, phase_table_rad=(-table if inverted else table).tolist())

    def get_residual_grids(self) -> NDArray[np.float32]:
        """Return `pupil_residual` as (2, side, side)."""
        side = math.isqrt(len(self.pupil_residual) // 2)
        return np.array(self.pupil_residual, np.float32).reshape(2, side, side)

    def create_lut(self) -> NDArray[np.uint8]:
        """Return the grey level to display for each ideal one, centred on the phase range."""
        table = np.array(self.phase_table_rad)
        targets = _IDEAL_PHASES + (table.min() + table.max()) / 2
        return np.abs(targets[:, None] - table).argmin(1).astype(np.uint8)

    def match_phase_sign(self, other: Self) -> Self:
        """Return the equivalent bench of `other`'s phase sign, whose camera is rotated by pi."""
        own, expected = (one.phase_table_rad[-1] > one.phase_table_rad[0] for one in (self, other))
        if own == expected:
            return self
        negated = ("camera_matrix", "phase_table_rad", "wavefront_rad")
        changes = {name: np.negative(getattr(self, name)).tolist() for name in negated}
        real, imaginary = self.get_residual_grids()
        changes["pupil_residual"] = np.ravel([real, -imaginary]).tolist()
        return self.updated(zero_order=(self.zero_order[0], -self.zero_order[1]), **changes)

    def compute_map_error_px(self, other: Self, radius_px: float = 64) -> float:
        """Return the largest distance between two camera maps within `radius_px` of the axis."""
        corners = radius_px * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        gaps = corners @ np.subtract(self.camera_matrix, other.camera_matrix).T
        return float(np.linalg.norm(gaps + np.subtract(self.axis_px, other.axis_px), axis=1).max())

    def compute_table_error_rad(self, other: Self) -> float:
        """Return the RMS difference between two phase tables, without their piston."""
        return float(np.std(np.subtract(self.phase_table_rad, other.phase_table_rad)))
