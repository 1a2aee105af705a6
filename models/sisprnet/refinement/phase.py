"""Refinement of the phase alone, for a bench that the forward model describes."""

import torch
from torch import Tensor

from models.common.device import Convergence
from models.common.tensors import OBJECT_AXES
from models.operators.decimated import DecimatedOperator
from models.optics.fidelity import DataFidelity
from models.optics.legendre import count_terms, evaluate_surface, get_basis
from models.sisprnet.refinement.basis import ObjectBasis
from models.sisprnet.refinement.pupil import refine_phase_and_pupil

MAX_ITERATION_COUNT, MIN_IMPROVEMENT = 30, 0.01
"""An object has converged once three iterations lower its misfit by less than this fraction."""
STEP_SIZE = 1.7
"""Amplitudes show about half of an error."""
PRIOR_WEIGHT = 0.0085
"""Of the network's output, which supplies what the frame does not determine."""
LEVEL_FIT_INTERVAL = 4
MAX_MODEL_MISFIT = 0.04
"""A larger residual is an error of the model, which has leaked into the object as well."""
MAX_CONFIRMING_FRACTION = 0.7
"""Of `MAX_MODEL_MISFIT`. A fit this good confirms that the object is within the limits."""
MIN_UNCLAMPED_RATIOS = 0.6, 0.8
"""An object is outside the limits if removing them lowers its misfit below this fraction: with an
error of the model, which the extra freedom absorbs too, and without one."""


def refine_phase(
    phase: Tensor,
    basis: ObjectBasis,
    operator: DecimatedOperator,
    fidelity: DataFidelity,
    unlimited_basis: ObjectBasis | None = None,
) -> Tensor:
    """Fit (batch, 1, object_px, object_px) phases to `fidelity`, and the pupil too where needed.

    Pass `unlimited_basis` if the objects may lie outside the limits of `basis`: it replaces
    `basis` for each object whose frame contradicts them.
    """
    fidelity = fidelity.fit_levels(
        operator.forward(operator.quantise_phase(phase)), is_initial=True
    )
    start = basis.downsample(phase)
    coefficients, misfit = minimise_misfit(start, basis, operator, fidelity)
    change, size = basis.upsample(coefficients) - phase, phase.shape[-1]
    if basis.is_limited:
        # A frame cannot tell the object's piston, tilt, defocus or astigmatism from the bench's,
        # but the network can for objects like those of its training.
        modes = get_basis(size, phase.device)[: count_terms(2)]
        change -= evaluate_surface(change.flatten(2) @ modes.flatten(1).T / size**2, size)
    refined = basis.clamp_phase(phase + change)
    # Few samples per unknown hide more of a model error.
    sample_count = fidelity.amplitudes.count_nonzero(OBJECT_AXES)
    redundancy = (1 - coefficients[0].numel() / (sample_count + 1)).clamp(min=0.1)
    misfit, max_misfit = misfit.flatten(), MAX_MODEL_MISFIT * redundancy
    is_outside = torch.zeros_like(misfit, dtype=torch.bool)
    is_doubtful = misfit > MAX_CONFIRMING_FRACTION * max_misfit
    if unlimited_basis and is_doubtful.any():
        _, unclamped = minimise_misfit(start, unlimited_basis, operator, fidelity, coefficients)
        ratio = torch.where(unclamped.flatten() > max_misfit, *MIN_UNCLAMPED_RATIOS)
        is_outside = is_doubtful & (unclamped.flatten() < ratio * misfit)
    if indices := ((misfit > max_misfit) & ~is_outside).nonzero()[:, 0].tolist():
        selected = fidelity.select_objects(indices)
        refined[indices] = refine_phase_and_pupil(phase[indices], basis, operator, selected)
    if unlimited_basis and (indices := is_outside.nonzero()[:, 0].tolist()):
        selected = fidelity.select_objects(indices)
        refined[indices] = refine_phase(phase[indices], unlimited_basis, operator, selected)
    return refined


@torch.inference_mode()
def minimise_misfit(
    prior: Tensor,
    basis: ObjectBasis,
    operator: DecimatedOperator,
    fidelity: DataFidelity,
    start: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the coefficients and their misfit, by projected FISTA with adaptive restart."""
    current = extrapolated = prior if start is None else start
    convergence, momentum = Convergence(prior), torch.ones_like(fidelity.energy)
    misfits: list[Tensor] = []
    for iteration in range(MAX_ITERATION_COUNT):
        patterns = operator.quantise_phase(basis.upsample(extrapolated))
        fields = operator.forward(patterns)
        if iteration and iteration % LEVEL_FIT_INTERVAL == 0:
            fidelity = fidelity.fit_levels(fields, is_initial=False)
        correction, squared_error = fidelity.compute_correction(fields)
        misfit = fidelity.compute_misfit(squared_error)
        misfits.append(convergence.freeze(misfits[-1], misfit) if misfits else misfit)
        if iteration > 3 and convergence.update(
            torch.stack(misfits[-3:]).amin(0) > (1 - MIN_IMPROVEMENT) * misfits[-4]
        ):
            break
        step = basis.downsample(operator.compute_phase_step(patterns, correction))
        updated = basis.clamp_phase(
            extrapolated.lerp(prior, PRIOR_WEIGHT).add_(step, alpha=STEP_SIZE)
        )
        velocity = updated - current
        is_uphill = (extrapolated - updated).mul_(velocity).sum(OBJECT_AXES, keepdim=True) > 0
        previous = momentum.masked_fill_(is_uphill, 1)
        momentum = previous.square().add_(0.25).sqrt_().add_(0.5)
        extrapolated = torch.addcmul(updated, velocity, (previous - 1).div_(momentum))
        current = convergence.freeze(current, updated)
    return current, misfits[-1]
