"""The unknowns of the joint fit, and their Gaussian priors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.common.tensors import to_phasor
from models.optics import legendre
from models.optics.aperture import MAX_RELATIVE_SIZE, MIN_RELATIVE_SIZE, Aperture
from models.optics.parameters import BenchParameters
from models.optics.pupil import compute_transmission, create_pupil, evaluate_residual

SURFACE_DEGREE, TABLE_TERM_COUNT = 6, 16
RESIDUAL_SIDE, RESIDUAL_FREQUENCY_COUNT = 40, 28
"""The residual's grid, and the cosines along each of its axes."""
RESIDUAL_RMS, RESIDUAL_CORNER_FREQUENCY = 0.08, 6


class BenchEstimate(nn.Module):
    """Each parameter is an offset from an `initial` bench, over its prior standard deviation.

    The pupil is evaluated on a grid of `grid_size` cells a side.
    """

    def __init__(self, initial: BenchParameters, object_px: int, grid_size: int) -> None:
        super().__init__()
        self._object_px, self._grid_size = object_px, grid_size
        deviations, means = _create_deviations(object_px), _create_means(initial)
        self.offsets = nn.ParameterDict({k: torch.zeros_like(v) for k, v in deviations.items()})
        self._deviations, self._means = _register(deviations), _register(means)
        levels = torch.linspace(-1, 1, 256)[:, None]
        cosines = (math.pi / 2 * (levels + 1) * torch.arange(2, TABLE_TERM_COUNT)).cos()
        table_basis = torch.cat([levels, levels**2 - 1 / 3, cosines], 1)
        cells = (torch.arange(RESIDUAL_SIDE) + 0.5) * math.pi / RESIDUAL_SIDE
        bases = {
            "table": table_basis / table_basis.std(0),
            "residual": math.sqrt(2)
            * torch.outer(cells, torch.arange(RESIDUAL_FREQUENCY_COUNT)).cos(),
            "cells_px": legendre.create_coordinates(grid_size) * object_px / 2,
        }
        self._bases = _register(bases)

    @torch.no_grad()
    def release_aperture(self) -> None:
        """Start with a soft edge inside the object and rounded corners, which have a gradient."""
        mean, cell_px = self._means["aperture"], self._object_px / self._grid_size
        start = (
            mean[:2].clamp(max=1),
            mean[2:4],
            mean[4:5].clamp(min=cell_px),
            mean[5:].clamp(0.1, 0.95),
        )
        self.offsets["aperture"].copy_((torch.cat(start) - mean) / self._deviations["aperture"])

    def get_value(self, name: str) -> Tensor:
        """Return the current value of one of the unknowns, in its own unit."""
        change = self._deviations[name] * self.offsets[name]
        if name == "table":
            change = self._bases[name] @ change
        elif name == "residual":
            change = self._bases[name] @ change @ self._bases[name].T
        return self._means[name] + change if name in self._means else change

    def compute_penalty(self) -> Tensor:
        """Return twice the negative logarithm of the prior."""
        return torch.cat([offset.flatten() for offset in self.offsets.values()]).square().sum()

    def create_pupil(self) -> Tensor:
        """Return the complex (grid_size, grid_size) pupil."""
        size, object_px = self._grid_size, self._object_px
        transmission = compute_transmission(
            self._get_aperture(), object_px, self._bases["cells_px"], object_px / size
        )
        pupil = create_pupil(self.get_value("log_beam"), self.get_value("wavefront"), size)
        return pupil * transmission * evaluate_residual(self.get_value("residual"), size)

    @torch.no_grad()
    def get_parameters(self, axis_px: list[float]) -> BenchParameters:
        """Return the estimate, with its phase table centred on zero."""
        table, residual = self.get_value("table"), self.get_value("residual")
        piston = (table.max() + table.min()) / 2
        zero_order = torch.view_as_complex(self.get_value("zero_order")) * to_phasor(-piston)
        return BenchParameters(
            axis_px=axis_px,
            camera_matrix=self.get_value("camera_matrix").tolist(),
            phase_table_rad=(table - piston).tolist(),
            zero_order=torch.view_as_real(zero_order).tolist(),
            log_beam=self.get_value("log_beam").tolist(),
            wavefront_rad=self.get_value("wavefront").tolist(),
            aperture=Aperture.from_vector(self._get_aperture().tolist()),
            pupil_residual=residual.double().round(decimals=3).flatten().tolist()
            if residual.any()
            else (),
        )

    def _get_aperture(self) -> Tensor:
        size, offset_px, edge_px, corner_radius = self.get_value("aperture").split([2, 2, 1, 1])
        size = size.clamp(MIN_RELATIVE_SIZE, MAX_RELATIVE_SIZE)
        edge_px = edge_px.abs().clamp(max=self._object_px / 2)
        # Reflection at the limits, unlike clamping, keeps the gradient.
        return torch.cat([size, offset_px, edge_px, (1 - (1 - corner_radius.abs()).abs()).abs()])


def _create_deviations(object_px: int) -> dict[str, Tensor]:
    """Return the prior standard deviations; those of a basis fall with its degree."""
    weights = legendre.create_degree_weights(SURFACE_DEGREE) ** 2
    terms = torch.arange(len(weights))
    frequencies = torch.arange(float(RESIDUAL_FREQUENCY_COUNT))
    radii = frequencies[:, None].hypot(frequencies)
    spectrum = (radii >= 2) / (1 + (radii / RESIDUAL_CORNER_FREQUENCY) ** 2).sqrt()
    return {
        "log_beam": 0.15 * weights * (terms >= 1),  # piston has no effect
        "wavefront": 0.6 * weights**1.25 * (terms >= 3),  # tilt equals a shift of the axis
        "table": 0.2 * (3 / torch.arange(1, TABLE_TERM_COUNT + 1)).clamp(max=1) ** 2,
        "zero_order": torch.full((2,), 0.15),
        "camera_matrix": torch.full((2, 2), 0.02),
        "aperture": torch.tensor([0.04, 0.04, *[0.02 * object_px] * 2, 0.04 * object_px, 0.3]),
        "residual": (RESIDUAL_RMS * spectrum / spectrum.norm()).repeat(2, 1, 1),
        "background": torch.tensor(1.5),  # in units of the noise floor
        "envelope": torch.tensor(0.1),  # the intensity's logarithm at the window's border
    }


def _create_means(bench: BenchParameters) -> dict[str, Tensor]:
    count = legendre.count_terms(SURFACE_DEGREE)
    means = {
        "log_beam": F.pad(torch.tensor(bench.log_beam), (0, count - len(bench.log_beam))),
        "wavefront": F.pad(
            torch.tensor(bench.wavefront_rad), (0, count - len(bench.wavefront_rad))
        ),
        "table": torch.tensor(bench.phase_table_rad),
        "zero_order": torch.tensor(bench.zero_order),
        "camera_matrix": torch.tensor(bench.camera_matrix),
        "aperture": torch.tensor(bench.aperture.to_vector()),
    }
    if bench.pupil_residual:
        residual = torch.from_numpy(bench.get_residual_grids())
        means["residual"] = F.interpolate(residual[None], RESIDUAL_SIDE, mode="bilinear")[0]
    return {name: mean.float() for name, mean in means.items()}


def _register(tensors: dict[str, Tensor]) -> nn.ParameterDict:
    """Return constants that follow their module to its device."""
    return nn.ParameterDict({k: nn.Parameter(v, requires_grad=False) for k, v in tensors.items()})
