"""The complex field that illuminates the object: aperture, beam, aberration and residual."""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import to_phasor
from models.optics.aperture import Aperture
from models.optics.legendre import Coefficients, create_coordinates, evaluate_surface
from models.optics.parameters import BenchParameters


def create_pupil(log_beam: Coefficients, wavefront_rad: Coefficients, object_px: int) -> Tensor:
    """Return the complex (..., object_px, object_px) pupil for Legendre coefficients."""
    beam = evaluate_surface(log_beam, object_px).exp()
    return beam * to_phasor(evaluate_surface(wavefront_rad, object_px))


def create_bench_pupil(bench: BenchParameters, object_px: int) -> Tensor:
    """Return the complex (object_px, object_px) pupil of `bench`, including its aperture."""
    pupil = create_pupil(bench.log_beam, bench.wavefront_rad, object_px)
    if bench.pupil_residual:
        pupil *= evaluate_residual(torch.from_numpy(bench.get_residual_grids()), object_px)
    return pupil * create_transmission(bench.aperture, object_px)


def evaluate_residual(residual: Tensor, size: int) -> Tensor:
    """Return the complex (size, size) factor for a (2, side, side) grid of its excess over 1."""
    real, imaginary = F.interpolate(residual[None], (size, size), mode="bilinear")[0]
    return torch.complex(1 + real, imaginary)


def create_transmission(aperture: Aperture, object_px: int, margin_px: int = 0) -> Tensor:
    """Return the amplitude that `aperture` passes, over the object and `margin_px` around it."""
    side_px = object_px + 2 * margin_px
    if aperture == Aperture() and not margin_px:
        return torch.ones(side_px, side_px)
    offsets_px = create_coordinates(side_px) * side_px / 2
    return compute_transmission(torch.tensor(aperture.to_vector()), object_px, offsets_px)


def compute_transmission(
    vector: Tensor, object_px: int, offsets_px: Tensor, spacing_px: float = 1
) -> Tensor:
    """Return the amplitude of an `Aperture.to_vector` on a square grid. It is differentiable.

    The grid's rows and columns lie at `offsets_px` from the object's centre, `spacing_px` apart.
    """
    radii_px, offset_px, (edge_px, corner) = vector[:2] * object_px / 2, vector[2:4], vector[4:]
    corner_px = corner * radii_px.min()
    y, x = (offsets_px - offset_px[:, None]).abs() - radii_px[:, None] + corner_px
    outside = (y.relu().square()[:, None] + x.relu().square() + 1e-12).sqrt()
    distance_px = outside + torch.maximum(y[:, None], x).clamp(max=0) - corner_px
    ramp = 0.5 - distance_px / (edge_px.square() + spacing_px**2).sqrt()
    return ramp.clamp(0, 1)
