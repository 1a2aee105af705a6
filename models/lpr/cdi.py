"""Reconstruction from a plain diffraction pattern, from coarse to fine.

The frame's centre is its brightest part and encodes a low-resolution object, so the search among
local minima runs there, until two independent starts agree. Each finer level only adds detail.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.common.memory import require_memory, split_batch
from models.common.tensors import to_phasor, to_tensor
from models.denoisers.tv import denoise_tv
from models.lpr.cdi_centre import fit_ramp
from models.lpr.cdi_pattern import CdiPattern
from models.lpr.cdi_problem import CdiProblem
from models.lpr.cdi_projection import CdiProjection, crop_support, resize_objects
from models.lpr.cdi_verdict import Agreement, assess_fit, assess_residual, compare_starts
from models.lpr.projection import compute_iteration_budget, run_baseline
from models.lpr.shrink_wrap import find_support
from models.lpr.solver import Schedule, StagedSolver
from models.measurement import CdiGeometry, Measurement
from models.result import ReconstructionResult

COARSEST_PX = 56
SEARCH, SEARCH_RELAXATION, POLISH = Schedule(300, first=0.06, last=0.01), 0.98, Schedule(15)
STARTS_PER_ROUND, MAX_ROUND_COUNT = 4, 4
EXPLORATION, EXPLORATION_RELAXATION = Schedule(60, first=5, last=2), 0.9
FINISH, FINISH_RELAXATION = Schedule(30, first=1.6, last=1.1), 0.5
EXPLORATION_BUDGET_PIXELS, FINISH_BUDGET_PIXELS = 1.5e6, 22e6
BYTES_PER_PIXEL, BYTES_PER_SAMPLE = 100, 16


@torch.inference_mode()
def reconstruct_cdi(
    measurement: Measurement[CdiGeometry], solver: StagedSolver
) -> ReconstructionResult:
    """Reconstruct one object, of the shape of its support's bounding box."""
    [frames], geometry, options = measurement.frames, measurement.geometry, solver.options
    require_memory(BYTES_PER_PIXEL * frames[0].size + BYTES_PER_SAMPLE * frames.size, solver.device)
    pattern = CdiPattern.from_measurement(measurement, options.real, solver.device)
    solver.render = lambda objects: pattern.unit * objects[0, 0]
    if geometry.support is None:
        fidelity = pattern.exclude_pixels(pattern.suspects)
        support, guess = find_support(solver, fidelity, pattern.offset_px.tolist())
    else:
        support, guess = crop_support(to_tensor(geometry.support, bool, solver.device)), None
    problem = CdiProblem(pattern, support, fits_centre=options.real and not geometry.centre_px)
    solver.render = lambda objects: (
        pattern.unit * resize_objects(objects[:1], support.shape)[0, 0].where(support, 0)
    )
    run_method = _run_lpr if options.method == "lpr" else _run_baseline
    objects, agreement = run_method(solver, problem, guess)
    finest, offset_px = problem.create_level(0), problem.offset_px
    if not (options.real or geometry.centre_px):
        ramp_px = fit_ramp(finest, objects, pattern.usual_offset_px - offset_px)
        objects = objects * finest.with_offset(-ramp_px).operator.ramp
        offset_px = offset_px + ramp_px
    if not options.real:
        objects = objects * to_phasor(-objects.sum().angle())  # keeps the phase clear of the wrap
    quality, noise = assess_fit(
        finest.with_offset(offset_px), objects, agreement, pattern, geometry
    )
    settings = pattern.levels | {
        "noise": noise,
        "centre_px": np.round(pattern.origin_px + offset_px, 3).tolist(),
        "defective_pixel_count": int(problem.defects.sum()),
        "disagreement": agreement and agreement.distance,
    }
    field = solver.render(objects)
    return solver.create_result(field, quality, settings, support=support.cpu().numpy())


def _run_baseline(
    solver: StagedSolver, problem: CdiProblem, guess: Tensor | None
) -> tuple[Tensor, Agreement | None]:
    """The second start serves only the verdict, so a high residual makes it unnecessary."""
    level = problem.create_level(0)
    first, second = level.draw_objects(2, solver.options.real, solver.generator).split(1)
    objects = run_baseline(solver, level, first if guess is None else guess)
    if problem.revise(0, objects):
        objects = solver.run_stage(problem.create_level(0), objects, POLISH).objects
    level = problem.create_level(0)
    if assess_residual(level, objects)[0].verdict == "wrong":
        return objects, None
    return objects, compare_starts(level, objects, run_baseline(solver, level, second))


