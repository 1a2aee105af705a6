"""What a set of weights was trained for."""

import math
import re
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, JsonValue, model_validator

from models.common.errors import InputError
from models.common.settings import Settings
from models.optics.geometry import (
    FULL_RANGE,
    PAPER_GEOMETRY,
    FourierGeometry,
    ObjectKind,
    PhaseRange,
)

if TYPE_CHECKING:
    from models.optics.conditions import ImagingConditions  # imports PyTorch

DEFAULT_CROP_PX, MIN_CROP_PX, MAX_CROP_PX = 128, 88, 1024
MAX_SKETCH_PX = 32
"""The finest coarse estimate that a crop determines."""
ORIGINAL_UR_WIDTH, COMPACT_UR_WIDTH = 32, 16
DEFOCUS_TOLERANCE = 0.03
MIN_OPEN_FRACTION = 0.85
"""Of the object's square. A round aperture, which passes 0.79, costs the network about 6 dB."""
_BUILT_IN_FAMILIES = "fashion-mnist:", "photographs:"


class ModelCard(Settings):
    """Stored with the weights. The defaults describe the checkpoints of SiSPRNet's authors."""

    format_version: Literal[1, 2] = 2
    """Version 1 has the default `crop_px` and `geometry.object_px`."""
    architecture: Literal["released", "compact"] = "released"
    normalisation: Literal["raw counts", "floor and mean"] = "raw counts"
    geometry: FourierGeometry = PAPER_GEOMETRY
    crop_px: int = Field(DEFAULT_CROP_PX, ge=MIN_CROP_PX, le=MAX_CROP_PX, multiple_of=8)
    """The side of the frame's centre that is the network's input."""
    object_kind: ObjectKind = "phase-only"
    phase_range: PhaseRange | None = None
    sketch_px: int = Field(MAX_SKETCH_PX, ge=1, le=MAX_SKETCH_PX)
    """The side of the MLP's coarse estimate."""
    ur_width: int = Field(ORIGINAL_UR_WIDTH, ge=4, le=ORIGINAL_UR_WIDTH, multiple_of=4)
    """The input channels of each UR block."""
    trained_on: str = "not recorded"
    recipe: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _require_original_sizes(self) -> Self:
        sizes = {self.crop_px, self.geometry.object_px}
        if self.architecture == "released" and sizes != {DEFAULT_CROP_PX}:
            raise ValueError(
                f"the paper's architecture needs crop_px = object_px = {DEFAULT_CROP_PX}"
            )
        return self

    @property
    def trained_range(self) -> PhaseRange:
        """The grey levels of the training objects."""
        return self.phase_range or FULL_RANGE

    @property
    def knows_global_phase(self) -> bool:
        """No frame shows the piston, but a background of one grey level determines it."""
        return self.recipe.get("preset") != "general"

    @property
    def image_family(self) -> str | None:
        """The family of the training images, or None if `trained_on` does not name a source."""
        match = re.fullmatch("simulated frames of (.+?)( on a calibrated bench)?", self.trained_on)
        return _get_image_family(match[1]) if match else None

    def scale_crop_px(self, geometry: FourierGeometry) -> int:
        """Return the valid `crop_px` that covers the same part of `geometry`'s Fourier plane."""
        side_px = round(self.crop_px * geometry.oversampling / self.geometry.oversampling)
        return min(max(side_px // 8 * 8, MIN_CROP_PX), MAX_CROP_PX)

    def is_trained_for(self, conditions: "ImagingConditions") -> bool | None:
        """Return whether the objects have the training's image family and grey range.

        None means that it cannot be told: a source is unknown, or both are a user's files.
        """
        if conditions.phase_range not in (None, self.trained_range):
            return False
        if not (conditions.images and (family := self.image_family)):
            return None
        families = {family, _get_image_family(conditions.images)}
        if len(families) > 1:
            return False if families & set(_BUILT_IN_FAMILIES) else None
        return True if conditions.phase_range else None

    def suits_optics(self, conditions: "ImagingConditions") -> bool:
        """Return whether resampling gives the weights the frames that they were trained on."""
        is_open = conditions.aperture_mask.mean() >= MIN_OPEN_FRACTION
        return bool(is_open) and self.accepts_defocus(conditions)

    def accepts_defocus(self, conditions: "ImagingConditions") -> bool:
        """Return whether the weights can run on these frames, whatever the aperture's shape."""
        defocus_rad = conditions.geometry.normalised_defocus_rad
        trained_rad = self.geometry.normalised_defocus_rad
        if not self.knows_global_phase:  # An object's negative is then a training object too.
            defocus_rad = math.copysign(defocus_rad, trained_rad)
        is_close = math.isclose(defocus_rad, trained_rad, rel_tol=DEFOCUS_TOLERANCE)
        return is_close and conditions.masks is None

    def require_compatible(self, conditions: "ImagingConditions") -> None:
        """Raise `InputError` unless `accepts_defocus`."""
        if not self.accepts_defocus(conditions):
            own, other = (
                g.normalised_defocus_rad / 4 for g in (self.geometry, conditions.geometry)
            )
            raise InputError(
                f"The weights were trained for a defocus of {own:.3g} rad at the aperture's edge, "
                f"not {other:.3g}. Use `method=unrolled`, or make weights for this lens with "
                "labapp train."
            )


@lru_cache(16)
def _get_image_family(source: str) -> str:
    """Return the name of a built-in source without its part, or else of a file or a directory."""
    name = PureWindowsPath(source).name  # It accepts both separators.
    return next(filter(source.lower().startswith, _BUILT_IN_FAMILIES), name)
