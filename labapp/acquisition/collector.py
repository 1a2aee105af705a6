"""The acquisition loop: capture, validate, store and confirm each missing frame."""

import math
from collections import Counter, deque
from contextlib import closing, suppress
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from drivers.clock import sleep_for
from labapp.acquisition.capture import AcquiredFrame, Capture, CaptureRequest
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.monitoring import Drift, FrameValidator
from labapp.acquisition.preflight import Baseline
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.jobs import CancelledError
from labapp.storage import layout
from labapp.storage.dataset_writer import DatasetWriter, Row
from labapp.storage.layout import REFERENCE_INTERVAL_FRAMES, FrameFlag
from models.common.errors import LabError
from models.common.prefetch import map_prefetched
from models.common.progress import Progress, ProgressCallback

LIGHT_RECOVERY_TIMEOUT_S = 600.0
LIGHT_POLL_S, REPORTS_PER_POLL = 2.0, 20
MAX_BLOCK_RETRIES = 3
"""How often one block may be invalidated by a changed reference."""


class FrameCollector:
    """Acquires blocks of frames, each closed by a drift check.

    A suspect frame ends its block early. If the drift check then passes, the frame is retaken,
    and stored with its flags if it is still suspect, since the object is then the cause. A check
    that passes confirms the frames since the previous one. After one that fails, those frames
    stay on the disk, unconfirmed, until their retakes replace them.
    """

    def __init__(
        self,
        sequencer: CaptureSequencer,
        mode: AcquisitionMode,
        baseline: Baseline,
        writer: DatasetWriter,
        on_progress: ProgressCallback,
    ) -> None:
        self._sequencer, self._mode, self._baseline = sequencer, mode, baseline
        self._writer, self._on_progress, self._clock = writer, on_progress, sequencer.bench.clock
        self._is_stored = writer.initially_stored.copy()
        self._unconfirmed: list[int] = []
        self._next_flags = FrameFlag.RESUMED if self._is_stored.any() else FrameFlag(0)
        self._tolerated_flags = FrameFlag(0)
        self._retry_counts = Counter[int]()

    def collect_frames(self, confirmed: NDArray[np.bool_]) -> None:
        """Acquire each frame that is false in the (frames,) mask `confirmed`."""
        self._missing = deque(np.flatnonzero(~confirmed).tolist())
        if not self._missing:
            return
        try:
            self._seed_validator()
            while self._missing:
                self._recover_from_drift(self._acquire_until_fault())
        except CancelledError:
            with suppress(LabError):
                self._check_drift()
            raise

    def _seed_validator(self) -> None:
        """Capture a predecessor to compare the first frame with."""
        index, full_scale = self._missing[0], self._sequencer.bench.camera.full_scale
        self._block_index, capture = index // REFERENCE_INTERVAL_FRAMES, self._capture_frame(index)
        self._validator = FrameValidator(
            self._baseline.dark_counts, full_scale, capture, self._mode.frame_scale
        )
        self._recover_from_drift(self._check_drift())

    def _acquire_until_fault(self) -> Drift:
        """Pipeline the missing frames and their drift checks; return the last drift."""
        self._report_progress()
        blocks = groupby(self._missing, lambda index: index // REFERENCE_INTERVAL_FRAMES)
        indices = [index for _, block in blocks for index in (*block, None)]
        with closing(map_prefetched(self._create_request, indices)) as requests:
            captures = self._sequencer.capture_frames(requests, self._baseline.exposure_s)
            for index, capture in zip(indices, captures, strict=True):
                if index is None:
                    if (drift := self._record_drift(capture)).describe_fault():
                        break
                elif not self._store_if_valid(index, capture):
                    return self._check_drift()
        return drift

    def _create_request(self, index: int | None) -> CaptureRequest:
        """Return the request for frame `index`, or for the reference if it is None."""
        return self._baseline.request if index is None else self._mode.create_request(index)

    def _capture_frame(self, index: int | None) -> Capture:
        return self._sequencer.capture_frame(self._create_request(index), self._baseline.exposure_s)

    def _store_if_valid(self, index: int, capture: Capture) -> bool:
        self._block_index = index // REFERENCE_INTERVAL_FRAMES
        flags = self._validator.check_frame(capture)
        if flags & ~self._tolerated_flags:
            self._tolerated_flags |= flags
            self._next_flags |= FrameFlag.RETAKEN
            return False
        retaken = FrameFlag.RETAKEN if capture.retaken or self._is_stored[index] else 0
        self._store_frame(index, capture, flags | self._next_flags | retaken)
        self._is_stored[index], self._validator.previous = True, capture
        self._unconfirmed.append(self._missing.popleft())
        # Saturation stays tolerated, so a deliberately overexposed run retakes only one frame.
        self._tolerated_flags, self._next_flags = flags & FrameFlag.SATURATED, FrameFlag(0)
        self._report_progress(preview=AcquiredFrame(index, capture))
        return True

    def _store_frame(self, index: int, capture: Capture, flags: FrameFlag) -> None:
        frame, request = capture.frame, capture.request
        row: Row = {
            layout.FRAMES: frame.counts,
            layout.SHOWN_AT: capture.shown_at,
            layout.EXPOSED_AT: capture.exposed_at,
            layout.CAMERA_FRAME: frame.number,
            layout.CAMERA_TIME_S: math.nan if frame.camera_time_s is None else frame.camera_time_s,
            layout.EXPOSURE_S: frame.exposure_s,
            layout.SATURATED_PIXELS: self._validator.count_saturated_pixels(capture),
            layout.FLAGS: flags,
        }
        pattern = {} if request.pattern is None else {layout.PATTERNS: request.pattern}
        self._writer.add_frame(index, {**row, **pattern, **request.truth})

    def _recover_from_drift(self, drift: Drift) -> None:
        """Repeat the drift check until it passes; raise at the timeout or the retry limit."""
        deadline = self._clock.now() + LIGHT_RECOVERY_TIMEOUT_S
        while fault := drift.describe_fault():
            self._tolerated_flags = FrameFlag(0)
            if drift.is_power_in_range:
                self._retry_counts[self._block_index] += 1
                if self._retry_counts[self._block_index] > MAX_BLOCK_RETRIES:
                    raise LabError(f"Stopped because {fault}.")
                self._sequencer.trigger.arm_camera()  # Discards stale frames in the camera.
            elif self._clock.now() > deadline:
                raise LabError(f"For {LIGHT_RECOVERY_TIMEOUT_S / 60:g} minutes, {fault}.")
            else:
                for _ in range(REPORTS_PER_POLL):  # Each report is a chance to cancel.
                    self._report_progress(fault)
                    sleep_for(self._clock, LIGHT_POLL_S / REPORTS_PER_POLL)
            drift = self._check_drift()

    def _check_drift(self) -> Drift:
        return self._record_drift(self._capture_frame(None))

    def _record_drift(self, capture: Capture) -> Drift:
        """Store the reference's drift, and confirm or requeue the frames since the last check."""
        drift = self._baseline.compute_drift(capture)
        values = self._sequencer.epoch_s + self._clock.now(), drift.power, drift.shift_px
        names = layout.DRIFT_TIME, layout.DRIFT_POWER, layout.DRIFT_SHIFT_PX
        self._writer.write_values(self._block_index, dict(zip(names, values, strict=True)))
        if drift.describe_fault():
            self._missing.extendleft(reversed(self._unconfirmed))
        else:
            self._writer.confirm_frames(self._unconfirmed)
        self._unconfirmed = []
        return drift

    def _report_progress(
        self, pause_reason: str | None = None, preview: AcquiredFrame | None = None
    ) -> None:
        done, total = self._mode.count - len(self._missing), self._mode.count
        self._on_progress(Progress("acquiring", done, total, pause_reason, preview))
