"""The Stacks tab: describe and reconstruct the frames of another program."""

import stat
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtWidgets import QCheckBox, QPlainTextEdit, QSlider, QWidget

from labapp.gui import theme, widgets
from labapp.gui.bench_controller import BenchController
from labapp.gui.file_preview import format_lines, read_result_images
from labapp.gui.job_panel import JobPanel
from labapp.gui.layouts import create_column, create_form, create_group, create_page, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.stack_form import STACK_FILTER, StackForm, substitute_field_titles
from labapp.gui.stack_preview import StackPreview, read_stack_preview
from labapp.gui.views.image import ImageView
from labapp.gui.widgets import Button, Label, MainButton
from labapp.importers.hints import StackHints
from labapp.reconstruction.files import reconstruct
from labapp.storage.atomic_write import OutputFile
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback
from models.measurement import Array
from models.result import ReconstructionResult

EDIT_DELAY_MS = 400
"""From the last edit of the form to reading the stack again."""
PREVIEW_INTERVAL_S = 0.2
VERDICT_COLOURS = {"good": theme.GOOD, "doubtful": theme.CAUTION, "wrong": theme.BAD}
UNLISTED_SETTINGS = {"denoiser", "seed", "method", "refine", "real", "modality", "geometry_note"}
"""They are shown elsewhere, and are not what the solver found."""
MIN_PHASE_AMPLITUDE = 0.03
"""Relative to the peak of a CDI result. The phase of darker pixels is noise, and is not drawn."""


