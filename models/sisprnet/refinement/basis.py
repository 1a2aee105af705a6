"""The objects that refinement searches among."""

import math

import torch
from torch import Tensor

from models.common.tensors import apply_separable
from models.optics.geometry import PhaseRange
from models.optics.objects import create_interpolation


class ObjectBasis:
    """Phases with the resolution of the training images, within `phase_range` if there is one."""

    def __init__(
        self, sketch_px: int, object_px: int, phase_range: PhaseRange | None, device: torch.device
    ) -> None:
        upsampling = create_interpolation(sketch_px, object_px)
        self._upsampling, self._projection = upsampling.to(device), upsampling.pinverse().to(device)
        self.is_limited = phase_range is not None
        self.limits_rad = phase_range.limits_rad if phase_range else (-math.inf, math.inf)

    def upsample(self, coefficients: Tensor) -> Tensor:
        """Return (..., object_px, object_px) phases for (..., sketch_px, sketch_px) ones."""
        return apply_separable(self._upsampling, coefficients)

    def downsample(self, phase: Tensor) -> Tensor:
        """Return the least-squares inverse of `upsample`."""
        return apply_separable(self._projection, phase)

    def clamp_phase(self, phase: Tensor) -> Tensor:
        """Limit `phase` to `phase_range`."""
        return phase.clamp(*self.limits_rad)
