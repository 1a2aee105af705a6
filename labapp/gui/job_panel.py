"""The controls and the progress display of every long job."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QProgressBar, QWidget

from labapp.bench import Bench
from labapp.gui import theme
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column, create_row
from labapp.gui.widgets import REFRESH_INTERVAL_MS, Button, Label, start_timer
from labapp.jobs import CancelledError, JobControl
from labapp.reconstruction.live import LatestValue
from models.common.progress import Progress, ProgressCallback

STATUS_INTERVAL_MS = 100
STAGE_TITLES = {"sketch": "MLP stage"}
"""For the stages whose names are stored in files."""


class JobPanel(QWidget):
    """Starts, pauses and cancels one job at a time. The tab positions `progress_layout`."""

    changed = pyqtSignal()
    """A job started or finished."""
    on_preview: Callable[[Any], object] | None = None
    """Receives every preview, on the job's thread."""
    previewed = pyqtSignal(object)
    """The job's latest preview, on the GUI thread; older ones are skipped."""

    def __init__(
        self, controller: BenchController, unit: str, start_button: Button, *buttons: Button
    ) -> None:
        """`unit` names the job's steps; `buttons` go beside Pause and Cancel."""
        super().__init__()
        self._controller, self._unit, self.start_button = controller, unit, start_button
        self._worker = controller.create_worker(unit)
        self.pause_button = Button("Pause", self._toggle_pause, "Pause after the current step")
        self.cancel_button = Button("Cancel", self.cancel_job, "Stop after the current step")
        self.progress_bar, self.status_label = QProgressBar(), Label()
        self.progress_bar.setTextVisible(False)
        self.progress_bar.setFixedHeight(8)
        self.progress_layout = create_column(self.progress_bar, self.status_label)
        row = create_row(self.pause_button, self.cancel_button, *buttons)
        self.setLayout(create_column(start_button, row))
        controller.closing.connect(self.cancel_job)
        start_timer(STATUS_INTERVAL_MS, self, self._show_status)
        start_timer(REFRESH_INTERVAL_MS, self, self._emit_preview)
        self._set_control(None)

    @property
    def busy_reason(self) -> str | None:
        """Why no other job can start in this panel."""
        return "A job is running." if self.control else None

    def start_job[Result](
        self,
        job: Callable[[ProgressCallback], Result],
        on_success: Callable[[Result], object],
        failure_message: str,
    ) -> None:
        """Run `job` on the panel's worker. A job that is still running is cancelled."""
        self.cancel_job()
        self._set_control(control := JobControl())

        def report_progress(progress: Progress[Any]) -> None:
            control.report_and_check_cancelled(progress)
            self._store_preview(progress)

        def finish_job(callback: Callable[[Any], object], value: object) -> None:
            if self.control is control:
                self._finish_job(callback, value)

        def handle_error(error: Exception) -> None:
            if not isinstance(error, CancelledError):
                self._controller.failed.emit(error)
            finish_job(partial(self.show_outcome, is_complete=False), failure_message)

        on_result = partial(finish_job, on_success)
        self._worker.submit_job(partial(job, report_progress), on_result, handle_error)

    def start_bench_job(
        self,
        busy_reason: str,
        create_job: Callable[[Bench], Any],
        on_finished: Callable[[Any], object],
        reopen: bool = False,
    ) -> None:
        """Execute a `Run` or a `CalibrationRun`. `on_finished` receives None after an error."""

        def execute_job(bench: Bench) -> object:
            job = create_job(bench)
            self.control = job
            if self._is_cancelled:
                job.cancel()
            return job.execute(self._store_preview)

        self._set_control(JobControl())
        on_finished = partial(self._finish_job, on_finished)
        self._controller.start_job(busy_reason, execute_job, on_finished, reopen)

    def cancel_job(self) -> None:
        """Stop the running job, if any, at its next safe point."""
        self._is_cancelled = True
        if self.control:
            self.control.cancel()

    def show_outcome(self, message: str, is_complete: bool = True) -> None:
        """Replace the progress text with `message`."""
        if is_complete or not self.progress_bar.maximum():
            self.progress_bar.setRange(0, 1)
            self.progress_bar.setValue(int(is_complete))
        self.status_label.set_message(message, theme.GOOD if is_complete else theme.CAUTION)

    def _set_control(self, control: JobControl | None) -> None:
        self.control, self._is_cancelled, self._previews = control, False, LatestValue[Any]()
        self.start_button.set_disabled_reason(self.busy_reason)
        self.pause_button.setText("Pause")
        for button in (self.pause_button, self.cancel_button):
            button.set_disabled_reason(None if control else "No job is running.")
        self.changed.emit()

    def _finish_job(self, callback: Callable[[Any], object], value: object) -> None:
        self._show_status()
        self._emit_preview()
        self._set_control(None)
        callback(value)

    def _toggle_pause(self) -> None:
        if control := self.control:
            (control.resume if control.status.paused else control.pause)()
            self._show_status()

    def _store_preview(self, progress: Progress[Any]) -> None:
        if progress.preview is not None:
            self._previews.put(progress.preview)
            if self.on_preview:
                self.on_preview(progress.preview)

    def _emit_preview(self) -> None:
        if (preview := self._previews.take()) is not None:
            self.previewed.emit(preview)

    def _show_status(self, *details: str) -> None:
        if not self.control:
            return
        status = self.control.status
        self.pause_button.setText("Resume" if status.paused else "Pause")
        self.progress_bar.setRange(0, status.total)
        self.progress_bar.setValue(status.done)
        is_paused = status.paused or status.pause_reason
        reason = f": {status.pause_reason}" if status.pause_reason else ""
        stage = f"paused{reason}" if is_paused else STAGE_TITLES.get(status.stage, status.stage)
        parts = [stage[0].upper() + stage[1:]]
        if status.total:
            parts.append(f"{status.done:,} of {status.total:,}")
        if status.seconds_left is not None and not is_paused:
            time_left = timedelta(seconds=round(status.seconds_left))
            parts += [f"{status.per_second:.1f} {self._unit}/s", f"{time_left} left"]
        colour = theme.CAUTION if is_paused else theme.TEXT
        self.status_label.set_message("  ·  ".join([*parts, *details]), colour)
