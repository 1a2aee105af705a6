"""The Datasets tab: browse, annotate, reconstruct and export a file."""

from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from labapp.export import EXPORT_KINDS, export
from labapp.export.report import write_report
from labapp.gui import theme, widgets
from labapp.gui.bench_controller import BenchController
from labapp.gui.file_preview import FileSummary, FramePreview, read_file_summary, read_frame_preview
from labapp.gui.job_panel import JobPanel
from labapp.gui.layouts import create_column, create_group, create_page, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.saved_settings import bind_settings
from labapp.gui.stack_form import STACK_FILTER
from labapp.gui.views.live import LiveViews
from labapp.gui.views.scrubber import Scrubber
from labapp.gui.widgets import Button, KeyedComboBox, Label, MainButton
from labapp.plan import LED_MODES
from labapp.reconstruction.files import reconstruct
from labapp.storage import layout, notes, results

RELOAD_INTERVAL_MS = 1000
FAILURE_MESSAGE = "Stopped; nothing was written."


class DatasetsTab(QWidget):
    """Reads on a worker, and reloads a dataset for as long as it is being written."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self._controller, self._reader = controller, controller.create_worker("reader")
        self.file: FileSummary | None = None
        self._preview_index: int | None = None
        """None if the preview must be read again."""
        self._has_measurement, self._result_paths = False, dict[Path, Path]()
        self.name_label = Label("Open a file, or drop one on the window.", theme.DIM)
        self.metadata, self.notes, self.note_edit = QPlainTextEdit(), QPlainTextEdit(), QLineEdit()
        for text_box in (self.metadata, self.notes):
            text_box.setReadOnly(True)
        self.notes.setMaximumHeight(80)
        self.note_edit.returnPressed.connect(self._add_note)
        self.views, self.scrubber = LiveViews(controller, "datasets"), Scrubber()
        self._pattern_title = self.views.pattern.title.text()
        self.open_button = Button("Open…", self._browse_files, "A dataset, a result or a stack")
        self.export_kind = KeyedComboBox({kind: title for kind, (title, _) in EXPORT_KINDS.items()})
        self.export_button = Button("Export", self._export_file, "To a new file beside this one")
        self.report_button = Button("Report", self._write_report, "Write and open the HTML report")
        self.result_button = Button("Open result", self._open_result, "To view or export it")
        tip = "With the method selected below the images, to a new file beside this one"
        start_button = MainButton("Reconstruct all", self._reconstruct_file, tip)
        self.job = JobPanel(controller, "objects", start_button, self.result_button)
        heading = create_row(self.name_label, self.open_button, stretch=[1])
        file_group = create_group("File", heading, self.metadata)
        notes_group = create_group("Notes", self.notes, self.note_edit)
        settings = create_column(file_group, notes_group, stretch=[1])
        outputs = create_row(self.export_kind, self.export_button, self.report_button, stretch=[1])
        main = create_column(self.views, self.scrubber, self.job.progress_layout, stretch=[1])
        self.setLayout(create_page(settings, [self.job, outputs], main))
        bind_settings("datasets", export=self.export_kind)
        self.scrubber.slider.valueChanged.connect(self._request_preview)
        self.job.changed.connect(self._update_controls)
        widgets.start_timer(RELOAD_INTERVAL_MS, self, self._reload_growing_file)
        self._update_controls()

    def open_file(self, path: Path) -> None:
        """Show `path`. If it cannot be read, the current file stays open."""
        self._reader.submit_job(partial(read_file_summary, path), self._show_file, self._show_error)

    def _browse_files(self) -> None:
        if path := widgets.ask_for_file(self, "Open", STACK_FILTER):
            self._controller.open_requested.emit(path)

    def _reload_growing_file(self) -> None:
        is_idle = self.isVisible() and not self._reader.pending_count
        if is_idle and self.file and self.file.metadata.get("state") == "being written":
            job = partial(read_file_summary, self.file.path)
            self._reader.submit_job(job, self._show_file, self._close_unreadable_file)

    def _show_error(self, error: Exception) -> None:
        self._controller.failed.emit(error)
        self._request_preview()

    def _close_unreadable_file(self, error: Exception) -> None:
        self.file = None
        self.name_label.set_message("The file can no longer be read.", theme.BAD)
        self._show_preview(FramePreview(""))
        self._controller.failed.emit(error)
        self._update_controls()

    def _show_file(self, file: FileSummary) -> None:
        previous, self.file = self.file, file
        simulated = file.metadata.get("simulated", False)
        colour = theme.CAUTION if simulated else theme.TEXT
        self.name_label.set_message(file.path.name + " (simulated)" * simulated, colour)
        _replace_text(self.metadata, file.format_metadata())
        _replace_text(self.notes, "\n".join(f"{time}  {text}" for time, text in file.notes[::-1]))
        self.scrubber.show_file(file)
        if not previous or previous.identity != file.identity:
            self._preview_index = None
            self.scrubber.slider.setValue(0)
            self._show_preview(FramePreview(""))
            if file.mode:
                self.views.select_method_for_mode(file.mode)
        elif not self._has_measurement or file.confirmed_count != previous.confirmed_count:
            self._preview_index = None
        self._request_preview()
        self._update_controls()

    def _request_preview(self) -> None:
        """One read at a time, so that fast scrubbing skips frames."""
        index = self.scrubber.slider.value()
        if self.file and index != self._preview_index and not self._reader.pending_count:
            self._preview_index, job = index, partial(read_frame_preview, self.file, index)
            self._reader.submit_job(job, self._show_preview, self._close_unreadable_file)

    def _show_preview(self, preview: FramePreview) -> None:
        views, self._has_measurement = self.views, bool(preview.measurement)
        colour = theme.BAD if preview.is_suspect else theme.TEXT
        self.scrubber.caption.set_message(preview.caption, colour)
        views.pattern.show_image(preview.pattern if preview.colour is None else preview.colour)
        views.pattern.title.setText(self._pattern_title if preview.colour is None else "Colour")
        if preview.frame:
            views.camera.show_counts(*preview.frame)
        else:
            views.camera.show_image(None)
        views.clear_results()
        views.reconstruction.show_image(preview.phase)
        if preview.measurement:
            views.live.requests.put(preview.measurement)
        self._request_preview()

    def _add_note(self) -> None:
        def append_note() -> FileSummary:
            notes.add_note(path, text)
            return read_file_summary(path)

        def restore_note(error: Exception) -> None:
            self.note_edit.setText(text)
            self._show_error(error)

        if self.file and (text := self.note_edit.text().strip()):
            path = self.file.path
            self.note_edit.clear()
            self._reader.submit_job(append_note, self._show_file, restore_note)

    def _reconstruct_file(self) -> None:
        def show_summary(summary: dict[str, Any]) -> None:
            self._result_paths[path] = out
            figures = [f"mean PSNR {summary['psnr_db']:.1f} dB"] if "psnr_db" in summary else []
            figures.append(f"{summary['not_fitting']} with a high residual")
            if rejected := summary.get("refused"):
                figures.append(f"{len(rejected)} rejected")
            message = f"Reconstructed on {summary['runtime']}: {', '.join(figures)}"
            advice = f" {summary['advice']}" if summary.get("advice") else ""
            self.job.show_outcome(f"{message}.{advice} The result is in {out}", not advice)
            self._update_controls()

        assert self.file
        path, method = self.file.path, "lpr" if self.file.mode in LED_MODES else None
        out = make_unique_path(f"{path.stem}-result", directory=path.parent)
        job = partial(reconstruct, path, out, **self.views.get_solver_options(method).model_dump())
        self.job.start_job(lambda callback: job(watch=callback), show_summary, FAILURE_MESSAGE)

    def _export_file(self) -> None:
        assert self.file
        path, kind = self.file.path, self.export_kind.currentData()
        out = make_unique_path(f"{path.stem}-{kind}", EXPORT_KINDS[kind][1], path.parent)
        job, message = partial(export, path, out, kind, False), f"Exported to {out}"
        self.job.start_job(job, lambda _: self.job.show_outcome(message), FAILURE_MESSAGE)

    def _write_report(self) -> None:
        def show_report(report_path: Path) -> None:
            self.job.show_outcome(f"The report is in {report_path}")
            widgets.open_externally(report_path)

        assert self.file
        path = self.file.path
        self.job.start_job(lambda _: write_report(path), show_report, FAILURE_MESSAGE)

    def _open_result(self) -> None:
        assert self.file
        self.open_file(self._result_paths[self.file.path])

    def _update_controls(self) -> None:
        file_format = self.file and self.file.format
        busy = self.job.busy_reason if self.file else "No file is open."
        result_reason = "This file is a reconstruction." if file_format == results.FORMAT else None
        format_reason = None if file_format == layout.FORMAT else "This needs a labapp dataset."
        self.job.start_button.set_disabled_reason(busy or result_reason)
        self.export_button.set_disabled_reason(busy or (None if result_reason else format_reason))
        self.report_button.set_disabled_reason(busy or format_reason)
        has_result = self.file and self.file.path in self._result_paths
        self.result_button.set_disabled_reason(None if has_result else "Reconstruct it first.")
        self.note_edit.setEnabled(not format_reason)
        self.note_edit.setPlaceholderText(format_reason or "Type a note, then press Enter")


def _replace_text(text_box: QPlainTextEdit, text: str) -> None:
    """Keep the scroll position."""
    if text != text_box.toPlainText() and (scroll_bar := text_box.verticalScrollBar()):
        position = scroll_bar.value()
        text_box.setPlainText(text)
        scroll_bar.setValue(position)
