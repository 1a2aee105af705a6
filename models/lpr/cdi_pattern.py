"""A CDI measurement as one centred frame, with whatever it leaves unstated estimated."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import to_tensor
from models.lpr import cdi_sensor
from models.lpr.cdi_centre import find_symmetry_centre
from models.lpr.projection import load_spectra
from models.measurement import Array, CdiGeometry, Measurement
from models.optics.fidelity import DataFidelity

REAL_TOLERANCE_PX, COMPLEX_TOLERANCE_PX = 0.1, 0.5
"""Of the centre of symmetry: within this of the usual centre, solving starts from the latter."""
MAX_ASYMMETRY = 0.45
"""Noise alone has 0.55, and no centre of symmetry."""


@dataclass(frozen=True, eq=False)
class CdiPattern:
    """Tensors are (1, 1, rows, columns), rolled so that the pixel `origin_px` comes first."""

    measured: DataFidelity
    """Includes the readings of `suspects`."""
    suspects: Tensor
    """True at pixels that may be hot, dead or shadowed, though the measurement calls them valid."""
    unit: float
    """Of amplitudes, in the square root of counts."""
    origin_px: Array
    offset_px: Array
    """The stated centre or its first estimate, relative to `origin_px`, like the next two."""
    usual_offset_px: Array
    """The frame's middle, or its first pixel if the spectrum is unshifted."""
    symmetry_offset_px: Array
    asymmetry: float
    """The least misfit that a real object can have."""
    levels: dict[str, Any]
    """`dark_counts` and `saturation_counts`, for the result's settings."""

    @classmethod
    def from_measurement(
        cls, measurement: Measurement[CdiGeometry], is_real: bool, device: torch.device
    ) -> Self:
        """Estimate the levels, the defects and the centre, and merge the exposures."""
        measurement, suspects, levels = _characterise_sensor(measurement)
        exposures, unit = load_spectra(measurement, device)
        merged, shape = merge_exposures(exposures), np.array(suspects.shape)
        mask = to_tensor(np.fft.ifftshift(suspects)[None, None], bool, device)
        trusted = _exclude_pixels(merged, mask)
        amplitude, bounds = trusted.amplitudes[0, 0], trusted.lower_bounds
        valid = amplitude >= 0 if bounds is None else (amplitude > 0) | ~bounds[0, 0]
        symmetry_px, asymmetry = find_symmetry_centre(amplitude, valid)
        symmetry_px += shape // 2
        # Each is the periodic image that is nearest to the centre of symmetry.
        middle_px, corner_px = (
            index + shape * np.round((symmetry_px - index) / shape) for index in (shape // 2, 0)
        )
        usual_px = min(middle_px, corner_px, key=lambda index: abs(index - symmetry_px).max())
        if asymmetry > MAX_ASYMMETRY:
            usual_px = symmetry_px = middle_px
        tolerance_px = REAL_TOLERANCE_PX if is_real else COMPLEX_TOLERANCE_PX
        centre_px = usual_px if abs(usual_px - symmetry_px).max() < tolerance_px else symmetry_px
        if (stated_px := measurement.geometry.centre_px) is not None:
            centre_px = stated_px + shape * np.round((symmetry_px - stated_px) / shape)
        origin_px = np.round(centre_px).astype(int)

        def roll_to_origin(stack: Tensor) -> Tensor:
            return stack.roll((shape // 2 - origin_px).tolist(), (2, 3))

        return cls(
            merged.select(roll_to_origin),
            roll_to_origin(mask),
            unit,
            origin_px % shape,
            centre_px - origin_px,
            usual_px - origin_px,
            symmetry_px - origin_px,
            asymmetry,
            levels,
        )

    def exclude_pixels(self, mask: Tensor) -> DataFidelity:
        """Return the data term in which the true pixels of `mask` are invalid."""
        return _exclude_pixels(self.measured, mask)


def _exclude_pixels(fidelity: DataFidelity, mask: Tensor) -> DataFidelity:
    if not mask.any():
        return fidelity
    bounds = mask if fidelity.lower_bounds is None else mask | fidelity.lower_bounds
    return DataFidelity.from_amplitudes(fidelity.amplitudes * ~mask, bounds)


def merge_exposures(exposures: DataFidelity) -> DataFidelity:
    """Average each pixel's intensity over the frames in which it is not a lower bound."""
    amplitudes, bounds = exposures.amplitudes, exposures.lower_bounds
    if amplitudes.shape[1] == 1:
        return exposures
    intensity = (
        amplitudes.square() if bounds is None else amplitudes.square().where(~bounds, math.nan)
    )
    mean = intensity.nanmean(1, keepdim=True).sqrt_()
    merged = torch.where(mean.isnan(), amplitudes.amax(1, keepdim=True), mean)
    return DataFidelity.from_amplitudes(merged, None if bounds is None else mean.isnan())


def _characterise_sensor(
    measurement: Measurement[CdiGeometry],
) -> tuple[Measurement[CdiGeometry], Array, dict[str, Any]]:
    """Return `measurement` with unstated levels filled in, its suspect pixels, and the levels."""
    [frames] = measurement.frames
    dark_counts, full_scale = measurement.dark_counts, measurement.full_scale
    valid = np.broadcast_to(measurement.valid is None or measurement.valid != 0, frames.shape)
    index = frames.sum((1, 2), float, where=valid).argmax()
    frame, frame_valid = frames[index].astype(np.result_type(frames, np.float32)), valid[index]
    if not frame_valid.any():
        return measurement, frame_valid, {}  # `load_spectra` rejects it
    if not (measurement.geometry.is_dark_stated or np.any(dark_counts)):
        dark_counts = cdi_sensor.estimate_dark_counts(frame, frame_valid)
    dark_frame = np.broadcast_to(dark_counts, frames.shape)[index]
    suspects = cdi_sensor.find_suspect_pixels(frame - dark_frame.astype(frame.dtype), frame_valid)
    dark_level = float(np.mean(dark_counts))
    saturation: float | None = float(measurement.saturation_counts)
    if full_scale is None:
        full_scale = saturation = cdi_sensor.estimate_saturation_counts(
            frame, frame_valid & ~suspects, dark_level
        )
    levels = {"dark_counts": dark_level, "saturation_counts": saturation}
    return replace(measurement, dark_counts=dark_counts, full_scale=full_scale), suspects, levels
