"""The aperture stop in front of the SLM. Imports no PyTorch."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from models.common.settings import Settings

ApertureShape = Literal["square", "round"]
MIN_RELATIVE_SIZE, MAX_RELATIVE_SIZE, MAX_EDGE_PX = 0.4, 1.5, 256.0
MIN_ROUND_CORNER_RADIUS = 0.97
_RelativeSize = Annotated[float, Field(ge=MIN_RELATIVE_SIZE, le=MAX_RELATIVE_SIZE)]


class Aperture(Settings):
    """The default is a hard square that passes the whole object. Pairs are (rows, columns)."""

    shape: ApertureShape = "square"
    size: tuple[_RelativeSize, _RelativeSize] = (1.0, 1.0)
    """The full width at half amplitude, over `object_px`."""
    edge_px: float = Field(0.0, ge=0, le=MAX_EDGE_PX)
    """The width, in SLM pixels, over which the amplitude falls from one to zero."""
    offset_px: tuple[float, float] = (0.0, 0.0)
    """From the object's centre, in SLM pixels."""
    corner_radius: float = Field(0.0, ge=0, le=1)
    """Of a square's corners, over half its side."""

    @classmethod
    def from_nominal(cls, shape: ApertureShape, edge_px: float, object_px: int) -> Self:
        """Create the aperture whose soft edge reaches zero at the object's border."""
        return cls(shape=shape, size=(1 - edge_px / object_px,) * 2, edge_px=edge_px)

    @classmethod
    def from_vector(cls, vector: Sequence[float]) -> Self:
        """Invert `to_vector`. A square with nearly the largest corner radius is round."""
        rows, columns, row_px, column_px, edge_px, corner_radius = vector
        is_round = corner_radius >= MIN_ROUND_CORNER_RADIUS
        return cls(
            shape="round" if is_round else "square",
            size=(rows, columns),
            edge_px=abs(edge_px),
            offset_px=(row_px, column_px),
            corner_radius=0 if is_round else corner_radius,
        )

    def compute_overhang_px(self, object_px: int) -> int:
        """Return the largest distance beyond the object's border at which light passes."""
        pairs = zip(self.size, self.offset_px, strict=True)
        overhang_px = max((size - 1) * object_px / 2 + abs(offset) for size, offset in pairs)
        return max(math.ceil(overhang_px + self.edge_px / 2), 0)

    def describe(self, object_px: int) -> str:
        """Return the shape and the sizes in SLM pixels, for the operator."""
        rows, columns = (size * object_px for size in self.size)
        return f"{self.shape}, {rows:.0f}x{columns:.0f} pixels with an edge of {self.edge_px:.0f}"

    def to_vector(self) -> tuple[float, ...]:
        """Return `size`, `offset_px`, `edge_px` and the corner radius, which is 1 if round."""
        corner_radius = 1.0 if self.shape == "round" else self.corner_radius
        return *self.size, *self.offset_px, self.edge_px, corner_radius
