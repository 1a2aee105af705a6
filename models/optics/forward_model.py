"""The forward model: the intensity on the camera for the grey levels on the SLM."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor

from models.common.tensors import compute_intensity, to_phasor
from models.optics.objects import GREY_LEVELS, grey_to_phase
from models.optics.parameters import BenchParameters
from models.optics.pupil import create_bench_pupil

IDEAL_RESPONSE = to_phasor(grey_to_phase(GREY_LEVELS))


@dataclass(frozen=True, eq=False)
class BenchModel:
    """A Fourier bench, seen through a centred window of the camera. It is differentiable."""

    order_px: int
    window: tuple[int, int]
    pupil: Tensor
    """Beam, aperture and aberration at the SLM, (object_px, object_px)."""
    response: Tensor = field(default_factory=IDEAL_RESPONSE.clone)
    """The complex reflectance of each grey level, (256,)."""
    shift_px: tuple[float, float] = (0.0, 0.0)
    """The optical axis, relative to the window's centre."""
    zoom: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def from_parameters(
        cls, bench: BenchParameters, order_px: int, object_px: int, window: tuple[int, int]
    ) -> Self:
        """Create the model of frames that were rectified with `bench`'s camera map."""
        pupil = create_bench_pupil(bench, object_px)
        response = to_phasor(torch.tensor(bench.phase_table_rad)) + complex(*bench.zero_order)
        return cls(order_px, window, pupil, response)

    def to(self, device: torch.device) -> Self:
        """Return the model on `device`."""
        return replace(self, pupil=self.pupil.to(device), response=self.response.to(device))

    @cached_property
    def first_harmonic(self) -> Tensor:
        """The part of the response that follows the grey level ideally."""
        return (self.response * IDEAL_RESPONSE.to(self.response.device).conj()).mean()

    def get_reflectance(self, patterns: Tensor) -> Tensor:
        """Return the complex reflectance for grey levels of any shape."""
        return self.response.index_select(0, patterns.flatten().int()).view(patterns.shape)

    def predict_intensity(self, patterns: Tensor, amplitude: Tensor | None = None) -> Tensor:
        """Return each pixel's fraction of the light, (..., *window), for (..., n, n) grey levels.

        An `amplitude` exists only in simulation, since the SLM is phase-only.
        """
        reflectance = self.get_reflectance(patterns)
        if amplitude is not None:
            power = amplitude.square().mean((-2, -1), keepdim=True)
            reflectance = reflectance * (amplitude / (power + 1e-9).sqrt())
        return self.compute_intensity(reflectance)

    def compute_intensity(self, reflectance: Tensor) -> Tensor:
        """Return the squared modulus of `propagate`, without forming the complex field."""
        real, imaginary = self._propagate_parts(reflectance)
        return torch.addcmul(real.square(), imaginary, imaginary)

    def propagate(self, reflectance: Tensor) -> Tensor:
        """Return the complex field on the camera, (..., *window), for (..., n, n) `reflectance`."""
        return torch.complex(*self._propagate_parts(reflectance))

    def backpropagate(self, fields: Tensor) -> Tensor:
        """Return the adjoint of `propagate`."""
        matrix_y, matrix_x = self._hartley_matrices
        parts = _transform_parts(fields, matrix_y.T, matrix_x.T)
        return _mix_mirror_images(torch.complex(*parts), -1j) * self._unit_pupil.conj()

    def _propagate_parts(self, reflectance: Tensor) -> Tensor:
        """Only a window of the DFT is needed, so two matrix products beat the FFT.

        Hartley matrices are real, which halves their cost and lets training use half precision.
        """
        mixed = _mix_mirror_images(reflectance * self._unit_pupil, 1j)
        return _transform_parts(mixed, *self._hartley_matrices)

    @cached_property
    def _unit_pupil(self) -> Tensor:
        return self.pupil / compute_intensity(self.pupil).sum().sqrt()

    @cached_property
    def _hartley_matrices(self) -> list[Tensor]:
        return [
            _create_hartley(size, shift, self.order_px * zoom, len(self.pupil), self.pupil.device)
            for size, shift, zoom in zip(self.window, self.shift_px, self.zoom, strict=True)
        ]


@lru_cache(16)
def _create_hartley(
    size: int, shift: float, period: float, object_px: int, device: torch.device
) -> Tensor:
    """Return `size` rows of the Hartley transform that corresponds to a `period`-point DFT."""
    cycles = (torch.arange(size, device=device) - size // 2 - shift) / period
    is_inside = (cycles >= -0.5) & (cycles < 0.5)  # higher orders are not modelled
    offsets = torch.arange(object_px, device=device) - (object_px - 1) / 2
    angles = -math.tau * torch.outer(cycles, offsets)
    return (angles.cos() + angles.sin()) * is_inside[:, None] / math.sqrt(2 * period)


def _mix_mirror_images(values: Tensor, factor: complex) -> Tensor:
    """With `factor` i, the Hartley transform of the result is the DFT; -i gives the adjoint."""
    flipped = values.flip(-2)
    return values.add(flipped, alpha=-factor).flip(-1).add_(flipped).add_(values, alpha=factor)


def _transform_parts(values: Tensor, matrix_y: Tensor, matrix_x: Tensor) -> Tensor:
    """Return the real and imaginary parts, (2, ..., R, C), of `matrix_y @ values @ matrix_x.T`."""
    parts = torch.stack([values.real, values.imag]).flatten(0, -3) @ matrix_x.T
    parts = torch.bmm(matrix_y.expand(len(parts), -1, -1), parts)
    return parts.view(2, *values.shape[:-2], *parts.shape[1:]).float()
