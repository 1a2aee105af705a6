"""Tensor arithmetic. Batches are (objects, frames or 1, rows, columns)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

EPSILON = 1e-20
OBJECT_AXES = (1, 2, 3)
"""Reducing over these gives one value per object."""


def to_tensor(values: NDArray[Any], dtype: type, device: torch.device) -> Tensor:
    """Convert `values`, sharing their memory where type, layout and device allow."""
    return torch.from_numpy(np.require(values, dtype, ["C", "W"])).to(device)


def to_phasor(phase: Tensor) -> Tensor:
    """Return `exp(i phase)`, several times faster than the complex exponential."""
    return torch.complex(phase.cos(), phase.sin())


def compute_intensity(field: Tensor) -> Tensor:
    """Return `abs(field)**2`, several times faster."""
    if not field.is_complex():
        return field.square()
    return field.real.square().addcmul_(field.imag, field.imag)


def compute_energy(batch: Tensor) -> Tensor:
    """Return each object's squared norm, (objects, 1, 1, 1)."""
    return compute_intensity(batch).sum(OBJECT_AXES, keepdim=True)


def apply_separable(matrix: Tensor, images: Tensor) -> Tensor:
    """Apply the (target, source) `matrix` along the last two axes of `images`."""
    return matrix @ images @ matrix.T
