"""Pause, cancellation and status of a job, for use from other threads."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from models.common.progress import Progress

RATE_SAMPLE_COUNT = 50


class CancelledError(Exception):
    """Unwinds a job that was cancelled."""


@dataclass(frozen=True)
class JobStatus:
    """A job's latest `Progress`, without the preview, and its rate in steps per second."""

    stage: str
    done: int
    total: int
    paused: bool
    """Whether `JobControl.pause` is in effect."""
    per_second: float | None
    pause_reason: str | None = None
    """Set while the job waits for an external condition."""

    @property
    def seconds_left(self) -> float | None:
        """The remaining time of the stage, if the rate is known."""
        return (self.total - self.done) / self.per_second if self.per_second else None


class JobControl:
    """Pause and cancellation are requests, which take effect at the job's next check."""

    def __init__(self) -> None:
        self._unpaused, self._cancelled = threading.Event(), threading.Event()
        self._unpaused.set()
        self._lock = threading.RLock()  # A signal handler may cancel inside `record_progress`.
        self._progress: Progress[Any] = Progress("starting")
        self._samples: deque[tuple[float, int]] = deque(maxlen=RATE_SAMPLE_COUNT)

    def pause(self) -> None:
        """Block the job at its next check, unless it is cancelled."""
        with self._lock:
            if not self._cancelled.is_set():
                self._unpaused.clear()

    def resume(self) -> None:
        """End a pause."""
        self._unpaused.set()

    def cancel(self) -> None:
        """Stop the job at its next check, even if it is paused."""
        with self._lock:
            self._cancelled.set()
            self._unpaused.set()

    @property
    def status(self) -> JobStatus:
        """A snapshot of the job's state."""
        with self._lock:
            last, rate, paused = self._progress, None, not self._unpaused.is_set()
            if self._samples:
                start_s, start_count = self._samples[0]
                if last.done > start_count and (elapsed_s := self._samples[-1][0] - start_s):
                    rate = (last.done - start_count) / elapsed_s
            return JobStatus(last.stage, last.done, last.total, paused, rate, last.pause_reason)

    def record_progress(self, progress: Progress[Any]) -> None:
        """Update `status`. A new stage or a pause restarts the measurement of the rate."""
        with self._lock:
            if progress.stage != self._progress.stage or self._progress.pause_reason:
                self._samples.clear()
            self._progress = progress
            self._samples.append((time.perf_counter(), progress.done))

    def report_and_check_cancelled(self, progress: Progress[Any]) -> None:
        """A `ProgressCallback` through which any job can be paused and cancelled."""
        self.record_progress(progress)
        self.wait_or_raise_if_cancelled()

    def wait_or_raise_if_cancelled(self) -> None:
        """Block while the job is paused, and raise `CancelledError` if it is cancelled."""
        if not self._unpaused.is_set():
            self._unpaused.wait()
            with self._lock:
                self._samples.clear()
        if self._cancelled.is_set():
            raise CancelledError
