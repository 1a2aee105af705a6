"""The job panel of an acquisition, which also estimates a run and resumes one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QTimer, pyqtSignal

from labapp.acquisition.estimate import estimate_run
from labapp.acquisition.run import Run, RunOutcome
from labapp.bench import Bench
from labapp.gui import theme
from labapp.gui.banner import format_error
from labapp.gui.bench_controller import BenchController
from labapp.gui.job_panel import JobPanel
from labapp.gui.plan_form import RunForm
from labapp.gui.widgets import Button, Label, MainButton, ask_for_file
from labapp.storage.atomic_write import get_free_bytes
from models.common.errors import LabError

DEBOUNCE_MS = 250


class RunPanel(JobPanel):
    """Acquires the plan of a `RunForm`. Its previews are `AcquiredFrame`s."""

    started = pyqtSignal()
    completed = pyqtSignal(Path)

    def __init__(self, controller: BenchController, form: RunForm, title: str) -> None:
        tip = "Acquire the missing frames of an interrupted dataset"
        resume_button = Button("", self._resume_run, tip)
        start_button = MainButton(title, self._start_plan, "Start the acquisition")
        super().__init__(controller, "frames", start_button, resume_button)
        self.resume_button, self.estimate_label = resume_button, Label()
        self._form, self._is_announced, self.full_scale = form, False, 0
        self.run: Run | None = None
        self._interrupted_path: Path | None = None
        self._debounce_timer = QTimer(self)
        self._debounce_timer.setSingleShot(True)
        self._debounce_timer.timeout.connect(self._estimate_run)
        for signal in (form.changed, controller.changed):
            signal.connect(self._schedule_estimate)
        self._schedule_estimate()

    def _schedule_estimate(self) -> None:
        self._debounce_timer.start(DEBOUNCE_MS)
        for button in (self.start_button, self.resume_button):
            button.set_disabled_reason(self._controller.busy_reason)
        self.resume_button.setText("Resume acquisition" + "…" * (not self._interrupted_path))
        self._form.setEnabled(not self.control)

    def _estimate_run(self) -> None:
        def format_estimate(bench: Bench) -> str:
            estimate = estimate_run(bench, plan, path)
            return f"{'Simulated: ' * estimate.simulated}{estimate}"

        try:
            plan, path = self._form.get_plan(), self._form.get_output_path()
        except LabError as error:
            self._reject_plan(error)
        else:
            show_estimate = self.estimate_label.set_message
            self._controller.submit_query(format_estimate, show_estimate, self._reject_plan)

    def _reject_plan(self, error: Exception) -> None:
        if not self._debounce_timer.isActive():  # Otherwise the plan has changed since.
            self.estimate_label.set_message(format_error(error).splitlines()[0], theme.BAD)
            self.start_button.set_disabled_reason(format_error(error))

    def _start_plan(self) -> None:
        if self._debounce_timer.isActive():  # An outdated estimate would stay during the run.
            self._estimate_run()
        try:
            plan, path = self._form.get_plan(), self._form.get_output_path()
            self._start_run(partial(Run, plan=plan, path=path))
        except LabError as error:
            self._controller.failed.emit(error)

    def _resume_run(self) -> None:
        """Reopen the devices first, since one may have been reconnected."""
        if path := self._interrupted_path or ask_for_file(self, "Interrupted dataset"):
            self._start_run(partial(Run.resuming, path=path), reopen=True)

    def _start_run(self, create_run: Callable[[Bench], Run], reopen: bool = False) -> None:
        def prepare_run(bench: Bench) -> Run:
            self.run, self.full_scale = create_run(bench), bench.camera.full_scale
            return self.run

        self.run, self._is_announced = None, False
        self.started.emit()
        self.start_bench_job("A dataset is being acquired.", prepare_run, self._end_run, reopen)

    def _show_status(self, *details: str) -> None:
        if self.control and (run := self.run):
            if not self._is_announced and run.begun and run.path.exists():
                self._is_announced = True
                self._controller.recording_started.emit(run.path)
            super()._show_status(f"{get_free_bytes(run.path) / 1e9:.0f} GB free")

    def _end_run(self, outcome: RunOutcome | None) -> None:
        self._form.advance_output_path()
        if not (self.run and self.run.begun):  # An earlier run can still be resumed.
            self.show_outcome("Nothing was acquired.", False)
            return
        path, is_complete = self.run.path, bool(outcome and outcome.complete)
        self._interrupted_path = None if is_complete else path
        message = "Stopped; the acquired frames are saved."
        if outcome:
            counts = f"{outcome.frames_done:,} of {outcome.frames_planned:,}"
            message = f"{counts} {'simulated ' * outcome.simulated}frames are in {outcome.path}"
            if outcome.frames_unconfirmed:
                message += f"; {outcome.frames_unconfirmed:,} are unconfirmed, and will be retaken"
        self.show_outcome(message, is_complete)
        if self._is_announced:
            self._controller.recording_finished.emit(path)
        if is_complete:
            self.completed.emit(path)
