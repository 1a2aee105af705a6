"""Measurements and checks before the first frame of a new or resumed run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Roi
from drivers.exposure import INITIAL_EXPOSURE_S, AutoExposure, measure_peak
from labapp.acquisition.capture import Capture, CaptureRequest
from labapp.acquisition.frame_sync import verify_frame_sync
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.monitoring import Drift
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.storage import layout
from labapp.storage.dataset import Dataset
from models.common.errors import InputError, LabError
from models.common.progress import Progress, ProgressCallback
from models.optics.geometry import PAPER_GEOMETRY

OUTLIER_PIXEL_COUNT = 40
"""Auto-exposure ignores the brightest pixels: hot pixels and the zero order. Their number
grows with the square of a mode's `frame_scale`."""
DARK_FRAME_COUNT = 8
COMMON_EXPOSURE_RANGE = 0.25, 1.3
"""The reference uses the run's exposure if that is within these multiples of its own, since a
real camera pauses at each change."""


@dataclass(frozen=True)
class Baseline:
    """The fixed exposures of a run, and the initial frame of its reference pattern."""

    exposure_s: float
    reference_exposure_s: float
    reference: NDArray[np.float32]
    dark_counts: float
    request: CaptureRequest
    """The request for the reference, relative to `exposure_s`."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, mode: AcquisitionMode) -> Self:
        """Read the baseline that `dataset` was started with."""
        exposure_s, reference_s = dataset.header.exposure_s, dataset.header.reference_exposure_s
        dark_counts = float(np.median(dataset[layout.DARK][0]))
        request = replace(mode.codes[0], exposure_factor=reference_s / exposure_s)
        return cls(exposure_s, reference_s, dataset[layout.REFERENCE][:], dark_counts, request)

    def compute_drift(self, capture: Capture) -> Drift:
        """Return the drift in a `capture` of `request`."""
        return Drift.from_frames(self.reference, capture.centre, self.dark_counts, capture.bin_px)


@dataclass(frozen=True)
class Preflight:
    """The trial frames of a run of `mode`."""

    sequencer: CaptureSequencer
    mode: AcquisitionMode
    on_progress: ProgressCallback

    def measure_baseline(self, exposure_ms: float | None) -> tuple[float, float, layout.Arrays]:
        """Return the run's and the reference's exposure in seconds, and the arrays to store."""
        sequencer, mode, exposure_s = self.sequencer, self.mode, exposure_ms and exposure_ms / 1e3
        min_s, max_s = sequencer.bench.camera.exposure_range_s
        if exposure_s and not min_s <= exposure_s <= max_s:
            limits = f"{min_s * 1e3:g} to {max_s * 1e3:g} ms"
            raise InputError(f"This camera exposes for {limits}; `exposure_ms` is {exposure_ms:g}.")
        self.on_progress(Progress("choosing the exposure"))
        darks = [self._measure_dark(mode.darks[0], min_s)]
        dark_counts = float(np.median(darks[0][0]))
        reference_s = self._find_exposure(mode.codes[:1], dark_counts, INITIAL_EXPOSURE_S)
        if not exposure_s:
            exposure_s = mode.select_exposure(
                lambda requests: self._find_exposure(requests, dark_counts, reference_s / 4)
            )

        self.on_progress(Progress("checking the synchronisation"))
        verify_frame_sync(sequencer, mode.codes, reference_s, dark_counts)
        exposure_s = sequencer.trigger.set_exposure(exposure_s)
        if COMMON_EXPOSURE_RANGE[0] < exposure_s / reference_s < COMMON_EXPOSURE_RANGE[1]:
            reference_s = exposure_s
        darks += [self._measure_dark(request, exposure_s) for request in mode.darks[1:]]
        reference = sequencer.capture_frame(mode.codes[0], reference_s).centre
        frames, times_s = map(np.array, zip(*darks, strict=True))
        arrays = {layout.DARK: frames, layout.DARK_EXPOSURE_S: times_s, layout.REFERENCE: reference}
        return exposure_s, reference_s, arrays

    def verify_baseline(self, baseline: Baseline) -> None:
        """Before resuming, raise unless the reference is unchanged and frames are synchronised."""
        self.on_progress(Progress("checking the synchronisation"))
        capture = self.sequencer.capture_frame(baseline.request, baseline.exposure_s)
        if fault := baseline.compute_drift(capture).describe_fault():
            raise LabError(f"The bench is not as it was when this run began: {fault}.")
        exposure_s = baseline.reference_exposure_s
        verify_frame_sync(self.sequencer, self.mode.codes, exposure_s, baseline.dark_counts)

    def _find_exposure(
        self, requests: Sequence[CaptureRequest], dark_counts: float, initial_s: float
    ) -> float:
        def capture_mean_peak(exposure_s: float) -> float:
            captures = self.sequencer.capture_frames(requests, exposure_s)
            return fmean(self._measure_peak(one.frame.counts) for one in captures)

        rule = AutoExposure(self.sequencer.bench.camera, dark_counts)
        return rule.find_exposure(capture_mean_peak, initial_s)

    def _measure_peak(self, counts: NDArray[Any]) -> float:
        """Fewer outliers are ignored only in a smaller area, which has fewer hot pixels."""
        if (scale := self.mode.frame_scale) < 1:
            side_px = min(round(scale * PAPER_GEOMETRY.order_px), len(counts))
            counts = counts[Roi.around((len(counts) // 2,) * 2, side_px).slices]
        return measure_peak(counts, min(round(OUTLIER_PIXEL_COUNT * scale**2), counts.size // 100))

    def _measure_dark(self, request: CaptureRequest, exposure_s: float) -> tuple[Any, float]:
        """Return the mean float32 frame of `request`, and its actual exposure in seconds."""
        captures = self.sequencer.capture_repeats(request, exposure_s, 1 + DARK_FRAME_COUNT)[1:]
        mean = np.array([capture.frame.counts for capture in captures], np.float32).mean(0)
        return mean, captures[0].frame.exposure_s
