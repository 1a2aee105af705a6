"""The affine map from an ideal bench's pixels to a shifted, rotated, scaled or mirrored camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.device import CPU
from models.optics.parameters import BenchParameters


def create_pixel_grid(rows: int, columns: int, device: torch.device = CPU) -> Tensor:
    """Return each pixel's row and column, (rows, columns, 2)."""
    axes = (torch.arange(float(size), device=device) for size in (rows, columns))
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


def sample_images(images: Tensor, coordinates: Tensor) -> Tensor:
    """Interpolate (..., rows, columns) `images` at (R, C, 2) rows and columns, to (..., R, C)."""
    (rows, columns), (y, x) = images.shape[-2:], coordinates.unbind(-1)
    grid = torch.stack([x / (columns - 1), y / (rows - 1)], dim=-1) * 2 - 1
    samples = F.grid_sample(
        images.reshape(1, -1, rows, columns), grid[None], "bicubic", "border", True
    )
    return samples.view(*images.shape[:-2], *y.shape)


@dataclass(frozen=True, eq=False)
class CameraMap:
    """The camera pixel of an ideal offset from the axis is `axis_px + matrix @ offset`."""

    axis_px: Tensor
    matrix: Tensor

    @classmethod
    def from_parameters(
        cls, bench: BenchParameters, origin_px: Sequence[int], device: torch.device = CPU
    ) -> Self:
        """Create the map of frames whose first pixel is at `origin_px`."""
        axis_px = torch.tensor(bench.axis_px).float() - torch.tensor(origin_px)
        return cls(axis_px.to(device), torch.tensor(bench.camera_matrix).float().to(device))

    def to_ideal(self, pixels: Tensor) -> Tensor:
        """Return the ideal offsets from the axis of (..., 2) camera `pixels`."""
        return (pixels - self.axis_px) @ self.matrix.inverse().T

    def get_sample_coordinates(self, size: int, stride_px: float = 1) -> Tensor:
        """Return the camera coordinates, (size, size, 2), of a centred ideal grid."""
        offsets = stride_px * (create_pixel_grid(size, size, self.matrix.device) - size // 2)
        return self.axis_px + offsets @ self.matrix.T
