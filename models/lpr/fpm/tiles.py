"""Overlapping tiles of the field of view: their layout, their data, and their stitching."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from models.common.memory import split_batch
from models.common.tensors import to_phasor, to_tensor
from models.lpr.fpm.frames import FpmMeasurement, Region, compute_intensities, get_valid_mask
from models.lpr.fpm.pupil import ZernikePupil
from models.optics.fidelity import DataFidelity
from models.optics.fpm import compute_led_wavefront, resample_field
from models.optics.microscope import FloatArray, FpmGeometry, Shape2D

_MARGIN_PX = 12


@dataclass(frozen=True, eq=False)
class TileBatch:
    """Tiles of one shape. Each has its own illumination angles, and its LEDs sorted by them."""

    geometry: FpmGeometry
    amplitudes: Tensor
    """(tiles, LEDs, rows, columns), about 1 in bright field, with invalid pixels filled in."""
    fidelity: DataFidelity
    valid_counts: Tensor
    """(tiles, LEDs): the number of valid pixels."""
    led_indices: Tensor
    """(tiles, LEDs): each frame's index in the measurement."""
    led_na: Tensor
    """(tiles, LEDs, 2), at each tile's centre."""
    grid_shape: Shape2D
    """A tile and an unmeasured margin, in camera pixels; objects are periodic on it."""
    upsampling: int
    pupil: ZernikePupil
    na_steps: Tensor
    """(2,): the NA between the samples of a spectrum."""

    @classmethod
    def from_regions(
        cls,
        measurement: FpmMeasurement,
        regions: list[Region],
        unit: float,
        blur_px: float,
        device: torch.device,
        tables: list[FloatArray] | None = None,
    ) -> Self:
        """Load `regions` as amplitudes over `unit`, with a margin for the radius `blur_px`.

        `tables` holds each region's `led_na`, in place of what the geometry gives there.
        """
        geometry = measurement.geometry
        offsets_px = [compute_offset_px(r, measurement.frames.shape[2:]) for r in regions]
        tables = tables or [*map(geometry.compute_local_led_na, offsets_px)]
        led_na = torch.tensor(np.array(tables)).float()
        led_indices = led_na.norm(dim=2).argsort()
        shape = len(regions), *measurement.frames[0, :, *regions[0]].shape
        intensities, (valid, bounds) = np.empty(shape, np.float32), np.empty((2, *shape), bool)
        for tile, (region, leds) in enumerate(zip(regions, led_indices.numpy(), strict=True)):
            intensities[tile] = compute_intensities(measurement, region)[leds]
            valid[tile] = get_valid_mask(measurement, region)[leds]
            bounds[tile] = (measurement.frames[0, :, *region] >= measurement.saturation_counts)[
                leds
            ]
        bounds |= ~valid
        amplitudes = to_tensor(intensities, np.float32, device).sqrt_().div_(unit)
        masked = amplitudes if valid.all() else amplitudes * to_tensor(valid, bool, device)
        lower_bounds = to_tensor(bounds, bool, device) if bounds.any() else None
        margin_px = _MARGIN_PX + math.ceil(2 * blur_px)
        rows, columns = (2 * next_fast_len(-(-(n + margin_px) // 2), real=True) for n in shape[2:])
        pupil = ZernikePupil(geometry, (rows, columns), device)
        return cls(
            geometry,
            amplitudes,
            DataFidelity.from_amplitudes(masked, lower_bounds),
            to_tensor(np.array([[*map(np.count_nonzero, v)] for v in valid]), np.float32, device),
            led_indices.to(device),
            led_na.take_along_dim(led_indices[..., None], 1).to(device),
            (rows, columns),
            geometry.upsampling,
            pupil,
            to_tensor(pupil.na_steps, np.float32, device),
        )

    def select_inner_leds(self, count: int, upsampling: int) -> Self:
        """Return the batch of each tile's `count` most axial LEDs, on a grid of `upsampling`."""
        names = "amplitudes", "valid_counts", "led_indices", "led_na"
        inner = {name: getattr(self, name)[:, :count] for name in names}
        fidelity = self.fidelity.select(lambda stack: stack[:, :count])
        return replace(self, fidelity=fidelity, upsampling=upsampling, **inner)

    @property
    def frame_shape(self) -> Shape2D:
        return self.amplitudes.shape[2], self.amplitudes.shape[3]

    @property
    def object_shape(self) -> Shape2D:
        return self.grid_shape[0] * self.upsampling, self.grid_shape[1] * self.upsampling

    @cached_property
    def led_chunks(self) -> list[slice]:
        """Chunks of the LEDs whose fields fit the device's memory or cache."""
        tile_count, led_count, _ = self.led_na.shape
        return split_batch(led_count, tile_count * math.prod(self.grid_shape), self.led_na.device)

    @cached_property
    def is_bright(self) -> Tensor:
        """(tiles, LEDs): true in bright field, and always for the most axial LED."""
        sines = self.led_na.norm(dim=2)
        return sines <= sines[:, :1].clamp(min=self.geometry.na)

    @cached_property
    def wavefront(self) -> Tensor | float:
        """The curvature of a near LED's complex field across a tile, `object_shape`."""
        geometry, axes_m = self.geometry, []
        if geometry.led_distance_m is None:
            return 1.0
        for period, size in zip(self.grid_shape, self.frame_shape, strict=True):
            px = torch.arange(period * self.upsampling, device=self.led_na.device) / self.upsampling
            axes_m.append(((px + (period - size) / 2) % period - period / 2) * geometry.pixel_m)
        optics = geometry.wavelength_m, geometry.led_distance_m
        return compute_led_wavefront(axes_m[0], axes_m[1], *optics)

    def compute_bright_median(self, values: Tensor) -> Tensor:
        """Return the lower median (tiles, 1) of `values` (tiles, LEDs) over the bright field."""
        return values.where(self.is_bright, torch.nan).nanmedian(1, keepdim=True).values

    def create_initial_objects(self) -> Tensor:
        """Return each tile's mean bright-field amplitude, (tiles, 1, *object_shape)."""
        weights = F.normalize(self.is_bright * self.valid_counts, p=1)
        mean = (weights[:, None] @ self.amplitudes.flatten(2)).unflatten(2, self.frame_shape)
        rows, columns = (a - b for a, b in zip(self.grid_shape, self.frame_shape, strict=True))
        top, left = rows // 2, columns // 2
        padded = F.pad(mean, (left, columns - left, top, rows - top), "replicate")
        return resample_field(padded.roll((-top, -left), (2, 3)), self.object_shape)

    def crop_margin(self, objects: Tensor) -> Tensor:
        """Return the measured part of `objects` (..., *object_shape)."""
        rows, columns = self.frame_shape
        return objects[..., : rows * self.upsampling, : columns * self.upsampling]


def compute_offset_px(region: Region, shape: Shape2D) -> FloatArray:
    """Return the offset (2,) of the centre of `region` from that of a frame of `shape`."""
    return (np.array([span.start + span.stop for span in region]) - shape) / 2


def split_into_tiles(shape: Shape2D, max_size_px: int, overlap_px: int) -> list[Region]:
    """Return equal tiles of `shape`, from the centre outwards: each overlaps an earlier one."""

    def list_spans(length: int) -> list[slice]:
        count = max(1, math.ceil((length - overlap_px) / (max_size_px - overlap_px)))
        size = math.ceil((length + (count - 1) * overlap_px) / count)
        return [slice(round(at), round(at) + size) for at in np.linspace(0, length - size, count)]

    regions = product(list_spans(shape[0]), list_spans(shape[1]))
    return sorted(regions, key=lambda region: math.hypot(*compute_offset_px(region, shape)))


class Mosaic:
    """Blends tiles in host memory, matching each tile's global phase to its neighbours'."""

    def __init__(self, shape: Shape2D, upsampling: int, overlap_px: int) -> None:
        self._upsampling, self._taper_px = upsampling, overlap_px * upsampling
        self._weights = torch.zeros(shape[0] * upsampling, shape[1] * upsampling)
        self._sum = torch.zeros_like(self._weights, dtype=torch.complex64)

    def add_tile(self, region: Region, field: Tensor) -> None:
        """Add the upsampled `field` (rows, columns) of `region`, which is in camera pixels."""
        index = tuple(slice(s.start * self._upsampling, s.stop * self._upsampling) for s in region)
        weights = torch.outer(*map(self._compute_taper, field.shape))
        weighted = field.cpu() * weights
        neighbours = self._sum[index] if self._weights[index].any() else weights
        self._sum[index] += weighted * to_phasor((neighbours * weighted.conj()).sum().angle())
        self._weights[index] += weights

    def compute_field(self) -> Tensor:
        """Return the complex field of all tiles, (rows, columns) times the upsampling."""
        return self._sum / self._weights

    def _compute_taper(self, length: int) -> Tensor:
        edge_distance_px = torch.arange(length).minimum(torch.arange(length).flip(0)) + 0.5
        return torch.sin(math.pi / 2 * (edge_distance_px / self._taper_px).clamp(max=1)) ** 4
