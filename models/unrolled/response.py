"""Undoing a phase response that the patterns were not corrected for.

The displayed phase depends on the piston and the pointing error, which a frame barely shows. A
wrong pair leaves a ripple along the carrier's rings, so the correction is averaged over pairs,
weighted by the probability of the object that each implies. That includes the Jacobian of the
inverse response: without it, the pair that merely lowers the contrast would win.
"""

import math

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import to_phasor
from models.defocus.frames import Predictor
from models.optics.forward_model import IDEAL_RESPONSE
from models.optics.legendre import create_coordinates

MIN_DISTORTION = 0.12
"""The cells remove the zero order themselves, and tolerate this much of other harmonics."""
PISTON_COUNT, HARMONIC_COUNT, GRID_SIZE = 16, 3, 42
TILT_COUNT, MAX_TILT_RAD, TILT_DEVIATION_RAD = 5, 0.74, 0.47
"""At the object's border. The paper's bench reaches 0.8 rad."""
INDEPENDENT_SAMPLE_COUNT, MIN_GRADIENT_RAD, MIN_JACOBIAN = 100, 0.03, 0.2


def measure_distortion(predictor: Predictor) -> float:
    """Return the RMS of the response's parasitic harmonics, without its zero order."""
    model = predictor.model
    return float((model.response / model.first_harmonic - IDEAL_RESPONSE.to(model.response)).std())


def invert_response(phase: Tensor, predictor: Predictor, mask: Tensor) -> Tensor:
    """Return the (n, n) object, with its likeliest piston, for the reflected `phase`.

    `phase` is without the carrier, and `mask` is the aperture.
    """
    carrier = predictor.carrier
    table_rad = phase.new_tensor(np.unwrap(predictor.model.response.angle().cpu()))
    orders, device = torch.arange(1, HARMONIC_COUNT + 1, device=phase.device), phase.device
    errors = to_phasor(table_rad - torch.linspace(-math.pi, math.pi, 256, device=device))
    weights = torch.gradient(table_rad)[0] * (errors * errors.mean().conj()).angle()
    harmonics = (weights * to_phasor(-orders[:, None] * table_rad)).sum(1) / math.pi

    x, stride = create_coordinates(len(phase)).to(device), max(len(phase) // GRID_SIZE, 1)
    pistons = torch.arange(PISTON_COUNT, device=device) * (math.tau / PISTON_COUNT)
    tilts = torch.linspace(-MAX_TILT_RAD, MAX_TILT_RAD, TILT_COUNT, device=device)
    ramps = to_phasor(-orders[:, None, None] * tilts[:, None] * x)
    factors = harmonics[:, None] * to_phasor(-orders[:, None] * pistons)
    powers = to_phasor(orders[:, None, None] * (phase + carrier))

    # Candidates are (piston, row tilt, column tilt), on a decimated grid.
    coarse = ..., slice(None, None, stride), slice(None, None, stride)
    tilted = torch.einsum("kyx,kay,kbx->kabyx", powers[coarse], *[ramps[..., ::stride]] * 2)
    bends, slopes = torch.tensordot(
        torch.stack([factors, 1j * orders[:, None] * factors]), tilted, ([1], [0])
    ).real
    rows, columns = (
        to_phasor(phase[coarse].diff(dim=d)).angle() - bends.diff(dim=d) for d in (-2, -1)
    )
    gradients = (rows[..., 1:].square() + columns[..., 1:, :].square()).sqrt() + MIN_GRADIENT_RAD
    costs = (gradients / (1 - slopes[..., 1:, 1:]).clamp_min(MIN_JACOBIAN)).log()
    inside = mask[coarse][1:, 1:] & mask[coarse][:-1, 1:] & mask[coarse][1:, :-1]
    costs = INDEPENDENT_SAMPLE_COUNT * (costs * inside).sum((-2, -1)) / inside.sum()
    costs += (tilts[:, None] ** 2 + tilts**2) / (2 * TILT_DEVIATION_RAD**2)
    posterior = (-costs).flatten().softmax(0).view(costs.shape)

    mixtures = torch.einsum("pab,kp->kab", posterior.to(factors.dtype), factors)
    correction = (powers * (ramps.mT @ mixtures @ ramps)).real.sum(0)
    return phase - correction - (posterior.sum((1, 2)) * to_phasor(pistons)).sum().angle()
