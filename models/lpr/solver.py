"""The iteration of every modality: plug-and-play generalised alternating projection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from models.common.device import Convergence, get_device_name, resolve_device
from models.common.progress import Progress, ProgressCallback
from models.common.tensors import compute_energy
from models.denoisers.inference import Denoiser, denoise_objects, load_denoiser
from models.options import SolverOptions
from models.result import FitQuality, ReconstructionResult


class Iterate(NamedTuple):
    """The state after an iteration. Per-object values are (batch, 1, 1, 1)."""

    objects: Tensor
    """(batch, 1, rows, columns): float32 if they are real, else complex64."""
    misfit: Tensor
    """Of the objects before the iteration."""
    noise: Tensor
    """The standard deviation of the error in `objects`, per real or imaginary part."""


class Projection(Protocol):
    """The data step of one modality. It may keep state, such as a pupil."""

    def project(self, objects: Tensor) -> Iterate:
        """Move `objects` towards the frames, without modifying the argument."""

    def constrain(self, objects: Tensor) -> Tensor:
        """Return the nearest admissible objects."""


@dataclass(frozen=True)
class Schedule:
    """The denoiser's sigma falls geometrically from `first` to `last` times the noise."""

    iteration_count: int
    first: float = 1.0
    last: float = 1.0
    relative_tolerance: float = 0.0
    """An object has converged once an iteration changes it by less than this fraction."""
    noise_tolerance: float = 0.0
    """Likewise, as a fraction of the noise."""
    noise: Tensor | None = None
    """Overrides the projection's estimate."""

    def get_strength(self, iteration: int) -> float:
        """Return the multiple of the noise at the zero-based `iteration`."""
        fraction = iteration / max(self.iteration_count - 1, 1)
        return self.first * (self.last / self.first) ** fraction


class StagedSolver:
    """Runs the stages of one reconstruction, and reports them as one series of iterations."""

    def __init__(self, options: SolverOptions, on_progress: ProgressCallback) -> None:
        self.options, self._on_progress = options, on_progress
        self.device = resolve_device(options.device)
        name = (options.denoiser or "ffdnet") if options.method == "lpr" else "tv"
        self.denoiser = load_denoiser(name, self.device)
        self.generator = torch.Generator().manual_seed(options.seed or 0)
        self.iteration_count = self.expected_iteration_count = 0
        self.render: Callable[[Tensor], Tensor] = lambda objects: objects[0, 0]
        """Maps a batch of objects to the (rows, columns) field of a preview."""

    def expect_iterations(self, count: int) -> None:
        """Raise the reported total to at least `count` more iterations."""
        total = self.iteration_count + count
        self.expected_iteration_count = max(self.expected_iteration_count, total)

    def run_stage(
        self,
        projection: Projection,
        objects: Tensor,
        schedule: Schedule,
        denoiser: Denoiser | None = None,
    ) -> Iterate:
        """Alternate `projection` and `denoiser`. No iteration synchronises with the device."""
        self.expect_iterations(schedule.iteration_count)
        convergence, state = Convergence(objects), None
        for iteration in range(schedule.iteration_count):
            updated, misfit, noise = projection.project(objects)
            noise = noise if schedule.noise is None else schedule.noise
            if denoiser:
                sigma = noise * schedule.get_strength(iteration)
                updated = denoise_objects(denoiser, updated, sigma)
            current = Iterate(projection.constrain(updated), misfit, noise)
            state = Iterate(*map(convergence.freeze, state or current, current))
            self._report_iteration(state)
            if schedule.relative_tolerance or schedule.noise_tolerance:
                limit = (schedule.noise_tolerance * noise) ** 2 * objects[0].numel()
                if schedule.relative_tolerance:
                    limit = limit.maximum(schedule.relative_tolerance**2 * compute_energy(objects))
                if convergence.update(compute_energy(state.objects - objects) < limit):
                    break
            objects = state.objects
        assert state
        return state

    def create_result(
        self, field: Tensor, quality: FitQuality, settings: dict[str, Any], **extras: Any
    ) -> ReconstructionResult:
        """Return the result for a (rows, columns) `field`, with the options in its settings."""
        options = {"denoiser": None, "seed": None} | self.options.model_dump(exclude_none=True)
        return ReconstructionResult.from_field(
            field,
            quality,
            runtime=get_device_name(self.device),
            iteration_count=self.iteration_count,
            settings=options | settings,
            extras=extras,
        )

    def _report_iteration(self, state: Iterate) -> None:
        self.iteration_count += 1
        preview = partial(self._create_preview, self.render, state)
        counts = self.iteration_count, self.expected_iteration_count
        self._on_progress(Progress("reconstructing", *counts, preview=preview))

    def _create_preview(
        self, render: Callable[[Tensor], Tensor], state: Iterate
    ) -> ReconstructionResult:
        return self.create_result(render(state.objects), FitQuality(float(state.misfit[0])), {})
