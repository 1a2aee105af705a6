"""The data step of CDP, CDI and the SLM bench: projection onto the measured amplitudes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from models.common.errors import InputError
from models.common.memory import split_batch
from models.common.tensors import OBJECT_AXES, to_tensor
from models.lpr.solver import Iterate, Schedule, StagedSolver
from models.measurement import Measurement
from models.operators.base import Operator
from models.optics.fidelity import DataFidelity

BASELINE_SCHEDULES = Schedule(160, relative_tolerance=1e-4), Schedule(40, relative_tolerance=1e-4)


@dataclass(eq=False)
class AmplitudeProjection[Map: Operator]:
    """A `Projection` for frames that are the intensities of `operator`'s fields."""

    operator: Map
    fidelity: DataFidelity
    step_size: Tensor | None = None
    """Multiplies the back-projected correction of each object pixel."""
    relaxation: float = 0.0
    """0 is alternating projection; 1 is hybrid input-output, which escapes local minima."""
    _targets: dict[int, Tensor] = field(default_factory=dict, init=False)

    def with_relaxation(self, relaxation: float) -> Self:
        """Return a relaxed Douglas-Rachford projection with no history."""
        return replace(self, relaxation=relaxation)

    def project(self, objects: Tensor) -> Iterate:
        step, squared_error = torch.zeros_like(objects), torch.zeros_like(self.fidelity.energy)
        for frames in self._split_frames(objects):
            correction, error = self._compute_correction(objects, frames)
            correction = self.operator.adjoint(correction, frames)
            step += correction if objects.is_complex() else correction.real
            squared_error = squared_error + error
        if self.step_size is not None:
            step *= self.step_size
        noise = (squared_error / self.fidelity.amplitudes[0].numel()).sqrt()
        return Iterate(step.add_(objects), self.fidelity.compute_misfit(squared_error), noise)

    def constrain(self, objects: Tensor) -> Tensor:
        return objects if objects.is_complex() else objects.clamp(min=0)

    def compute_misfit(self, objects: Tensor) -> Tensor:
        """Return the misfit of `objects`, (batch, 1, 1, 1)."""
        errors = [
            self.fidelity.compute_squared_error(self.operator.forward(objects, frames), frames)
            for frames in self._split_frames(objects)
        ]
        return self.fidelity.compute_misfit(torch.stack(errors).sum(0))

    def _split_frames(self, objects: Tensor) -> list[slice]:
        _, count, rows, columns = self.fidelity.amplitudes.shape
        return split_batch(count, len(objects) * rows * columns, objects.device)

    def _compute_correction(self, objects: Tensor, frames: slice) -> tuple[Tensor, Tensor]:
        fields = self.operator.forward(objects, frames)
        if not self.relaxation:
            return self.fidelity.compute_correction(fields, frames)
        reflected = torch.lerp(fields, self._targets.get(frames.start, fields), -self.relaxation)
        correction, _ = self.fidelity.compute_correction(reflected, frames)
        self._targets[frames.start] = fields + correction
        return correction, self.fidelity.compute_squared_error(fields, frames)


def run_baseline(
    solver: StagedSolver, projection: AmplitudeProjection[Any], objects: Tensor
) -> Tensor:
    """Run AP, or HIO followed by AP, since HIO does not converge in noise."""
    search, finish = BASELINE_SCHEDULES
    solver.expect_iterations(search.iteration_count + finish.iteration_count)
    relaxed = projection.with_relaxation(float(solver.options.method == "hio"))
    objects = solver.run_stage(relaxed, objects, search).objects
    return solver.run_stage(projection, objects, finish).objects


def invert_illumination(intensity: Tensor) -> Tensor:
    """Return `1 / intensity` for (1, 1, rows, columns), bounded where it is nearly zero."""
    return intensity.maximum(1e-3 * intensity.mean(OBJECT_AXES, keepdim=True)).reciprocal_()


def compute_iteration_budget(
    budget_pixels: float, like: Tensor, min_count: int, max_count: int
) -> int:
    """Return `budget_pixels` / real elements of `like[0]`, clamped to [min_count, max_count]."""
    element_count = like[0].numel() * (2 if like.is_complex() else 1)
    return max(min_count, min(max_count, round(budget_pixels / element_count)))


def load_spectra(measurement: Measurement[Any], device: torch.device) -> tuple[DataFidelity, float]:
    """Return one object's data term with the zero frequency first, and its amplitude unit.

    The unit keeps any scale within float32. Frames are converted one at a time, to save memory.
    """
    [frames] = measurement.frames
    dark_counts = np.broadcast_to(measurement.dark_counts, frames.shape)
    valid = np.broadcast_to(measurement.valid is None or measurement.valid != 0, frames.shape)
    peak = float(frames.max(where=valid, initial=0)) - float(np.min(measurement.dark_counts))
    if peak <= 0:
        raise InputError("The frames hold no light: no valid pixel is above the dark level.")
    exposure = np.ones(len(frames)) if measurement.exposure is None else measurement.exposure
    amplitudes, bounds = np.empty(frames.shape, np.float32), np.empty(frames.shape, bool)
    for index, frame in enumerate(frames):
        intensity = np.subtract(frame, dark_counts[index], dtype=float)
        intensity *= valid[index] * (exposure.min() / exposure[index] / peak)
        amplitudes[index] = np.fft.ifftshift(np.sqrt(intensity.clip(0), dtype=np.float32))
        bounds[index] = np.fft.ifftshift((frame >= measurement.saturation_counts) | ~valid[index])
    lower_bounds = to_tensor(bounds[None], bool, device) if bounds.any() else None
    stack = to_tensor(amplitudes[None], np.float32, device)
    return DataFidelity.from_amplitudes(stack, lower_bounds), peak**0.5
