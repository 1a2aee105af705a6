"""The illumination of the simulated sensor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drivers.camera import CameraSettings, Roi
from drivers.simulated.panel import LiquidCrystalPanel
from drivers.slm import SlmSettings
from models.common.tensors import to_phasor
from models.optics.forward_model import BenchModel
from models.optics.geometry import Optics
from models.optics.objects import GREY_LEVELS, grey_to_phase
from models.optics.pupil import create_transmission
from models.optics.sensor import REFERENCE_COUNTS

REFERENCE_EXPOSURE_S = 0.002
"""The exposure at which the laser gives the reference protocol's counts."""
TIME_SAMPLE_COUNT = 4
OVERSAMPLING_RANGE = 3.5, 12.0
"""Outside it, the laser is adjusted so that the focus is as bright as at the nearer limit."""


class Scene(Protocol):
    def compute_signal(self, roi: Roi, start_s: float, end_s: float) -> Tensor:
        """Return the mean counts at unit gain, (rows, columns), integrated over the interval."""


def sample_times(start_s: float, end_s: float) -> NDArray[np.float64]:
    """Return the (TIME_SAMPLE_COUNT,) times in seconds that integrate over an exposure."""
    return start_s + (end_s - start_s) * (np.arange(TIME_SAMPLE_COUNT) + 0.5) / TIME_SAMPLE_COUNT


class FourierScene:
    """A laser, the SLM behind its aperture, and a Fourier lens in front of the camera."""

    def __init__(self, optics: Optics, slm: SlmSettings, camera: CameraSettings) -> None:
        self.panel = LiquidCrystalPanel(slm)
        self.power: Callable[[float], float] = lambda _time_s: 1.0
        """The laser's relative power as a function of time in seconds."""
        self.axis_px: tuple[float, float] = camera.axis_px
        oversampling = optics.order_px / slm.object_px
        power_factor = float(oversampling / np.clip(oversampling, *OVERSAMPLING_RANGE)) ** 2
        self._counts_per_s = power_factor * REFERENCE_COUNTS / REFERENCE_EXPOSURE_S
        pupil = create_transmission(slm.create_aperture(), slm.object_px).to(torch.complex64)
        depth = (-255 if slm.inverted else 255) / slm.grey_for_2pi
        response = to_phasor(grey_to_phase(GREY_LEVELS * depth))
        self._get_model = lru_cache(1)(
            lambda window, shift_px: BenchModel(optics.order_px, window, pupil, response, shift_px)
        )

    def compute_signal(self, roi: Roi, start_s: float, end_s: float) -> Tensor:
        patterns = np.stack([self.panel.get_grey_levels(t) for t in sample_times(start_s, end_s)])
        if (patterns == patterns[0]).all():
            patterns = patterns[:1]
        row, column = self.axis_px
        shift_px = row - roi.top - roi.rows // 2, column - roi.left - roi.columns // 2
        intensity = self._get_model(roi[2:], shift_px).predict_intensity(torch.from_numpy(patterns))
        counts = self._counts_per_s * self.power(start_s) * (end_s - start_s)
        return (intensity[0] if len(intensity) == 1 else intensity.mean(0)).mul_(counts)
