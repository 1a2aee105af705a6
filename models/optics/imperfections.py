"""Random imperfect benches, for training networks that tolerate them."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import to_phasor
from models.optics.forward_model import BenchModel
from models.optics.legendre import create_coordinates, draw_coefficients, evaluate_surface
from models.optics.objects import GREY_LEVELS, grey_to_phase


def add_imperfections(model: BenchModel, severity: float, rng: np.random.Generator) -> BenchModel:
    """Return `model` with random imperfections; `severity` 1 is about the paper's real bench."""
    zoom = 1 + severity * rng.normal(0, 0.01) + severity * rng.normal(0, 0.004, 2)
    size, device = len(model.pupil), model.pupil.device
    beam = _draw_beam(severity, size, rng)
    wavefront = rng.uniform(0.1, 0.45) * _draw_surface(2, size, rng)
    wavefront += 0.1 * _draw_surface(4, size, rng)
    return replace(
        model,
        pupil=model.pupil * (beam * to_phasor(severity * wavefront)).to(device),
        response=model.response + _draw_response_error(severity, rng).to(device),
        shift_px=tuple(rng.normal(0, 0.25 + 0.75 * severity, 2)),
        zoom=tuple(zoom),
    )


def _draw_beam(severity: float, size: int, rng: np.random.Generator) -> Tensor:
    """An uneven, off-centre Gaussian that fades towards rounded corners."""
    y, x = (create_coordinates(size) - rng.normal(0, 0.25) for _ in range(2))
    gaussian = rng.uniform(0, 0.6) * (y[:, None] ** 2 + x**2)
    y, x = (create_coordinates(size) - rng.normal(0, 0.04) for _ in range(2))
    order = rng.uniform(2, 6)
    radius = (y.abs()[:, None] ** order + x.abs() ** order) ** (1 / order)
    edge = (radius / rng.uniform(1.0, 1.35)) ** rng.uniform(4, 12)
    return torch.exp(severity * (0.06 * _draw_surface(6, size, rng) - gaussian - edge))


def _draw_surface(degree: int, size: int, rng: np.random.Generator) -> Tensor:
    return evaluate_surface(draw_coefficients(degree, rng), size)


def _draw_response_error(severity: float, rng: np.random.Generator) -> Tensor:
    """A wrong, non-linear modulation depth, plus a zero order and a second harmonic."""
    ideal = grey_to_phase(GREY_LEVELS)
    bend, zeroth, second = severity * rng.uniform(0, (0.4, 0.2, 0.15))
    offsets = rng.uniform(-math.pi, math.pi, 3)
    phase = ideal * (1 + severity * rng.normal(0, 0.04)) + bend * torch.sin(ideal + offsets[0])
    harmonics = zeroth * to_phasor(0 * ideal + offsets[1]) + second * to_phasor(
        2 * ideal + offsets[2]
    )
    return to_phasor(phase) - to_phasor(ideal) + harmonics
