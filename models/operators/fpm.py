"""Fourier ptychography: each LED passes one window of the object's spectrum through the pupil."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import compute_intensity
from models.optics.fpm import compute_subpixel_ramp
from models.optics.microscope import Shape2D


@dataclass(frozen=True, eq=False)
class FpmOperator:
    """An `Operator` on centred spectra (tiles, 1, *spectrum_shape), which are zero outside.

    Windows lie on whole samples; a first-order shift of the pupil supplies the fraction.
    """

    pupil: Tensor
    """Complex, (tiles, rows, columns); its shape is that of a window."""
    centres_px: Tensor
    """(tiles, LEDs, 2): each window's offset from the zero frequency, in samples."""
    gains: Tensor
    """(tiles, LEDs): each LED's amplitude."""
    spectrum_shape: Shape2D
    grid_shape: Shape2D
    """The period of the fields in camera pixels, of which the first `frame_shape` are measured."""
    frame_shape: Shape2D
    subpixel_count: int = 1
    """Samples of a field per camera pixel, along each side. A pixel sums their intensities."""

    def forward(self, spectra: Tensor, leds: slice) -> Tensor:
        """Return the fields on the camera, (tiles, LEDs, rows, columns) in subpixels."""
        return self.propagate(self.extract_windows(spectra, leds).mul_(self.compute_pupils(leds)))

    def adjoint(self, fields: Tensor, leds: slice) -> Tensor:
        """Return the adjoint of `forward` applied to `fields`, (tiles, 1, *spectrum_shape)."""
        spectra = fields.new_zeros(len(fields), 1, *self.spectrum_shape)
        windows = self.compute_pupils(leds).conj_physical_().mul_(self.backpropagate(fields))
        self.accumulate_windows(spectra, windows, leds, torch.ones_like(self.gains))
        return spectra

    @cached_property
    def pupil_basis(self) -> Tensor:
        """(tiles, 3, rows, columns): the pupil, and its derivatives by an LED's row and column."""
        return torch.stack([self.pupil, *torch.gradient(-self.pupil, dim=(1, 2))], dim=1)

    def compute_pupils(self, leds: slice) -> Tensor:
        """Return each LED's shifted pupil times its gain, (tiles, LEDs, rows, columns)."""
        parts = self._coefficients[:, leds] @ torch.view_as_real(self.pupil_basis).flatten(2)
        return torch.view_as_complex(parts.unflatten(2, (*self.pupil.shape[1:], 2)))

    def propagate(self, windows: Tensor) -> Tensor:
        """Transform (tiles, LEDs, rows, columns) from the pupil plane to the measured pixels."""
        rows, columns = (self.subpixel_count * size for size in self.frame_shape)
        if self.subpixel_count > 1:
            windows = windows * self._subpixel_ramp
        return torch.fft.ifft2(windows, s=self._field_shape, norm="forward")[..., :rows, :columns]

    def backpropagate(self, fields: Tensor) -> Tensor:
        """Return the adjoint of `propagate` applied to `fields` (tiles, LEDs, rows, columns)."""
        _, rows, columns = self.pupil.shape
        windows = torch.fft.fft2(fields, s=self._field_shape)[..., :rows, :columns]
        return windows * self._subpixel_ramp.conj() if self.subpixel_count > 1 else windows

    def integrate_pixels(self, fields: Tensor) -> Tensor:
        """Return the intensities (tiles, LEDs, *frame_shape) that the camera reads of `fields`."""
        intensities, count = compute_intensity(fields), self.subpixel_count
        return F.avg_pool2d(intensities, count, divisor_override=1) if count > 1 else intensities

    def scale_pixels(self, fields: Tensor, factors: Tensor) -> Tensor:
        """Multiply `fields` by each camera pixel's factor (tiles, LEDs, *frame_shape), in place."""
        count = self.subpixel_count
        return fields.mul_(F.interpolate(factors, scale_factor=count) if count > 1 else factors)

    def extract_windows(self, spectra: Tensor, leds: slice) -> Tensor:
        """Return the windows (tiles, LEDs, rows, columns) of real or complex `spectra`."""
        if not self._uses_views:
            indices, is_inside = self._compute_indices(leds)
            return spectra.flatten(1).gather(1, indices.flatten(1)).view_as(indices) * is_inside
        windows = spectra.new_zeros(*self.gains[:, leds].shape, *self.pupil.shape[1:])
        for source, target in self._pair_views(spectra, windows, leds):
            target.copy_(source)
        return windows

    def accumulate_windows(
        self, spectra: Tensor, windows: Tensor, leds: slice, weights: Tensor
    ) -> None:
        """Add `windows` times `weights` (tiles, all LEDs) to the contiguous `spectra`, in place."""
        if not self._uses_views:
            indices, is_inside = self._compute_indices(leds)
            windows = windows * (is_inside * weights[:, leds, None, None])
            spectra.view(len(spectra), -1).scatter_add_(1, indices.flatten(1), windows.flatten(1))
            return
        pairs, alphas = self._pair_views(spectra, windows, leds), weights.numpy()[:, leds].ravel()
        for (target, source), alpha in zip(pairs, alphas.tolist(), strict=True):
            target.add_(source, alpha=alpha)

    @property
    def _uses_views(self) -> bool:
        """A CPU copies views several times faster than it gathers and scatters elements."""
        return self.pupil.is_cpu

    @property
    def _field_shape(self) -> list[int]:
        return [self.subpixel_count * size for size in self.grid_shape]

    @cached_property
    def _subpixel_ramp(self) -> Tensor:
        count, shape = self.subpixel_count, self.pupil.shape[1:]
        return compute_subpixel_ramp(shape, self.grid_shape, count, self.pupil.device) / count

    @cached_property
    def _coefficients(self) -> Tensor:
        fractions = self.centres_px - self.centres_px.round()
        return self.gains[..., None] * F.pad(fractions, (1, 0), value=1)

    @cached_property
    def _overlaps(self) -> list[list[list[list[int]]]]:
        """By tile and LED: the overlap's shape, and its corner in the spectrum and the window."""
        sizes, limits = np.array(self.pupil.shape[1:]), np.array(self.spectrum_shape)
        corners = self.centres_px.round().long().numpy() + limits // 2 - sizes // 2
        starts, stops = corners.clip(0, limits), (corners + sizes).clip(0, limits)
        return np.stack([stops - starts, starts, (starts - corners).clip(0)], axis=2).tolist()

    def _pair_views(
        self, spectra: Tensor, windows: Tensor, leds: slice
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each overlap as a view of `spectra` and of `windows`, faster than by indexing."""

        def get_view(stack: Tensor, shape: list[int], *index: int) -> Tensor:
            offset = stack.storage_offset() + math.sumprod(index, strides := stack.stride())
            return stack.as_strided(shape, strides[2:], int(offset))

        for tile, overlaps in enumerate(self._overlaps):
            for led, (shape, outer, inner) in enumerate(overlaps[leds]):
                view = get_view(spectra, shape, tile, 0, *outer)
                yield view, get_view(windows, shape, tile, led, *inner)

    def _compute_indices(self, leds: slice) -> tuple[Tensor, Tensor]:
        """Return each window sample's flat index in its spectrum, and whether it lies inside."""
        centres = self.centres_px[:, leds].round().long().split(1, dim=2)
        (_, height, width), (rows, columns) = self.pupil.shape, self.spectrum_shape
        y = centres[0] + (torch.arange(height, device=self.pupil.device) + rows // 2 - height // 2)
        x = centres[1] + (torch.arange(width, device=self.pupil.device) + columns // 2 - width // 2)
        inside_y, inside_x = y % rows, x % columns
        is_inside = (y == inside_y)[..., None] & (x == inside_x)[..., None, :]
        return (inside_y * columns)[..., None] + inside_x[..., None, :], is_inside
