"""The simulated liquid crystal inside the aperture."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Roi
from drivers.slm import Grey, SlmSettings

REFRESH_HZ = 60.0
RELAXATION_S = 0.012


class _Transition(NamedTuple):
    time_s: float
    initial: NDArray[np.float32]
    target: NDArray[np.float32]


class LiquidCrystalPanel:
    """Latches a pattern at the next refresh, then relaxes towards it exponentially."""

    def __init__(self, settings: SlmSettings, margin_px: int = 0) -> None:
        """It covers the object and `margin_px` around it; the SLM's border pixels repeat."""
        self.relaxation_s = RELAXATION_S
        roi = Roi.around(settings.stop_centre_px, settings.object_px + 2 * margin_px)
        self._rows, self._columns = (
            np.arange(span.start, span.stop).clip(0, size - 1)
            for span, size in zip(roi.slices, settings.shape_px, strict=True)
        )
        blank = np.zeros(roi[2:], np.float32)
        self._history = deque([_Transition(-math.inf, blank, blank)], maxlen=16)

    def send_pattern(self, grey: Grey, time_s: float) -> float:
        """Output `grey`, of the SLM's shape, at `time_s`; return the time it becomes visible."""
        visible_s = (math.floor(time_s * REFRESH_HZ + 1e-6) + 1) / REFRESH_HZ
        target = grey[self._rows].take(self._columns, 1).astype(np.float32)
        self._history.append(_Transition(visible_s, self._compute_levels(visible_s), target))
        return visible_s

    def get_grey_levels(self, time_s: float) -> Grey:
        """Return the effective grey levels at `time_s`, of the object and its margin."""
        return self._compute_levels(time_s).round().astype(np.uint8)

    def _compute_levels(self, time_s: float) -> NDArray[np.float32]:
        history = list(self._history)
        latest = next((entry for entry in reversed(history) if entry.time_s <= time_s), history[0])
        decay = math.exp(-max(time_s - latest.time_s, 0) / self.relaxation_s)
        return latest.target + (latest.initial - latest.target) * decay
