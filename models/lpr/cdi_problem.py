"""A CDI problem at each resolution, whose centre and defects improve along with the object."""

import torch
from torch import Tensor

from models.common.tensors import to_tensor
from models.lpr.cdi_centre import RESOLUTION_PX, fit_offset
from models.lpr.cdi_pattern import CdiPattern
from models.lpr.cdi_projection import CdiProjection, index_centre
from models.lpr.cdi_sensor import find_outliers
from models.optics.fidelity import ALL_FRAMES, DataFidelity

SIGNIFICANT_FRACTION = 0.02
"""Of the squared error: reclassifying pixels that hold more than this calls for solving again."""


class CdiProblem:
    """At `depth`, an object's pixels are `2**depth` times as wide as those of `support`."""

    def __init__(self, pattern: CdiPattern, support: Tensor, fits_centre: bool) -> None:
        self.pattern, self.support, self._fits_centre = pattern, support, fits_centre
        self.defects, self.offset_px = pattern.suspects.clone(), pattern.offset_px

    def create_level(self, depth: int) -> CdiProjection:
        """Return the data step for the present `defects` and `offset_px`."""
        return self._create_projection(self.pattern.exclude_pixels(self.defects), depth)

    def revise(self, depth: int, objects: Tensor, keeps_suspects: bool = False) -> bool:
        """Fit `defects` and `offset_px` to one object; return whether they changed significantly.

        `keeps_suspects` suits an object that may be wrong, and so cannot clear a pixel.
        """
        previous_px = self.offset_px
        if self._fits_centre:
            self.offset_px = fit_offset(self.create_level(depth), objects)
        level = self._create_projection(self.pattern.measured, depth)
        measured, predicted = level.fidelity, level.operator.forward(objects, ALL_FRAMES).abs()
        index = index_centre(level.operator.frame_shape, objects.device)
        error, previous = measured.compute_error(predicted), self.defects[..., *index]
        trusted = (
            ~previous if measured.lower_bounds is None else ~(previous | measured.lower_bounds)
        )
        stacks = error, torch.maximum(predicted, measured.amplitudes), trusted
        outliers = find_outliers(*(stack[0, 0].cpu().numpy() for stack in stacks))
        defects = to_tensor(outliers, bool, objects.device) | previous & keeps_suspects
        self.defects[..., *index] = defects
        changed, total = (error[mask].square().sum() for mask in (defects != previous, trusted))
        has_moved = abs(self.offset_px - previous_px).max() > RESOLUTION_PX
        return bool(has_moved or changed > SIGNIFICANT_FRACTION * total)

    def _create_projection(self, fidelity: DataFidelity, depth: int) -> CdiProjection:
        finest = CdiProjection.from_support(self.support[None, None], fidelity)
        return finest.with_offset(self.offset_px).downsample(2**depth)
