"""The fit of all the forward model's parameters at once, to patterns and their frames.

Lengths on the camera are in resolution elements, and on the SLM in cells of a fixed grid, so the
cost depends on neither the optics nor `object_px`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from calibration.estimate import BenchEstimate
from calibration.record import Calibration, Pixel
from drivers.camera import Roi
from models.common.tensors import to_phasor
from models.operators.decimated import PEDESTAL_COUNTS
from models.optics.camera_map import CameraMap, create_pixel_grid, sample_images
from models.optics.forward_model import BenchModel
from models.optics.legendre import create_coordinates
from models.optics.parameters import BenchParameters
from models.optics.sensor import get_noise_floor_counts

GRID_SIZE, BATCH_SIZE, LEARNING_RATE = 64, 8, 0.07
MAX_WINDOW_ELEMENTS, MAX_WINDOW_PERIODS, SAMPLES_PER_ELEMENT = 32, 0.36, 1.7
MAX_LINEAR_FRACTION = 0.9
"""Pixels above this fraction of full scale are invalid: interpolation spreads saturation."""
INDEPENDENT_SAMPLE_COUNT = 200
"""In one frame, whose model errors are correlated. It weighs the frames against the prior."""
MAX_AXIS_SHIFT_ELEMENTS, MAX_JITTER_ELEMENTS, REGISTRATION_DAMPING = 3, 0.5, 0.6
BINNING_INTERVAL = 100
"""Iterations between two reductions of the patterns to the grid."""


@dataclass(frozen=True)
class PatternFrames:
    """(N, object_px, object_px) grey levels, and (N, rows, columns) counts from `origin_px`."""

    patterns: Tensor
    frames: Tensor
    origin_px: Pixel

    def select(self, indices: Tensor) -> Self:
        """Return the pairs at `indices`."""
        return replace(self, patterns=self.patterns[indices], frames=self.frames[indices])


class Comparison(NamedTuple):
    """The relative amplitude residual of N frames, and their (N, size, size) amplitudes."""

    misfit: Tensor
    predicted: Tensor
    measured: Tensor


def get_window_elements(object_px: int) -> float:
    """Return the side of the fitted window in resolution elements, if the frames hold it."""
    return min(MAX_WINDOW_ELEMENTS, MAX_WINDOW_PERIODS * object_px)


class JointFit:
    """The maximum a posteriori bench near a calibration's, and each frame's pointing error."""

    def __init__(
        self,
        data: PatternFrames,
        calibration: Calibration,
        device: torch.device,
        grid_size: int = GRID_SIZE,
    ) -> None:
        conditions, bench = calibration.conditions, calibration.bench
        self._grid_size = size = min(grid_size, conditions.object_px)
        self._element_px = calibration.element_px
        self._noise_floor = get_noise_floor_counts(calibration.full_scale)
        self._dark_counts = calibration.dark_counts
        limit_counts = MAX_LINEAR_FRACTION * calibration.full_scale
        self._limit = (limit_counts - self._dark_counts) / self._noise_floor
        self.estimate = BenchEstimate(bench, conditions.object_px, size).to(device)
        self.shifts = torch.zeros(len(data.frames), 2, device=device)
        """Of each frame from the initial axis, in resolution elements."""

        extent_px = max(data.frames.shape[1:]) / self._element_px
        window_elements = min(get_window_elements(conditions.object_px), extent_px)
        self._window = int(SAMPLES_PER_ELEMENT * window_elements)
        frames, self._origin_px = crop_frames(
            data, calibration.axis_px, round(1.2 * window_elements * self._element_px) + 6
        )
        self._signals = (frames.to(device) - self._dark_counts) / self._noise_floor
        self._axis_px = CameraMap.from_parameters(bench, self._origin_px, device).axis_px
        offsets = create_pixel_grid(self._window, self._window, device) - self._window // 2
        self._squared_radii = (2 * offsets / self._window).square().sum(2)
        coordinates = self._get_coordinates().detach()
        is_inside = [
            (coordinates[..., i] >= 0) & (coordinates[..., i] <= frames.shape[i + 1] - 1)
            for i in (0, 1)
        ]
        self._is_inside = is_inside[0] & is_inside[1]

        self._patterns = data.patterns.to(device)
        self._binning = _create_binning(conditions.object_px, size).to(device)
        centres = ((torch.arange(size, device=device) + 0.5) * conditions.object_px / size).long()
        self._levels = self._patterns[:, centres[:, None], centres].int()
        self._tilt_rad = (math.pi * create_coordinates(size)).to(device)
        self._bin_patterns()

    @torch.enable_grad()
    def minimise_misfit(
        self,
        indices: Tensor,
        iteration_count: int,
        check_cancelled: Callable[[], None],
        blur_elements: float = 0,
        fits_residual: bool = False,
        rate_factor: float = 1,
    ) -> None:
        """Run Adam on batches of the frames at `indices`. No iteration synchronises with the host.

        Frames and predictions start blurred by `blur_elements`, which widens the basin of
        convergence; the blur ends halfway.
        """
        offsets = self.estimate.offsets
        offsets["residual"].requires_grad_(fits_residual)
        optimiser = torch.optim.Adam(offsets.values(), betas=(0.8, 0.95), foreach=True)
        batch_size, rng = min(BATCH_SIZE, len(indices)), torch.Generator().manual_seed(0)
        epoch_count = -(-iteration_count * batch_size // len(indices))
        order = torch.cat([torch.randperm(len(indices), generator=rng) for _ in range(epoch_count)])
        batches = indices[order].to(self.shifts.device).split(batch_size)[:iteration_count]
        for iteration, batch in enumerate(batches):
            check_cancelled()
            progress = iteration / iteration_count
            decay = min(1, 1.4 * (1 - progress)) ** 2
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * rate_factor * decay
            optimiser.zero_grad()
            comparison = self.compare_frames(batch, blur_elements * max(1 - 2 * progress, 0))
            penalty = self.estimate.compute_penalty() / (INDEPENDENT_SAMPLE_COUNT * len(indices))
            (2 * comparison.misfit.log() + penalty).backward()
            optimiser.step()
            self._update_shifts(batch, comparison)
            if (iteration_count - 1 - iteration) % BINNING_INTERVAL == 0:
                self._bin_patterns()

    @torch.no_grad()
    def register_frames(self, indices: Tensor, iteration_count: int = 10) -> Comparison:
        """Fit only the shifts of the frames at `indices`, and return their comparison."""
        indices = indices.to(self.shifts.device)
        for iteration in range(iteration_count):
            blur_elements = 0.5 * (iteration < iteration_count // 3)
            self._update_shifts(indices, self.compare_frames(indices, blur_elements))
        return self.compare_frames(indices)

    def compare_frames(self, indices: Tensor, blur_elements: float = 0) -> Comparison:
        """Return the frames at `indices` beside their prediction."""
        signal = sample_images(self._signals[indices], self._get_coordinates())
        is_valid = self._is_inside & (signal < self._limit)
        background = self.estimate.get_value("background").expand_as(signal)
        images = torch.stack([self._predict_intensity(indices), background, signal]) * is_valid
        if blur_elements:
            samples = torch.arange(self._window, device=images.device) / SAMPLES_PER_ELEMENT
            blur = (-(((samples[:, None] - samples) / blur_elements) ** 2) / 2).softmax(1)
            images = blur @ images @ blur.T
        intensity, background, signal = images
        # Each frame has its own gain, since the laser's power drifts.
        gain = _fit_gain((signal - background).detach(), intensity.detach())
        predicted = (gain * intensity + background + PEDESTAL_COUNTS).clamp_min(1).sqrt()
        measured = (signal + PEDESTAL_COUNTS).clamp_min(1).sqrt()
        misfit = ((measured - predicted).square().sum() / signal.detach().sum()).sqrt()
        return Comparison(misfit, predicted, measured)

    @torch.no_grad()
    def get_parameters(self, indices: Tensor) -> BenchParameters:
        """Return the current estimate, whose axis is the mean of the frames at `indices`."""
        shift_px = self.estimate.get_value("camera_matrix") @ self.shifts[indices].mean(0)
        axis_px = (self._axis_px + self._element_px * shift_px).cpu()
        return self.estimate.get_parameters((axis_px + torch.tensor(self._origin_px)).tolist())

    def get_dark_counts(self) -> float:
        """Return the dark level including the fitted background."""
        background = float(self.estimate.get_value("background").detach())
        return self._dark_counts + self._noise_floor * background

    def _get_coordinates(self) -> Tensor:
        camera = CameraMap(self._axis_px, self.estimate.get_value("camera_matrix"))
        return camera.get_sample_coordinates(self._window, self._element_px / SAMPLES_PER_ELEMENT)

    def _predict_intensity(self, indices: Tensor) -> Tensor:
        """Each cell's mean reflectance follows the phase table at the cell's central pixel."""
        estimate, levels = self.estimate, self._levels[indices]
        change = to_phasor(estimate.get_value("table") - self._binned_table)
        window, zoom = (self._window,) * 2, (SAMPLES_PER_ELEMENT,) * 2
        model = BenchModel(self._grid_size, window, estimate.create_pupil(), change, zoom=zoom)
        reflectance = model.get_reflectance(levels) * self._binned[indices]
        reflectance = reflectance + torch.view_as_complex(estimate.get_value("zero_order"))
        rows, columns = to_phasor(self.shifts[indices, :, None] * self._tilt_rad).unbind(1)
        intensity = model.compute_intensity(reflectance * (rows[:, :, None] * columns[:, None]))
        # The pixels' width and crosstalk attenuate high frequencies.
        return intensity * (estimate.get_value("envelope") * self._squared_radii).exp()

    @torch.no_grad()
    def _bin_patterns(self) -> None:
        """Average the reflectance over each cell, with the current phase table."""
        self._binned_table = table = self.estimate.get_value("table")
        parts, binned = torch.stack([table.cos(), table.sin()]), []
        for pattern in self._patterns:
            pixels = parts.index_select(1, pattern.flatten().int()).view(2, *pattern.shape)
            binned.append(torch.complex(*self._binning @ pixels @ self._binning.T))
        self._binned = torch.stack(binned)

    @torch.no_grad()
    def _update_shifts(self, indices: Tensor, comparison: Comparison) -> None:
        """Take one Gauss-Newton step; the damping offsets the finite differences' low gain."""
        _, predicted, measured = comparison
        slopes = torch.stack(torch.gradient(predicted, spacing=1 / SAMPLES_PER_ELEMENT, dim=(1, 2)))
        steps = (slopes * (predicted - measured)).sum((2, 3)) / slopes.square().sum((2, 3))
        shifts = self.shifts[indices] + REGISTRATION_DAMPING * steps.nan_to_num(0, 0, 0).T
        centre = shifts.mean(0).clamp(-MAX_AXIS_SHIFT_ELEMENTS, MAX_AXIS_SHIFT_ELEMENTS)
        self.shifts[indices] = shifts.clamp(
            centre - MAX_JITTER_ELEMENTS, centre + MAX_JITTER_ELEMENTS
        )


