"""The plan: what to acquire."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from drivers.leds import Primary
from models.common.errors import InputError
from models.common.settings import Settings
from models.lpr.fpm.illumination import Illumination
from models.optics.geometry import MAX_FRAME_PX, PhaseRange

MAX_FRAMES, MIN_FRAME_PX = 1_000_000, 128
SAMPLE_IMAGE_COUNT = 500
LED_MODES = "fpm", "dpc"
FIELDS_BY_MODE = {
    "defocus": {"images", "count", "phase_range", "defocus_focal_mm"},
    "cdp": {"images", "count", "phase_range", "masks"},
    "fpm": {"illumination", "colours", "frame_offset_px"},
    "dpc": {"frame_offset_px"},
}
"""The fields that apply to some modes only."""


class Plan(Settings):
    """The objects, the mode and the exposure of a run."""

    mode: Literal["defocus", "cdp", "fpm", "dpc"] = "defocus"
    images: str = "fashion-mnist:sample"
    """A directory, a file, or `fashion-mnist:` and one of `sample`, `test` and `train`."""
    count: int | None = Field(None, ge=1, le=MAX_FRAMES)
    """How many of the images to show; all of them by default."""
    phase_range: PhaseRange = PhaseRange()
    defocus_focal_mm: float | None = None
    """Of the thin lens that each object is multiplied by; by default it suits the optics."""
    masks: int = Field(5, ge=1, le=64)
    """In CDP, how many random phase masks each object is shown under."""
    illumination: Illumination = Illumination()
    """In FPM, the selection of LEDs."""
    colours: tuple[Primary, ...] = ()
    """In FPM, the colours to repeat the LEDs in; by default only the profile's `leds.colour`."""
    frame_offset_px: tuple[int, int] = (0, 0)
    """In FPM and DPC, the rows and columns from the optical axis to the frames' centre."""
    exposure_ms: float | None = Field(None, gt=0, le=15_000)
    """Chosen from a sample of the patterns by default."""
    frame_px: int | None = Field(None, ge=MIN_FRAME_PX, le=MAX_FRAME_PX)
    """Side of the stored frames; by default what fits of a Fourier-plane period, or 256 in FPM."""

    @model_validator(mode="before")
    @classmethod
    def _extend_default_images(cls, values: Any) -> Any:
        """The sample is a prefix of the test images, which a larger `count` uses instead."""
        count = values.get("count") if isinstance(values, dict) else None
        if isinstance(count, int) and count > SAMPLE_IMAGE_COUNT:
            return {"images": "fashion-mnist:test"} | values
        return values

    @field_validator("defocus_focal_mm")
    @classmethod
    def _require_nonzero_focal_length(cls, focal_mm: float | None) -> float | None:
        if focal_mm == 0:
            raise ValueError("a focal length cannot be zero")
        return focal_mm

    @field_validator("colours", "frame_offset_px", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return (
            [item.strip() for item in value.lower().split(",")] if isinstance(value, str) else value
        )

    @field_validator("colours")
    @classmethod
    def _require_distinct_colours(cls, colours: tuple[Primary, ...]) -> tuple[Primary, ...]:
        if len(set(colours)) < len(colours):
            raise ValueError("each colour may be named only once")
        return colours

    @property
    def uses_leds(self) -> bool:
        """Whether the camera images the LED microscope, and not the SLM."""
        return self.mode in LED_MODES

    @property
    def frames_per_object(self) -> int:
        """The number of masks in CDP, else 1."""
        return self.masks if self.mode == "cdp" else 1

    def count_objects(self, image_count: int) -> int:
        """Return how many of the source's `image_count` images are shown, or raise InputError."""
        object_count = self.count or image_count
        if object_count > image_count:
            raise InputError(
                f"{self.count} images were asked for, but {self.images} has {image_count}."
            )
        if (frame_count := object_count * self.frames_per_object) > MAX_FRAMES:
            raise InputError(f"A run may have {MAX_FRAMES:,} frames, not {frame_count:,}.")
        return object_count
