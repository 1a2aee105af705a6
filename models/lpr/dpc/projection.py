"""The data step of DPC, and the assessment of its result."""

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import to_tensor
from models.lpr.fpm.frames import compute_structure
from models.lpr.solver import Iterate
from models.optics.fpm import AberratedPupil, FpmImager
from models.optics.microscope_modes import DpcGeometry
from models.optics.weak_object import WeakObjectFilter, compute_contrast

MAX_UNEXPLAINED = 0.01
"""The fraction of the frames' structure that may remain in the residual."""
CAUSE = (
    "Focus the sample, and centre the LED array or calibrate it: labapp calibrate --steps leds. "
    "A thick or strongly scattering sample needs FPM."
)
_STEP = 0.8
_NOISE_STRUCTURE = 0.1
"""The most structure that the fit leaves in white noise, as a fraction of its variance."""


class DpcProjection:
    """Gauss-Newton steps on the log transmission, with the weak-object filter as the inverse.

    A step that raises the residual is undone and halved, so a strong object cannot diverge.
    """

    def __init__(
        self,
        contrast: Tensor,
        geometry: DpcGeometry,
        pupil: AberratedPupil,
        inverse: WeakObjectFilter,
    ) -> None:
        self._contrast, self._geometry = contrast, geometry
        self._pupil, self._filter = pupil, inverse
        self._weights = to_tensor(geometry.led_weights, np.float32, contrast.device)
        self.start = inverse.invert_onto_grid(contrast)[None, None]
        self._best, self._residual = torch.zeros_like(self.start), contrast
        self._step = contrast.new_tensor(_STEP)

    def project(self, objects: Tensor) -> Iterate:
        residual = self.compute_residual(objects)
        is_better = residual.norm() < 1.1 * self._residual.norm()  # Denoising raises it a little.
        self._best = objects.where(is_better, self._best)
        self._residual = residual.where(is_better, self._residual)
        self._step = self._step.where(is_better, self._step / 2)
        updated = self._best + self._step * self._filter.invert_onto_grid(self._residual)
        noise = self._residual.std().reshape(1, 1, 1, 1)
        return Iterate(updated, noise / 2, noise)  # Half of the contrast is the amplitude's.

    def constrain(self, objects: Tensor) -> Tensor:
        return objects

    def compute_residual(self, objects: Tensor) -> Tensor:
        """Return the measured contrast (frames, rows, columns) less that of `objects`."""
        geometry, (_, rows, columns) = self._geometry, self._contrast.shape
        optics = self._filter.grid_shape, geometry.pixel_m, self._pupil
        imager = FpmImager(objects[0, 0].exp(), *optics)
        predicted = torch.zeros_like(self._contrast)
        for led_na, weights in zip(geometry.led_na, self._weights.T, strict=True):
            predicted.addcmul_(imager.render_frame(led_na)[:rows, :columns], weights[:, None, None])
        return self._contrast - compute_contrast(predicted)

    def render_field(self, objects: Tensor) -> Tensor:
        """Return the complex transmission of the measured region."""
        return self._filter.crop_margin(objects[0, 0]).exp()


def compute_unexplained(residual: Tensor, contrast: Tensor) -> float:
    """Return the fraction of the structure of `contrast` that remains in `residual`."""
    remaining, measured = (compute_structure(images).mean() for images in (residual, contrast))
    excess = (remaining - _NOISE_STRUCTURE * residual.var()).clamp(min=0)
    return float(excess / (measured.clamp(min=0) + residual.var() + 1e-12))