class StacksTab(QWidget):
    """Reads the stack on a worker after each edit, so that the form shows what is still missing."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self._controller, self._reader = controller, controller.create_worker("stack reader")
        self.path: Path | None = None
        self.preview = StackPreview({})
        self.summary: dict[str, Any] = {}
        """Of the result that is shown."""
        self._hints: StackHints | None = None
        """None unless the stack was read with the form's current values."""
        self._request_count = 0
        self.form, self.name_label = StackForm(), Label("No stack is open.", theme.DIM)
        self.message_label = Label("Open a file or a directory, or drop one on the window.")
        self.open_button = Button("File…", self._browse_files, "A stack, or one image of a series")
        self.directory_button = Button("Directory…", self._browse_directories, "An image a frame")
        self.real, self.denoiser = QCheckBox(), widgets.create_denoiser_field("stacks")
        self.real.setToolTip("The object is real and non-negative")
        self.seed = widgets.NumberField(0, (0, 9999), "Of CDI's random starts")
        self.result_button = Button("Open result", self._open_result, "To export it")
        start_button = MainButton("Reconstruct", self._reconstruct_stack, "To a new file")
        self.job = JobPanel(controller, "iterations", start_button, self.result_button)
        self.frame, self.amplitude = ImageView("Frame", "inferno"), ImageView("Amplitude", "grey")
        self.phase, self.details = ImageView("Phase, rad", "viridis"), QPlainTextEdit()
        self.details.setReadOnly(True)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self._edit_timer = QTimer(self)
        self._edit_timer.setSingleShot(True)
        self._create_layout()
        self._edit_timer.timeout.connect(self._request_preview)
        self.form.changed.connect(self._handle_edit)
        self.slider.valueChanged.connect(self._show_frame)
        self.job.previewed.connect(self._show_estimate)
        self.job.changed.connect(self._update_controls)
        self._update_controls()

    def open_stack(self, path: Path) -> None:
        """Show `path` with an empty form. If it cannot be read, the current stack stays open."""

        def show_stack(preview: StackPreview) -> None:
            self.path = path
            self._request_count += 1
            self._edit_timer.stop()
            self.name_label.set_message(path.name)
            self.form.clear_fields()
            self.job.status_label.clear()
            self.slider.setValue(0)
            self._show_preview(StackHints(), preview)

        if self.job.busy_reason:
            self._controller.failed.emit(InputError("Cancel the running reconstruction first."))
            return
        job = partial(read_stack_preview, path, StackHints())
        self._reader.submit_job(job, show_stack, self._controller.failed.emit)

    def _create_layout(self) -> None:
        heading = create_row(self.name_label, self.open_button, self.directory_button, stretch=[1])
        rows = create_form({"Denoiser": self.denoiser, "Real object": self.real, "Seed": self.seed})
        settings = create_column(heading, self.form, create_group("Reconstruction", rows), None)
        source = create_column(self.frame, self.slider, self.details, stretch=[3, 0, 2])
        images = create_row(source, self.amplitude, self.phase, stretch=[3, 4, 4])
        main = create_column(self.message_label, images, self.job.progress_layout, stretch=[0, 1])
        self.setLayout(create_page(settings, [self.job], main))

    def _browse_files(self) -> None:
        if path := widgets.ask_for_file(self, "Open", STACK_FILTER):
            self._controller.open_requested.emit(path)

    def _browse_directories(self) -> None:
        if path := widgets.ask_for_directory(self, "Open a directory of frames"):
            self.open_stack(path)

    def _handle_edit(self) -> None:
        self._hints = None
        self._request_count += 1
        self._edit_timer.start(EDIT_DELAY_MS)
        self._update_controls()

    def _request_preview(self) -> None:
        def show_current(preview: StackPreview) -> None:
            if request_number == self._request_count:
                self._show_preview(hints, preview)
                if preview.modality != previous_modality:  # other fields now apply
                    self._handle_edit()

        assert self.path
        previous_modality = self.preview.modality
        try:
            hints = self.form.get_hints(self._controller.options.profile)
        except InputError as error:
            self._show_preview(None, replace(self.preview, error=error))
            return
        request_number, job = self._request_count, partial(read_stack_preview, self.path, hints)
        self._reader.submit_job(job, show_current, self._controller.failed.emit)

    def _show_preview(self, hints: StackHints | None, preview: StackPreview) -> None:
        self.preview, self._hints = preview, None if preview.error else hints
        self.form.show_preview(preview)
        self._clear_result()
        if preview.error:
            message = substitute_field_titles(str(preview.error))
            self.message_label.set_message(message, theme.CAUTION)
        self.slider.setMaximum(max(len(preview.frames) - 1, 0))
        self._show_frame()
        self._update_controls()

    def _clear_result(self) -> None:
        self.summary, details = {}, self.preview.details
        for view in (self.amplitude, self.phase):
            view.show_image(None)
        self.details.setPlainText("\n".join(format_lines(details)))
        if details:
            message = f"Read {details['dataset']} as {details['modality'].upper()}."
            self.message_label.set_message(message)

    def _show_frame(self) -> None:
        if not (frames := self.preview.frames):
            self.frame.show_image(None)
            return
        image = np.nan_to_num(frames[index := self.slider.value()], posinf=0, neginf=0) * 1.0
        if is_spectrum := self.preview.modality in ("cdi", "cdp"):
            image = np.log10(image.clip(1e-7 * image.max() or 1))
        self.frame.show_autoscaled(image, "log10, " * is_spectrum + f"{index + 1} of {len(frames)}")
        if self.summary and self.preview.details.get("frames_as") == "objects":
            self._request_result(index)

    def _reconstruct_stack(self) -> None:
        def solve_stack(on_progress: ProgressCallback) -> dict[str, Any]:
            next_preview_s = 0.0

            def render_preview(progress: Progress[Any]) -> None:
                nonlocal next_preview_s
                if is_due := progress.preview and time.monotonic() >= next_preview_s:
                    next_preview_s = time.monotonic() + PREVIEW_INTERVAL_S
                preview = progress.preview() if progress.preview and is_due else None
                on_progress(replace(progress, preview=preview))

            out = _choose_result_path(path)
            return reconstruct(path, out, hints=hints, watch=render_preview, **options)

        assert self.path
        path, hints = self.path, self._hints
        options: dict[str, Any] = {
            "denoiser": self.denoiser.get_selection(),
            "real": self.real.isChecked(),
            "seed": int(self.seed.value()) if self.preview.modality == "cdi" else None,
            "led_orientation": self.form.get_led_orientation(),
            "device": self._controller.options.device,
        }
        self._clear_result()
        self.job.start_job(solve_stack, self._show_summary, "Nothing was reconstructed.")

    def _show_estimate(self, estimate: ReconstructionResult) -> None:
        self._show_images("unfinished", (estimate.amplitude, estimate.phase))

    def _show_images(self, caption: str, images: tuple[Array, Array]) -> None:
        amplitude, phase = np.nan_to_num(images)
        if self.preview.modality == "cdi":
            phase = np.where(amplitude >= MIN_PHASE_AMPLITUDE * amplitude.max(), phase, np.nan)
        for view, image in ((self.amplitude, amplitude), (self.phase, phase)):
            view.show_autoscaled(image, caption)
            view.show_scale_bar(self.summary.get("settings", {}).get("pixel_m"))

    def _request_result(self, index: int) -> None:
        def show_current(images: tuple[Array, Array]) -> None:
            if self.summary is summary:
                self._show_images(f"object {index + 1}" if summary["objects"] > 1 else "", images)

        summary = self.summary
        job = partial(read_result_images, Path(summary["file"]), index)
        self._reader.submit_job(job, show_current, self._controller.failed.emit)

    def _show_summary(self, summary: dict[str, Any]) -> None:
        self.summary, verdict = summary, summary["verdict"]
        is_separate = self.preview.details.get("frames_as") == "objects"
        subject = f"worst of {summary['objects']} results" if is_separate else "result"
        message = f"The {subject} is {verdict}: residual {summary['misfit']:.1%}."
        notes = summary["settings"].get("geometry_note"), summary["advice"]
        advice = substitute_field_titles(" ".join(filter(None, notes)))
        self.message_label.set_message(f"{message} {advice}".rstrip(), VERDICT_COLOURS[verdict])
        settings = {k: v for k, v in summary["settings"].items() if k not in UNLISTED_SETTINGS}
        details = {"solver": settings, "input": self.preview.details}
        self.details.setPlainText("\n".join(format_lines(details)))
        self._request_result(self.slider.value() if is_separate else 0)
        simulated = "simulated " * summary["simulated"]
        self.job.show_outcome(f"The {simulated}result is in {summary['file']}")
        self._update_controls()

    def _open_result(self) -> None:
        self._controller.open_requested.emit(Path(self.summary["file"]))

    def _update_controls(self) -> None:
        busy = self.job.busy_reason if self.path else "No stack is open."
        incomplete = None if self._hints else "The form is incomplete, or is being checked."
        self.job.start_button.set_disabled_reason(busy or incomplete)
        self.result_button.set_disabled_reason(None if self.summary else "Reconstruct it first.")
        self.form.setHidden(not self.path)
        self.form.setEnabled(not self.job.busy_reason)
        self.seed.setEnabled(self.preview.modality == "cdi")


def _choose_result_path(source: Path) -> Path:
    """Return a new path beside `source`, or in the output directory if that one is read-only."""
    stem, directory = f"{source.stem}-result", source.parent
    if directory.stat().st_mode & stat.S_IWUSR:
        with suppress(InputError):
            return OutputFile(make_unique_path(stem, directory=directory)).path
    return make_unique_path(stem)
