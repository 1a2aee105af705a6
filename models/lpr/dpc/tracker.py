"""DPC of a stream of frames, fast enough to focus by."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.tensors import to_tensor
from models.lpr.dpc.orientation import PATCH_PX, run_trial, search_orientation
from models.lpr.dpc.projection import MAX_UNEXPLAINED
from models.lpr.dpc.pupil_fit import PupilEstimator, has_structure
from models.optics.microscope import Shape2D
from models.optics.microscope_modes import DpcGeometry
from models.optics.weak_object import WeakObjectFilter, compute_contrast

_FOCUS_TOLERANCE = 0.1  # in units of `PupilEstimator.depth_m`


class DpcImage(NamedTuple):
    """The weak-object solution of one set of frames."""

    phase: NDArray[np.float32]
    """(2 * rows, 2 * columns), in radians."""
    defocus_m: float | None
    """None if the frames show no sample."""
    fits: bool
    """Whether the forward model explained the frames when the pupil was last fitted."""


class _Model(NamedTuple):
    estimator: PupilEstimator
    inverse: WeakObjectFilter
    fits: bool


class DpcTracker:
    """Measures the defocus of every set of frames, and inverts it with the last fitted pupil.

    Once the focus has settled at a new value, the pupil is fitted again on another thread. So is
    the LEDs' orientation, until it is known.
    """

    def __init__(self, geometry: DpcGeometry, shape: Shape2D, device: torch.device) -> None:
        self._geometry, self._device, self._orientation = geometry, device, geometry.led_orientation
        self._get_estimator = cache(
            lambda orientation: PupilEstimator(geometry.orient_leds(orientation), shape, device)
        )
        self._model: _Model | None = None
        self._pending: Future[_Model] | None = None
        self._fitted_m = self._previous_m = math.inf
        self._executor = ThreadPoolExecutor(1, "dpc")

    def invert_frames(self, intensities: NDArray[np.floating]) -> DpcImage:
        """Return the image of `intensities` (frames, rows, columns), in counts above dark."""
        contrast = compute_contrast(to_tensor(intensities, np.float32, self._device))
        if self._pending and self._pending.done():
            self._model, self._pending = self._pending.result(), None
        is_first = self._model is None
        estimator, inverse, fits = self._model = self._model or self._fit_model(contrast)
        defocus_m = estimator.estimate_defocus(contrast) if has_structure(contrast) else None
        if defocus_m is not None and not self._pending:
            tolerance_m = _FOCUS_TOLERANCE * estimator.depth_m
            if abs(defocus_m - self._previous_m) < tolerance_m < abs(defocus_m - self._fitted_m):
                self._pending = self._executor.submit(self._fit_model, contrast)
            if is_first or self._pending:
                self._fitted_m = defocus_m
        self._previous_m = math.inf if defocus_m is None else defocus_m
        return DpcImage(inverse.invert_contrast(contrast).imag.cpu().numpy(), defocus_m, fits)

    def close(self) -> None:
        """Wait for a fit that is under way."""
        self._executor.shutdown()

    def _fit_model(self, contrast: Tensor) -> _Model:
        top, left = (max(size - PATCH_PX, 0) // 2 for size in contrast.shape[1:])
        patch = contrast[:, top : top + PATCH_PX, left : left + PATCH_PX]
        patch = patch - patch.mean((1, 2), keepdim=True)
        if self._orientation:
            trial = run_trial(patch, self._geometry, self._orientation)
        else:
            trial = search_orientation(patch, self._geometry)
        if trial.unexplained <= MAX_UNEXPLAINED / 2 and has_structure(patch):
            self._orientation = trial.orientation
        estimator = self._get_estimator(trial.orientation)
        inverse = estimator.create_filter(estimator.estimate_pupil(contrast))
        return _Model(estimator, inverse, trial.unexplained <= MAX_UNEXPLAINED)