def _run_lpr(
    solver: StagedSolver, problem: CdiProblem, guess: Tensor | None
) -> tuple[Tensor, Agreement]:
    coarsest = max(0, round(math.log2(math.sqrt(problem.support.numel()) / COARSEST_PX)))
    refinement_count = EXPLORATION.iteration_count + FINISH.iteration_count
    solver.expect_iterations(
        SEARCH.iteration_count + POLISH.iteration_count + (coarsest + 2) * refinement_count
    )
    objects, agreement, searched = _find_consensus(solver, problem, coarsest, guess)
    is_revised = problem.revise(searched, objects)
    for depth in reversed(range(searched)):
        level = problem.create_level(depth)
        objects = _refine(solver, level, level.resize(objects))
        is_revised = problem.revise(depth, objects)
    if is_revised:
        objects = _refine(solver, problem.create_level(0), objects)
        problem.revise(0, objects)
    return objects, agreement


def _find_consensus(
    solver: StagedSolver, problem: CdiProblem, coarsest: int, guess: Tensor | None
) -> tuple[Tensor, Agreement, int]:
    """Add rounds of random starts until the two best agree; return the best, and its depth.

    The coarsest level's model error hides some local minima, so later rounds continue one level
    finer. The two objects never descend from the same start.
    """
    # A large object gets more starts, since they cost little beside its finer levels.
    start_count, depth = STARTS_PER_ROUND * (1 + coarsest // 2), coarsest
    best: list[Tensor] = []
    for _ in range(MAX_ROUND_COUNT - (coarsest > 0)):
        level = problem.create_level(coarsest)
        starts = level.draw_objects(start_count, solver.options.real, solver.generator)
        if guess is not None and not best:
            starts[:1] = level.resize(guess)
        candidates = _search(solver, level, starts)
        if best and coarsest:
            level = problem.create_level(depth := coarsest - 1)
            starts = torch.cat([level.resize(objects) for objects in best + candidates])
            best, candidates = [], _search(solver, level, starts)
        if problem.revise(depth, candidates[0], keeps_suspects=True):
            level = problem.create_level(depth)
            best, candidates = [], best + candidates
        best = _select_best(level, best + [_refine(solver, level, start) for start in candidates])
        if (agreement := compare_starts(level, *best)).is_reached:
            break
    return best[0], agreement, depth


def _search(solver: StagedSolver, level: CdiProjection, starts: Tensor) -> list[Tensor]:
    """Return the two best objects found from the batch of `starts`."""
    schedule, candidates = replace(SEARCH, noise=level.object_rms), list[Tensor]()
    for chunk in split_batch(len(starts), level.fidelity.amplitudes.numel(), solver.device):
        relaxed = level.with_relaxation(SEARCH_RELAXATION)
        objects = solver.run_stage(relaxed, starts[chunk], schedule, denoise_tv).objects
        candidates += solver.run_stage(level, objects, POLISH).objects.split(1)
    return _select_best(level, candidates)


def _select_best(level: CdiProjection, candidates: list[Tensor]) -> list[Tensor]:
    return sorted(candidates, key=lambda objects: float(level.compute_misfit(objects)))[:2]


def _refine(solver: StagedSolver, level: CdiProjection, objects: Tensor) -> Tensor:
    """Strong relaxation recovers weakly constrained modes; weak relaxation averages the noise."""

    def estimate_noise(objects: Tensor) -> Tensor:
        return 1.5 * level.project(solver.run_stage(level, objects, Schedule(3)).objects).noise

    noise, frame = estimate_noise(objects), level.fidelity.amplitudes
    for _ in range(compute_iteration_budget(EXPLORATION_BUDGET_PIXELS, frame, 0, 5)):
        relaxed = level.with_relaxation(EXPLORATION_RELAXATION)
        schedule = replace(EXPLORATION, noise=noise)
        objects = solver.run_stage(relaxed, objects, schedule, solver.denoiser).objects
        previous_noise, noise = noise, estimate_noise(objects)
        if noise > 0.9 * previous_noise:
            break
    count = compute_iteration_budget(FINISH_BUDGET_PIXELS, objects, 5, FINISH.iteration_count)
    relaxed = level.with_relaxation(FINISH_RELAXATION)
    schedule = replace(FINISH, iteration_count=count, noise=noise)
    return solver.run_stage(relaxed, objects, schedule, solver.denoiser).objects
