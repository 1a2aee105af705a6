"""Smooth surfaces over the aperture, as sums of Legendre terms ordered by degree."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from models.common.device import CPU
from models.optics.objects import create_pixel_offsets

Coefficients = Tensor | Sequence[float]
MAX_DEGREE = 8
_DEGREES = [(row, total - row) for total in range(MAX_DEGREE + 1) for row in range(total + 1)]


def count_terms(degree: int) -> int:
    """Return the number of terms up to `degree`. The first three are piston and tilts."""
    return (degree + 1) * (degree + 2) // 2


def create_coordinates(object_px: int) -> Tensor:
    """Return the (object_px,) pixel centres on -1..1."""
    return create_pixel_offsets(object_px) / (object_px / 2)


def create_degree_weights(degree: int) -> Tensor:
    """Return `min(1, 2 / its degree)` for each term up to `degree`."""
    return torch.tensor([2 / max(sum(degrees), 2) for degrees in _DEGREES[: count_terms(degree)]])


@lru_cache(4)
def get_basis(object_px: int, device: torch.device = CPU) -> Tensor:
    """Return all terms, (terms, object_px, object_px), each of unit RMS."""
    values = np.polynomial.legendre.legvander(create_coordinates(object_px).numpy(), MAX_DEGREE).T
    factors = torch.from_numpy(values / np.sqrt((values**2).mean(1, keepdims=True))).float()
    return torch.stack([torch.outer(factors[y], factors[x]) for y, x in _DEGREES]).to(device)


def evaluate_surface(coefficients: Coefficients, object_px: int) -> Tensor:
    """Return (..., object_px, object_px) surfaces for (..., terms) `coefficients`."""
    weights = torch.as_tensor(coefficients, dtype=torch.float32)
    return torch.tensordot(weights, get_basis(object_px, weights.device)[: weights.shape[-1]], 1)


def draw_coefficients(degree: int, rng: np.random.Generator) -> Tensor:
    """Return the coefficients of a random surface of unit RMS, without piston or tilt."""
    values = rng.normal(size=(degree + 1, degree + 1))
    weights = torch.tensor([values[degrees] for degrees in _DEGREES[: count_terms(degree)]]).float()
    weights[: count_terms(1)] = 0
    return weights / weights.norm()
