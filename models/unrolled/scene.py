"""One frame and its bench, in the form that the cells take.

The cells know positive lenses only. Under a negative one, the conjugate object gives the same
frame rotated by pi, so the frame is rotated and the result conjugated.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import to_phasor
from models.defocus.frames import DefocusedFrames
from models.measurement import Array
from models.optics.conditions import ImagingConditions
from models.optics.objects import create_kernel_phase
from models.unrolled import grid

FREE_SPREAD_CYCLES, WINDOW_STEP = 10, 32
"""A lens that spreads the light further than this from the axis needs a larger window."""
BLURRED_SIZE, MIN_MODULUS = 24, 0.8


class GridBench:
    """What the cells need of `ImagingConditions`, computed once."""

    def __init__(self, conditions: ImagingConditions, device: torch.device) -> None:
        geometry, self.object_px = conditions.geometry, conditions.object_px
        self.is_conjugate = geometry.curvature_rad_px2 < 0
        self._defocus_rad = max(abs(geometry.normalised_defocus_rad) / 4, 1e-3)
        pupil = conditions.create_model(1).pupil
        correction = to_phasor(conditions.create_carrier_phase() - create_kernel_phase(geometry))
        self._pupil = self._conjugate(pupil).to(device)
        aberration = self._conjugate(to_phasor(pupil.angle()) * correction)
        self._aberration = grid.to_pair(aberration[None, None]).to(device)
        self.get_optics = lru_cache(None)(self._create_optics)

    def get_window(self, size: int) -> int:
        """Return the side of the window of samples that the grid of `size` predicts."""
        excess_cycles = max(2 * self._defocus_rad / math.pi - FREE_SPREAD_CYCLES, 0)
        return 2 * size + WINDOW_STEP * math.ceil(4 * excess_cycles / WINDOW_STEP)

    def create_field(self, size: int, phase: Array | None = None) -> Tensor:
        """Return the cells' field for an (object_px, object_px) `phase`, by default a flat one."""
        field = self._aberration  # what the patterns do not correct
        if phase is not None:
            phasor = self._conjugate(to_phasor(field.new_tensor(phase)))
            field = grid.multiply_pairs(field, grid.to_pair(phasor[None, None]))
        return grid.resize_images(field, size)

    def extract_phase(self, field: Tensor) -> Tensor:
        """Return the object's phase, (1, 1, object_px, object_px), for a cell's output."""
        # Where the field is nearly zero, such as behind an unknown stop, its surroundings decide.
        size, modulus = field.shape[-1], field.square().sum(1, keepdim=True).sqrt()
        blurred = grid.resize_images(grid.resize_images(field, BLURRED_SIZE), size)
        field = field.addcmul(blurred, (1 - modulus / MIN_MODULUS).clamp(min=0))
        if size > self.object_px:
            matrix = _invert_resizing(self.object_px, size, field.device)
            field = matrix @ field @ matrix.T
        field = grid.resize_images(field, self.object_px)
        real, imaginary = grid.multiply_pairs(field, self._aberration, conjugate=True).chunk(2, 1)
        return torch.atan2(-imaginary if self.is_conjugate else imaginary, real)

    def _conjugate(self, field: Tensor) -> Tensor:
        return field.conj_physical() if self.is_conjugate else field

    def _create_optics(self, size: int) -> grid.GridOptics:
        pupil = self._pupil
        if size > self.object_px:  # The cells never saw a grid finer than the SLM's pixels.
            pupil = grid.to_complex(F.interpolate(grid.to_pair(pupil[None, None]), size))[0, 0]
        return grid.create_optics(pupil, self._defocus_rad, size, self.get_window(size))


class GridScene:
    """The frame of one object, on each grid."""

    get_bench = staticmethod(lru_cache(4)(GridBench))

    def __init__(self, frames: DefocusedFrames, device: torch.device) -> None:
        self.frames, self.bench = frames, self.get_bench(frames.conditions, device)
        self._data: dict[int, grid.GridData] = {}

    def get_data(self, size: int) -> grid.GridData:
        """Return the samples that the grid of `size` predicts."""
        if size not in self._data:
            samples = self.frames.get_samples(self.bench.get_window(size))
            if self.bench.is_conjugate:
                intensity, bounds = (x.flip(2, 3).roll((1, 1), (2, 3)) for x in samples[:2])
                samples = samples._replace(intensity=intensity, is_lower_bound=bounds)
            self._data[size] = grid.create_data(samples)
        return self._data[size]


@lru_cache(8)
def _invert_resizing(source: int, target: int, device: torch.device) -> Tensor:
    """Unlike a low-pass filter, the inverse of the training's upsampling keeps all detail."""
    return grid.get_resizing(source, target, device).pinverse()