def crop_frames(data: PatternFrames, centre_px: Pixel, side_px: int) -> tuple[Tensor, Pixel]:
    """Return the frames' part inside a square on the sensor, and that part's first pixel."""
    top, left, _, _ = Roi.around(centre_px, side_px)
    row, column = top - data.origin_px[0], left - data.origin_px[1]
    frames = data.frames[:, max(row, 0) : row + side_px, max(column, 0) : column + side_px]
    return frames, (max(top, data.origin_px[0]), max(left, data.origin_px[1]))


def _create_binning(source_px: int, cell_count: int) -> Tensor:
    """Return the (cell_count, source_px) matrix that averages pixels by their overlap."""
    borders = torch.linspace(0, source_px, cell_count + 1)[:, None]
    return (borders - torch.arange(source_px)).clamp(0, 1).diff(dim=0) * cell_count / source_px


def _fit_gain(signal: Tensor, intensity: Tensor) -> Tensor:
    """Return the (N, 1, 1) least-squares gain of amplitudes from `intensity` to `signal`."""
    total = intensity.sum((1, 2), keepdim=True) + 1e-9
    gain = signal.sum((1, 2), keepdim=True).clamp_min(1) / total
    for _ in range(2):
        ratios = (signal + PEDESTAL_COUNTS).clamp_min(1) / (gain * intensity + PEDESTAL_COUNTS)
        gain = gain * ((ratios.sqrt() * intensity).sum((1, 2), keepdim=True) / total) ** 2
    return gain
