"""Coherent diffraction imaging: the spectrum of an isolated object."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from models.common.tensors import to_phasor


@dataclass(frozen=True, eq=False)
class CdiOperator:
    """An `Operator` with one field per object, which has the zero frequency first."""

    support: Tensor
    """Boolean, (batch or 1, 1, rows, columns), cropped like the objects to its bounding box."""
    frame_shape: tuple[int, ...]
    offset_px: tuple[float, ...] = (0.0, 0.0)
    """The zero frequency's fractional (row, column) index in the fields."""

    @cached_property
    def phase_slopes(self) -> tuple[Tensor, Tensor]:
        """The object's phase ramp per pixel of offset: (rows, 1) and (columns,), in radians."""
        y, x = (
            torch.arange(side, device=self.support.device) * (math.tau / period)
            for side, period in zip(self.support.shape[2:], self.frame_shape, strict=True)
        )
        return y[:, None], x

    @cached_property
    def ramp(self) -> Tensor:
        """The (rows, columns) phasor that displaces an object's spectrum by `offset_px`."""
        y, x = self.phase_slopes
        return to_phasor(self.offset_px[0] * y + self.offset_px[1] * x)

    def forward(self, objects: Tensor, _frames: slice) -> Tensor:
        objects = objects * self.ramp if any(self.offset_px) else objects.to(torch.complex64)
        return torch.fft.fft2(objects, self.frame_shape, norm="ortho")

    def adjoint(self, fields: Tensor, _frames: slice) -> Tensor:
        rows, columns = self.support.shape[2:]
        objects = torch.fft.ifft2(fields, norm="ortho")[..., :rows, :columns] * self.support
        return objects * self.ramp.conj() if any(self.offset_px) else objects
