"""All that is known of how an object on the SLM became a frame."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.device import CPU
from models.common.errors import InputError
from models.common.tensors import to_phasor, to_tensor
from models.common.validation import require_numbers, require_shape
from models.optics.camera_map import CameraMap, sample_images
from models.optics.forward_model import BenchModel
from models.optics.geometry import PAPER_GEOMETRY, FourierGeometry, PhaseRange
from models.optics.legendre import evaluate_surface
from models.optics.objects import create_kernel_phase
from models.optics.parameters import BenchParameters
from models.optics.pupil import create_bench_pupil, create_transmission
from models.optics.sensor import replace_hot_pixels

IDEAL_BENCH = BenchParameters()
MIN_TRANSMISSION, MIN_RELATIVE_AMPLITUDE = 0.5, 0.1
"""The limits of `aperture_mask`: the aperture's amplitude, and the pupil's over its RMS."""


@dataclass(frozen=True, eq=False)
class ImagingConditions:
    """The geometry of a `Measurement` of the SLM bench. The defaults are the paper's, ideal."""

    geometry: FourierGeometry = PAPER_GEOMETRY
    phase_range: PhaseRange | None = None
    bench: BenchParameters = IDEAL_BENCH
    """The best estimate of the bench. Its axis is relative to the centre of a frame."""
    pattern_bench: BenchParameters = IDEAL_BENCH
    """The estimate that the patterns were corrected for."""
    hot_pixels: tuple[tuple[int, int], ...] = field(default=(), repr=False)
    """Relative to the centre of a frame."""
    masks: NDArray[np.complex64] | None = field(default=None, repr=False)
    """(frames, object_px, object_px) in CDP, where they replace the defocus kernel."""
    unexplained_misfit: float | None = None
    """The misfit beyond noise that calibration left on held-out frames; None if uncalibrated."""
    images: str | None = None
    """The source of the objects, as in a plan, if it is known."""

    @property
    def object_px(self) -> int:
        """The side of the aperture, in SLM pixels."""
        return self.geometry.object_px

    @property
    def frame_count(self) -> int:
        """The number of frames of one object."""
        return 1 if self.masks is None else len(self.masks)

    @cached_property
    def aperture_mask(self) -> NDArray[np.bool_]:
        """(object_px, object_px): true where the object is illuminated enough to be scored."""
        amplitude = create_bench_pupil(self.bench, self.object_px).abs()
        is_open = create_transmission(self.bench.aperture, self.object_px) >= MIN_TRANSMISSION
        threshold = MIN_RELATIVE_AMPLITUDE * amplitude.square().mean().sqrt()
        return (is_open & (amplitude >= threshold)).numpy()

    @property
    def result_mask(self) -> NDArray[np.bool_]:
        """Where a result has values. A square aperture's dim border is extrapolated."""
        return self.aperture_mask | (self.bench.aperture.shape == "square")

    def require_compatible(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless these conditions suit one object's frames of `shape`."""
        if self.masks is not None:
            require_shape("masks", self.masks, (shape[0], self.object_px, self.object_px))
            require_numbers("masks", self.masks, "c")
        elif shape[0] != 1:
            raise InputError(f"A defocused object has one frame, got {shape[0]}.")

    def create_model(self, size_px: int) -> BenchModel:
        """Return the model of rectified frames, for grey levels before the phase LUT."""
        sizes = self.geometry.order_px, self.object_px, (size_px, size_px)
        model = BenchModel.from_parameters(self.bench, *sizes)
        return replace(model, response=model.response[self.pattern_bench.create_lut().tolist()])

    def create_carrier_phase(self) -> Tensor:
        """Return what a defocus pattern adds to its object, (object_px, object_px) radians."""
        return create_kernel_phase(self.geometry) - self._evaluate_wavefront()

    def create_masks(self, device: torch.device) -> Tensor:
        """Return all that multiplies the object in each frame, (frames, object_px, object_px)."""
        if self.masks is None:
            return to_phasor(self.create_carrier_phase())[None].to(device)
        masks = to_tensor(self.masks, np.complex64, CPU)
        return (masks * to_phasor(-self._evaluate_wavefront())).to(device)

    def rectify_frames(
        self, frames: NDArray[Any], size_px: int, full_scale: float | None, device: torch.device
    ) -> Tensor:
        """Resample (..., rows, columns) `frames` about the axis, undoing the camera map.

        Returns float32 counts of shape (..., size_px, size_px), with hot pixels replaced.
        """
        counts, origin_px = self.crop_frames(frames, size_px, device)
        if self._is_rectified:
            return counts
        camera = CameraMap.from_parameters(self.bench, origin_px, device)
        return sample_images(counts, camera.get_sample_coordinates(size_px)).clamp_(0, full_scale)

    def crop_frames(
        self, frames: NDArray[Any], size_px: int, device: torch.device
    ) -> tuple[Tensor, list[int]]:
        """Return the counts that cover an ideal window, and their origin relative to the centre."""
        if not self._is_rectified:
            size_px = int(size_px * np.abs(self.bench.camera_matrix).sum(1).max()) + 6
        centre = [size // 2 for size in frames.shape[-2:]]
        axes = zip(centre, self.bench.axis_px, strict=True)
        top, left = (max(middle + round(axis) - size_px // 2, 0) for middle, axis in axes)
        counts = frames[..., top : top + size_px, left : left + size_px].astype(np.float32)
        origin_px = [top - centre[0], left - centre[1]]
        if self.hot_pixels:
            replace_hot_pixels(counts, self._hot_pixel_array, origin_px)
        return torch.from_numpy(counts).to(device), origin_px

    def _evaluate_wavefront(self) -> Tensor:
        return evaluate_surface(self.pattern_bench.wavefront_rad, self.object_px)

    @cached_property
    def _is_rectified(self) -> bool:
        bench, ideal = self.bench, IDEAL_BENCH
        return (bench.axis_px, bench.camera_matrix) == (ideal.axis_px, ideal.camera_matrix)

    @cached_property
    def _hot_pixel_array(self) -> NDArray[np.int64]:
        return np.array(self.hot_pixels, np.int64)
