"""The data term: measured amplitudes against those that the forward model predicts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from models.common.tensors import EPSILON, OBJECT_AXES, compute_energy, compute_intensity
from models.optics.geometry import REFERENCE_FULL_SCALE

ALL_FRAMES = slice(None)
MIN_UNIT_COUNTS = 0.125


def get_unit_counts(full_scale: float | None) -> float:
    """Return the counts that equal one of a 12-bit camera, the unit of a pedestal.

    A pedestal of several 8-bit counts would swamp the faint parts of a frame.
    """
    return max((full_scale or REFERENCE_FULL_SCALE) / REFERENCE_FULL_SCALE, MIN_UNIT_COUNTS)


@dataclass(frozen=True, eq=False)
class DataFidelity:
    """The error `sqrt(measured + pedestal) - sqrt(predicted + pedestal)` of intensities.

    Stacks are (objects, frames, rows, columns), and per-object values (objects, 1, 1, 1).
    """

    amplitudes: Tensor
    lower_bounds: Tensor | None
    """True at saturated pixels, and at invalid ones, whose amplitude is zero."""
    pedestal: Tensor | float
    """Stabilises the variance of read noise."""
    energy: Tensor
    """The measured intensity, summed without the pedestal."""
    unit: Tensor | float = 1.0
    """The intensity of one count; `fit_levels` keeps the pedestal above it."""

    @classmethod
    def from_amplitudes(
        cls, amplitudes: Tensor, lower_bounds: Tensor | None = None, pedestal: Tensor | float = 0.0
    ) -> Self:
        """Create the data term of `amplitudes` that include `pedestal`."""
        energy = amplitudes.new_full((len(amplitudes), 1, 1, 1), EPSILON)
        for frames in amplitudes.detach().split(max(1, 2**22 // amplitudes[0, 0].numel()), 1):
            energy += frames.square().sub_(pedestal).mul_(frames > 0).sum(OBJECT_AXES, keepdim=True)
        return cls(amplitudes, lower_bounds, pedestal, energy)

    def select(self, selector: Callable[[Tensor], Tensor]) -> Self:
        """Return the data term of the frames or pixels that `selector` takes from a stack."""
        bounds = None if self.lower_bounds is None else selector(self.lower_bounds)
        return self.from_amplitudes(selector(self.amplitudes), bounds, self.pedestal)

    def select_objects(self, indices: list[int]) -> Self:
        """Return the data term of the objects at `indices`."""
        values: Any = vars(self).values()
        return type(self)(*(v[indices] if isinstance(v, Tensor) else v for v in values))

    def compute_error(self, predicted: Tensor, frames: slice = ALL_FRAMES) -> Tensor:
        """Return measured minus `predicted` amplitudes, or zero where a lower bound is met."""
        error = self.amplitudes[:, frames] - predicted
        if self.lower_bounds is None:
            return error
        return torch.where(self.lower_bounds[:, frames], error.clamp(min=0), error)

    def compute_misfit(self, squared_error: Tensor) -> Tensor:
        """Return the norm of the amplitude error over the norm of the measured amplitudes."""
        return (squared_error / self.energy).sqrt()

    def compute_squared_error(self, fields: Tensor, frames: slice = ALL_FRAMES) -> Tensor:
        """Return each object's squared error for complex `fields` on the camera."""
        return compute_energy(self.compute_error(self._predict_amplitudes(fields), frames))

    def compute_correction(
        self, fields: Tensor, frames: slice = ALL_FRAMES
    ) -> tuple[Tensor, Tensor]:
        """Return the step from `fields` to the measured amplitudes, and the squared error."""
        predicted = self._predict_amplitudes(fields)
        error = self.compute_error(predicted, frames)
        return fields * torch.div(error, predicted, out=predicted), compute_energy(error)

    def match_energy(self, fields: Tensor) -> Self:
        """Rescale the measurement, whose gain is unknown, to the energy of `fields`."""
        predicted = compute_intensity(fields)
        if self.lower_bounds is not None:
            clipped = predicted.minimum(self.amplitudes.square() - self.pedestal)
            predicted = torch.where(self.lower_bounds, clipped, predicted)
        return self.rescale(self.energy / predicted.sum(OBJECT_AXES, keepdim=True), self.pedestal)

    def fit_levels(self, fields: Tensor, is_initial: bool) -> Self:
        """Rescale the measurement to `fields`, and fit the pedestal, by reweighted least squares.

        Reweighting keeps dark pixels that the model misses from dominating the fit. One pass is
        enough unless `is_initial`, when the levels may be far off.
        """
        intensity = compute_intensity(fields)
        gain = self.energy.new_ones(())
        pedestal = self.pedestal
        columns = torch.stack([intensity, torch.ones_like(intensity), self.amplitudes.square()], 1)
        for index in range(3 if is_initial else 1):
            predicted = (intensity * gain).add_(pedestal).sqrt_()
            weights = (
                self.amplitudes if is_initial and not index else predicted.add_(self.amplitudes)
            )
            if self.lower_bounds is not None:
                weights = weights.masked_fill(self.lower_bounds, torch.inf)
            design = (columns / weights[:, None]).flatten(2).double()
            products = design[:, :2] @ design.mT
            levels, _ = torch.linalg.solve_ex(products[..., :2], products[..., 2])
            gain, pedestal = levels.nan_to_num(0, 0, 0).float().T[..., None, None, None]
            gain, pedestal = gain.clamp(min=1e-6), pedestal.clamp(min=self.unit)
        return self.rescale(gain, pedestal)

    def rescale(self, gain: Tensor, pedestal: Tensor | float) -> Self:
        """Return the data term of the measured intensities, and of `pedestal`, over `gain`."""
        levels = pedestal / gain, self.energy / gain, self.unit / gain
        return type(self)(self.amplitudes * gain.rsqrt(), self.lower_bounds, *levels)

    def _predict_amplitudes(self, fields: Tensor) -> Tensor:
        return compute_intensity(fields).add_(self.pedestal + EPSILON).sqrt_()
