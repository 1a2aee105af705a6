"""How much of a phase is a mere tilt or lens. One frame cannot tell those from the bench's."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from models.optics.legendre import count_terms, get_basis

GRID_SIZE = 24


def compute_detail_fraction(phase: Tensor, mask: Tensor) -> Tensor:
    """Return the (objects,) fractions of the mean slope that remain without tilt and curvature.

    `phase` is (objects, 1, n, n), and `mask` the aperture. Slopes need no unwrapping.
    """
    parts = F.adaptive_avg_pool2d(torch.cat([phase.cos(), phase.sin()], 1) * mask, GRID_SIZE)
    field = torch.complex(*parts.unbind(1))
    rows, columns = field[:, 1:] * field[:, :-1].conj(), field[..., 1:] * field[..., :-1].conj()
    steps = torch.cat([rows.flatten(1), columns.flatten(1)], 1)[..., None]
    weights, design = steps.abs(), _get_design(phase.device)
    slopes, weighted = weights * steps.angle(), weights * design
    coefficients, _ = torch.linalg.solve_ex(weighted.mT @ weighted, weighted.mT @ slopes)
    return (slopes - weighted @ coefficients).abs().sum((1, 2)) / slopes.abs().sum((1, 2))


@lru_cache(2)
def _get_design(device: torch.device) -> Tensor:
    modes = get_basis(GRID_SIZE, device)[1 : count_terms(2)]
    return torch.cat([modes.diff(dim=1).flatten(1), modes.diff(dim=2).flatten(1)], 1).T
