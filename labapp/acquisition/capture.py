"""The request for one exposure, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Frame, Roi
from drivers.leds import Primary
from drivers.slm import Grey
from labapp.storage.layout import REFERENCE_PX

THUMBNAIL_BIN_PX = 4


@dataclass(frozen=True)
class CaptureRequest:
    """The state of the devices for one frame. None leaves a device unchanged."""

    pattern: Grey | None = None
    """(object_px, object_px) grey levels for the SLM's aperture."""
    leds: tuple[int, ...] | None = None
    exposure_factor: float = 1.0
    """Multiplies the run's exposure; 0 selects the camera's minimum."""
    truth: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The ground truth, by its names in the dataset."""
    may_be_dim: bool = False
    """Whether a far lower signal than the previous frame's is normal, as in dark field."""
    colour: Primary | None = None
    """Of `leds`; by default the profile's `leds.colour`."""


@dataclass(frozen=True)
class Capture:
    """A frame and its request. Times are seconds since 1970, by the bench's clock."""

    request: CaptureRequest
    frame: Frame
    shown_at: float
    exposed_at: float
    retaken: bool
    bin_px: int = 1
    """The binning of `centre`."""

    @cached_property
    def centre(self) -> NDArray[np.float32]:
        """The mean counts of the central `REFERENCE_PX` bins, or of all of a smaller frame."""
        rows, columns = self.frame.counts.shape
        roi = Roi.around((rows // 2, columns // 2), min(REFERENCE_PX * self.bin_px, rows, columns))
        return _bin_pixels(self.frame.counts[roi.slices], self.bin_px)

    def compute_thumbnail(self, dark_counts: float) -> NDArray[np.float32]:
        """Return the binned amplitude of `centre`, in which shot noise is small and uniform."""
        return np.sqrt(np.maximum(_bin_pixels(self.centre, THUMBNAIL_BIN_PX) - dark_counts, 0))


@dataclass(frozen=True)
class AcquiredFrame:
    """The preview of a run's `Progress`."""

    index: int | None
    """The frame's index in the dataset; None for a trial frame, which is not stored."""
    capture: Capture


def _bin_pixels(square: NDArray[Any], bin_px: int) -> NDArray[np.float32]:
    """Return the mean of each whole block of `bin_px` by `bin_px` pixels."""
    size = len(square) // bin_px
    blocks = square[: size * bin_px, : size * bin_px].reshape(size, bin_px, size, bin_px)
    return blocks.mean(1, np.float32).mean(2)
