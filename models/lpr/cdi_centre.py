"""The position of the zero frequency in a CDI frame.

A real object's pattern is symmetric about it. For a complex object, a displacement of the pattern
is the same as a phase ramp, so the centre is the position that leaves the object no ramp.
Positions are fractional (row, column) indices.
"""

import math

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import EPSILON, to_phasor
from models.lpr.cdi_projection import CdiProjection
from models.measurement import Array
from models.optics.fidelity import ALL_FRAMES

RESOLUTION_PX = 0.01
"""A smaller displacement is ignored."""


def find_symmetry_centre(amplitude: Tensor, valid: Tensor) -> tuple[Array, float]:
    """Return the centre of a periodic (rows, columns) `amplitude`, and its asymmetry about it.

    The asymmetry is the misfit of the nearest symmetric pattern.
    """
    shape, total = np.array(amplitude.shape), float(amplitude.square().sum()) + EPSILON
    amplitude = (amplitude - amplitude.mean()) * valid  # a noise floor is symmetric about any point

    def convolve(first: Tensor, second: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(first) * torch.fft.rfft2(second), first.shape)

    # At twice the centre, each pixel meets its mirror image. Only valid pairs count.
    energy = convolve(amplitude.square(), valid.float())
    score = convolve(amplitude, amplitude) / energy.clamp(min=0.1 * float(energy.max()) + EPSILON)
    peak = np.array(np.unravel_index(int(score.argmax()), score.shape))
    centre, best_score = peak / 2, float(score.max())
    for axis, step in enumerate(np.eye(2, dtype=int)):
        before, middle, after = (float(score[*(peak + i * step) % shape]) for i in (-1, 0, 1))
        fraction = (after - before) / (2 * (2 * middle - before - after) + 1e-6)
        centre[axis] += fraction / 2
        best_score += fraction * (after - before) / 4
        # The point half a frame away is as symmetric, but dark.
        profile = amplitude.clamp(min=0).square().sum(1 - axis).cpu().numpy()
        if profile @ np.cos(math.tau * (np.arange(len(profile)) - centre[axis]) / len(profile)) < 0:
            centre[axis] += len(profile) / 2
    return centre % shape, math.sqrt(max(0, 1 - best_score) / 2 * float(energy.max()) / total)


def fit_offset(projection: CdiProjection, objects: Tensor) -> Array:
    """Return the `offset_px` that best fits one real object, after a Gauss-Newton step."""
    operator, fidelity = projection.operator, projection.fidelity
    fields = operator.forward(objects, ALL_FRAMES)
    error, phasors = fidelity.compute_error(fields.abs()), fields.sgn().conj()
    if fidelity.lower_bounds is not None:
        phasors = phasors * ~fidelity.lower_bounds
    jacobian = torch.stack(
        [
            (phasors * operator.forward(1j * slope * objects, ALL_FRAMES)).real.flatten()
            for slope in operator.phase_slopes
        ]
    )
    normal, gradient = ((jacobian @ other).cpu().numpy() for other in (jacobian.T, error.flatten()))
    offset_px = operator.offset_px + np.linalg.lstsq(normal, gradient)[0].clip(-0.5, 0.5)
    return offset_px * (abs(offset_px).max() > RESOLUTION_PX)


def fit_ramp(projection: CdiProjection, objects: Tensor, default_px: Array) -> Array:
    """Return the displacement of the pattern that a complex object's phase ramp amounts to.

    Any object has some ramp of its own, so `default_px` is kept where it is plausible.
    """
    field, (y, x) = objects[0, 0], projection.operator.phase_slopes

    def compute_flatness(displacements_px: Array) -> Array:
        """Return 1 for a flat phase, on the grid of (2, n) row and column displacements."""
        rows, columns = torch.tensor(-displacements_px, dtype=x.dtype, device=x.device)
        sums = to_phasor(y * rows).T @ field @ to_phasor(x[:, None] * columns)
        return (sums.abs() / (field.abs().sum() + EPSILON)).cpu().numpy()

    best_px, speckle_px = np.zeros(2), np.divide(projection.operator.frame_shape, field.shape)
    for radius in 2, 0.1, 0.005:
        grid_px = best_px[:, None] + np.outer(speckle_px, np.linspace(-radius, radius, 41))
        flatness = compute_flatness(grid_px)
        best_px = grid_px[(0, 1), np.unravel_index(flatness.argmax(), flatness.shape)]
    best, default = flatness.max(), compute_flatness(default_px[:, None]).item()
    distance_px = abs(best_px - default_px).max()
    # 1 - flatness is half the phase's variance. The rougher the phase, the less certain its ramp.
    is_significant = 1 - best < (1 - default) / 2 or distance_px * best**2 > 0.5
    return best_px if is_significant and distance_px > RESOLUTION_PX else default_px
