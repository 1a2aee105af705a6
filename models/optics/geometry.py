"""The parameters that determine how an object maps to a frame."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from models.common.settings import Settings

DEFAULT_OBJECT_PX, DEFAULT_DEFOCUS_FOCAL_MM = 128, 200.0
"""The paper's aperture and lens. `Optics.compute_default_defocus_mm` scales the lens."""
MIN_OBJECT_PX, MAX_ORDER_PX, MAX_FRAME_PX = 32, 65536, 8192
REFERENCE_FULL_SCALE = 4095
"""The reference protocol's camera, and the default where no camera or file states one."""

ObjectSize = Annotated[int, Field(ge=MIN_OBJECT_PX, le=512)]
"""The side of the square aperture, in SLM pixels."""
ObjectKind = Literal["phase-only", "magnitude-phase"]
"""A magnitude-phase object has the image as its amplitude too."""


class FourierGeometry(Settings):
    """A frame is the centred `order_px`-point DFT of the object times `exp(i curvature r^2)`."""

    order_px: int = Field(le=MAX_ORDER_PX)
    """The Fourier-plane period in camera pixels: the width of one diffraction order."""
    curvature_rad_px2: float
    object_px: ObjectSize = DEFAULT_OBJECT_PX

    @model_validator(mode="after")
    def _require_oversampling(self) -> Self:
        if self.order_px < 2 * self.object_px:
            raise ValueError(
                f"the Fourier-plane period of {self.order_px} camera pixels must be at least "
                f"twice object_px ({self.object_px}); check the units"
            )
        return self

    @property
    def max_stride_px(self) -> int:
        """The largest spacing of camera pixels that still samples the intensity fully."""
        return self.order_px // (2 * self.object_px - 2)

    @property
    def oversampling(self) -> float:
        """Camera pixels per resolution element, which is one cycle across the aperture."""
        return self.order_px / self.object_px

    @property
    def frame_scale(self) -> float:
        """The size of a frame's features in pixels, relative to the paper's bench."""
        return self.oversampling / PAPER_GEOMETRY.oversampling

    @property
    def normalised_defocus_rad(self) -> float:
        """Benches that agree in this value give the same frame of an object, up to its scale."""
        return self.curvature_rad_px2 * self.object_px**2

    @property
    def spread_px(self) -> float:
        """The side of the square of camera pixels that the lens spreads a flat object over."""
        return abs(self.normalised_defocus_rad) / math.pi * self.oversampling


class Optics(Settings):
    """The light path. The defaults are the bench of the SiSPRNet paper."""

    wavelength_nm: float = Field(632.8, ge=200, le=2000)
    slm_pitch_um: PositiveFloat = 8.0
    camera_pitch_um: PositiveFloat = 5.86
    fourier_focal_mm: PositiveFloat = 56.45

    @model_validator(mode="after")
    def _require_plausible_period(self) -> Self:
        if not 2 * MIN_OBJECT_PX <= self.order_px <= MAX_ORDER_PX:
            raise ValueError(
                f"these optics give a Fourier-plane period of {self.order_px} camera pixels, "
                f"outside {2 * MIN_OBJECT_PX} to {MAX_ORDER_PX}; check the units"
            )
        return self

    @property
    def order_px(self) -> int:
        """The Fourier-plane period in camera pixels: wavelength x focal length / both pitches."""
        width = self.wavelength_nm * self.fourier_focal_mm
        return round(width / (self.slm_pitch_um * self.camera_pitch_um))

    def compute_default_defocus_mm(self, object_px: int) -> float:
        """Return the focal length that gives the paper's kernel phase at the aperture's edge."""
        paper = Optics()
        width_ratio = self.slm_pitch_um * object_px / (paper.slm_pitch_um * DEFAULT_OBJECT_PX)
        wavelength_ratio = self.wavelength_nm / paper.wavelength_nm
        return DEFAULT_DEFOCUS_FOCAL_MM * width_ratio**2 / wavelength_ratio

    def create_geometry(self, defocus_focal_mm: float | None, object_px: int) -> FourierGeometry:
        """Return the geometry with a thin lens on the SLM; None selects the default lens."""
        if defocus_focal_mm is None:
            defocus_focal_mm = self.compute_default_defocus_mm(object_px)
        curvature = math.pi * self.slm_pitch_um**2 / (self.wavelength_nm * defocus_focal_mm)
        return FourierGeometry(
            order_px=self.order_px, curvature_rad_px2=curvature, object_px=object_px
        )

    def compute_camera_shift_mm(self, defocus_focal_mm: float) -> float:
        """Return the axial camera shift that defocuses as a lens of `defocus_focal_mm` does."""
        return self.fourier_focal_mm**2 / defocus_focal_mm


PAPER_GEOMETRY = Optics().create_geometry(DEFAULT_DEFOCUS_FOCAL_MM, DEFAULT_OBJECT_PX)


class PhaseRange(Settings):
    """The grey levels that black and white become; level g is the phase `2 pi g / 255 - pi`."""

    grey_low: int = Field(30, ge=0, le=255)
    grey_high: int = Field(220, ge=0, le=255)

    @model_validator(mode="after")
    def _require_order(self) -> Self:
        if self.grey_low >= self.grey_high:
            raise ValueError("grey_low must be below grey_high")
        return self

    @property
    def limits_rad(self) -> tuple[float, float]:
        """The phases of black and of white."""
        return math.tau * self.grey_low / 255 - math.pi, math.tau * self.grey_high / 255 - math.pi

    def __str__(self) -> str:
        return f"{self.grey_low}..{self.grey_high}"


FULL_RANGE = PhaseRange(grey_low=0, grey_high=255)
