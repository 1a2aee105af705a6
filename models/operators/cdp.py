"""Coded diffraction patterns: the spectra of an object under known masks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from models.operators.base import sum_frames


@dataclass(frozen=True, eq=False)
class CdpOperator:
    """An `Operator` whose fields have the zero frequency first."""

    masks: Tensor
    """Complex, (frames, rows, columns)."""

    def forward(self, objects: Tensor, frames: slice) -> Tensor:
        return torch.fft.fft2(self.masks[frames] * objects, norm="ortho")

    def adjoint(self, fields: Tensor, frames: slice) -> Tensor:
        return sum_frames(torch.fft.ifft2(fields, norm="ortho").mul_(self.masks[frames].conj()))
