"""Finding a CDI object's support from its frame alone (shrink-wrap, Marchesini et al. 2003)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from models.common.device import Convergence
from models.common.memory import split_batch
from models.common.tensors import EPSILON
from models.lpr.cdi_projection import CdiProjection, find_bounding_box, resize_objects
from models.lpr.projection import compute_iteration_budget
from models.lpr.solver import Schedule, StagedSolver
from models.optics.fidelity import DataFidelity

AUTOCORRELATION_THRESHOLD, OBJECT_THRESHOLD = 0.03, 0.08
"""Fractions of the peak above which a pixel is inside."""
WORKING_PX = 50
AREA_FRACTIONS = np.maximum(np.geomspace(0.45, 0.045, 18), 0.08).tolist()
"""Of the autocorrelation's bounding box: the support's area at each step."""
SIGMAS_PX = np.geomspace(1.6, 0.6, len(AREA_FRACTIONS)).tolist()
SEARCH, RELAXATION, POLISH = Schedule(20), 0.97, Schedule(5)
REGROWTH_COUNT = 3
MIN_MISFIT = 0.03
BUDGET_PIXELS = 0.4e6


def find_support(
    solver: StagedSolver, fidelity: DataFidelity, offset_px: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Return a (rows, columns) support and a rough object, cropped to the bounding box."""
    autocorrelation = torch.fft.fftshift(torch.fft.ifft2(fidelity.amplitudes[0, 0].square())).abs()
    outline = autocorrelation > AUTOCORRELATION_THRESHOLD * autocorrelation.max()
    box = torch.ones_like(outline[find_bounding_box(outline)])
    level = CdiProjection.from_support(box[None, None], fidelity).with_offset(offset_px)
    level = level.downsample(max(1, round(math.sqrt(box.numel()) / WORKING_PX)))
    frame = level.fidelity.amplitudes
    start_count = compute_iteration_budget(BUDGET_PIXELS, frame, 3, 12)
    starts = level.draw_objects(start_count, solver.options.real, solver.generator)
    chunks = split_batch(start_count, frame.numel(), solver.device)
    step_count = len(chunks) * len(AREA_FRACTIONS)
    solver.expect_iterations(step_count * (SEARCH.iteration_count + POLISH.iteration_count))
    candidates = (shrink_supports(solver, level, starts[chunk]) for chunk in chunks)
    costs, supports, objects = map(torch.cat, zip(*candidates, strict=True))
    support, objects = supports[costs.argmin()][None], objects[costs.argmin()][None]
    level = level.with_support(support)
    for _ in range(REGROWTH_COUNT):  # recovers faint parts that were cut off
        blurred = _blur(solver.run_stage(level, objects, POLISH).objects, SIGMAS_PX[-1])
        level = level.with_support(blurred >= OBJECT_THRESHOLD * blurred.max())
        objects = solver.run_stage(level, objects, SEARCH).objects
    support = resize_objects(level.operator.support.float(), box.shape)[0, 0] > 0.3
    region = find_bounding_box(support)
    filled = torch.from_numpy(binary_fill_holes(support.cpu().numpy())).to(solver.device)
    return filled[region], resize_objects(objects, box.shape)[..., *region]


def shrink_supports(
    solver: StagedSolver, level: CdiProjection, objects: Tensor
) -> tuple[Tensor, ...]:
    """Return each start's lowest cost, with its support and object.

    Any loose support fits the frame, so the cost is the misfit times the area.
    """
    convergence = Convergence(objects)
    best: tuple[Tensor, ...] = ()
    for area, sigma_px in zip(AREA_FRACTIONS, SIGMAS_PX, strict=True):
        objects = solver.run_stage(level.with_relaxation(RELAXATION), objects, SEARCH).objects
        objects = _centre_objects(objects)
        blurred = _blur(objects, sigma_px)
        support = blurred >= blurred.flatten(1).quantile(1 - area, dim=1).view(-1, 1, 1, 1)
        level = level.with_support(support)
        polished, misfit, _ = solver.run_stage(level, objects, POLISH)
        cost = area * (misfit**2 + MIN_MISFIT**2).sqrt()
        best = best or (cost, support, polished)
        is_better = (cost < best[0]) & ~convergence.mask
        pairs = zip((cost, support, polished), best, strict=True)
        best = tuple(torch.where(is_better, new, old) for new, old in pairs)
        if convergence.update(cost > 1.5 * best[0]):  # the supports have become too small
            break
    return best


def _blur(objects: Tensor, sigma_px: float) -> Tensor:
    """Return the Gaussian-filtered modulus of `objects`."""
    radius = round(4 * sigma_px)
    offsets = torch.arange(-radius, radius + 1, device=objects.device) / sigma_px
    kernel = torch.outer(*[(-(offsets**2) / 2).softmax(0)] * 2)
    return F.conv2d(F.pad(objects.abs(), [radius] * 4, "replicate"), kernel[None, None])


def _centre_objects(objects: Tensor) -> Tensor:
    """Roll each centroid to the middle: the frame does not constrain an object's position."""
    for axis, other_axis in (2, 3), (3, 2):
        profile, size = objects.abs().sum(other_axis, keepdim=True) + EPSILON, objects.shape[axis]
        indices = torch.arange(size, device=objects.device).view(profile.shape[2:])
        centroid = (profile * indices).sum(axis, keepdim=True) / profile.sum(axis, keepdim=True)
        sources = (indices - (size / 2 - centroid).long()) % size
        objects = objects.gather(axis, sources.expand_as(objects))
    return objects
