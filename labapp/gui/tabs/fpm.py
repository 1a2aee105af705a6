"""The FPM tab: the live view, the illumination, the acquisition and its reconstruction."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtGui import QHideEvent
from PyQt6.QtWidgets import QCheckBox, QStackedWidget, QWidget

from labapp.acquisition.capture import AcquiredFrame
from labapp.acquisition.modes.leds import get_region_leds_mm
from labapp.alignment.live_dpc import LiveDpc, LiveDpcImage
from labapp.bench import Bench
from labapp.gui import theme, widgets
from labapp.gui.bench_controller import BenchController
from labapp.gui.file_preview import is_foreign_stack, read_file_summary
from labapp.gui.fpm_form import FpmForm
from labapp.gui.job_panel import JobPanel
from labapp.gui.layouts import create_column, create_form, create_group, create_page, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.run_panel import RunPanel
from labapp.gui.saved_settings import bind_settings
from labapp.gui.views.image import CameraView
from labapp.gui.views.live_dpc import LiveDpcViews
from labapp.gui.views.microscope_result import MicroscopeResultViews
from labapp.gui.widgets import Button, Label
from labapp.plan import LED_MODES
from labapp.reconstruction.adjustment import MicroscopeResult
from labapp.reconstruction.files import reconstruct
from labapp.reconstruction.live import LatestValue
from models.common.errors import LabError
from models.common.progress import Progress, ProgressCallback
from models.lpr.dpc.illumination import plan_half_illumination
from models.lpr.fpm.illumination import MIN_OVERLAP, plan_illumination
from models.optics.microscope import FloatArray


class FpmTab(QWidget):
    """`acquisition` or the live view can run at the same time as `job`, the reconstruction."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self._controller, self.form = controller, FpmForm()
        self._live: LiveDpc | None = None
        self._live_images = LatestValue[LiveDpcImage | None]()
        self.acquisition = run = RunPanel(controller, self.form, "Acquire and reconstruct")
        open_button = Button("Reconstruct file…", self._browse_files, "A stack with its geometry")
        self.job = JobPanel(controller, "iterations", open_button)
        self.denoiser = widgets.create_denoiser_field("fpm")
        self.live_button = Button("", self._toggle_live_view, "Phase and defocus, by DPC")
        self.full_sensor = QCheckBox("Full sensor")
        self.full_sensor.setChecked(True)
        self.full_sensor.setToolTip("To choose the ROI on the image; the ROI alone is faster")
        bind_settings("fpm", full_sensor=self.full_sensor)
        self.camera, self.led_map = CameraView(), pg.PlotWidget()
        self.led_map.setAspectLocked()
        self.led_map.invertY()
        self.live_views, self.result = LiveDpcViews(), MicroscopeResultViews(controller)
        self._pages, self._result_page = QStackedWidget(), self._create_result_page()
        self._pages.addWidget(self._result_page)
        self._pages.addWidget(self.live_views)
        main = create_column(
            self._pages, run.progress_layout, self.job.progress_layout, stretch=[1]
        )
        live = create_group(
            "Live view", create_row(self.live_button, self.full_sensor, stretch=[1])
        )
        solver = create_group("Reconstruction", create_form({"Denoiser": self.denoiser}), self.job)
        settings = create_column(live, self.form, solver, None)
        self.setLayout(create_page(settings, [run.estimate_label, run], main))
        run.started.connect(self.result.clear_result)
        run.previewed.connect(self._show_frame)
        run.completed.connect(self.reconstruct_file)
        self.job.previewed.connect(self.result.show_estimate)
        self.live_views.region_chosen.connect(self.form.set_region)
        controller.closing.connect(self._stop_live_view)
        for signal in (self.form.changed, self.full_sensor.toggled, controller.changed):
            signal.connect(self._apply_plan)
        widgets.start_timer(widgets.REFRESH_INTERVAL_MS, self, self._poll_live_image)
        self._apply_plan()

    def reconstruct_file(self, source: Path) -> None:
        """Reconstruct the stack `source` into a new file beside it."""

        def solve_stack(on_progress: ProgressCallback) -> tuple[dict[str, Any], MicroscopeResult]:
            def render_preview(progress: Progress[Any]) -> None:
                on_progress(replace(progress, preview=progress.preview and progress.preview()))

            out = make_unique_path(f"{source.stem}-result", directory=source.parent)
            summary = reconstruct(source, out, "lpr", watch=render_preview, **options)
            return summary, MicroscopeResult.read(out)

        def show_result(outcome: tuple[dict[str, Any], MicroscopeResult]) -> None:
            summary, result = outcome
            self.result.show_result(result)
            text = f"The {'simulated ' * summary['simulated']}result is in {summary['file']}"
            self.job.show_outcome(
                f"Reconstructed on {summary['runtime']}. {text}", not summary["not_fitting"]
            )

        self.result.clear_result()
        denoiser, device = self.denoiser.get_selection(), self._controller.options.device
        options: dict[str, Any] = {"denoiser": denoiser, "device": device}
        self.job.start_job(solve_stack, show_result, "Nothing was reconstructed.")

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Leaving the tab releases the bench."""
        self._stop_live_view()
        super().hideEvent(event)

    def _create_result_page(self) -> QWidget:
        page, result = QWidget(), self.result
        leds = create_column(Label("LEDs by NA: bright and dark field", wraps=False), self.led_map)
        top = create_row(leds, result.amplitude, result.phase, stretch=[1, 1, 1])
        bottom = create_row(self.camera, result.spectrum, result.pupil, stretch=[1, 1, 1])
        page.setLayout(create_column(top, bottom, result, stretch=[1, 1]))
        return page

    def _browse_files(self) -> None:
        if path := widgets.ask_for_file(self, "FPM stack", ""):
            with suppress(LabError):  # The tab that suits the file reports the error.
                if not is_foreign_stack(path) and read_file_summary(path).mode in LED_MODES:
                    self.reconstruct_file(path)
                    return
            self._controller.open_requested.emit(path)

    def _show_frame(self, latest: AcquiredFrame) -> None:
        frame = latest.capture.frame
        self.camera.show_counts(frame.counts, frame.exposure_s, self.acquisition.full_scale)

    def _toggle_live_view(self) -> None:
        if self._live:
            self._stop_live_view()
            return
        try:
            plan = self.form.get_plan()
        except LabError as error:
            self._controller.failed.emit(error)
            return
        self._live = LiveDpc(plan, self.full_sensor.isChecked(), self._controller.options.device)
        self.live_views.clear_images()
        job = partial(self._live.execute, on_progress=lambda p: self._live_images.put(p.preview))
        self._controller.start_job(
            "Stop the microscope's live view first.", job, self._end_live_view
        )

    def _stop_live_view(self) -> None:
        if self._live:
            self._live.cancel()

    def _end_live_view(self, _: None) -> None:
        self._live = None
        self._live_images.take()

    def _poll_live_image(self) -> None:
        if latest := self._live_images.take():
            self.live_views.show_latest(latest)

    def _apply_plan(self) -> None:
        def plan_leds(bench: Bench) -> tuple[FloatArray, NDArray[np.bool_], str, bool]:
            """Return the arguments of `_show_leds`."""
            arguments = bench.profile.microscope, get_region_leds_mm(plan, bench)
            if plan.mode == "dpc":
                led_na = plan_half_illumination(*arguments).led_na
                text = f"{len(led_na)} LEDs, up to NA {np.hypot(*led_na.T).max():.3f}"
                return led_na, np.ones(len(led_na), bool), text, True
            leds = plan_illumination(plan.illumination, *arguments)
            text = f"{len(leds.leds)} LEDs, {leds.overlap:.0%} overlap, "
            text += f"synthetic NA {leds.synthetic_na:.2f}"
            return leds.led_na, leds.is_bright_field, text, leds.overlap >= MIN_OVERLAP

        controller, label = self._controller, self.form.coverage_label
        reason = controller.busy_reason or controller.missing.get("camera")
        self.live_button.set_disabled_reason(
            None if self._live else reason or controller.missing.get("leds")
        )
        self.live_button.setText("Stop live view" if self._live else "Start live view")
        self._pages.setCurrentWidget(self.live_views if self._live else self._result_page)
        with suppress(LabError):  # The run's estimate shows the error.
            plan = self.form.get_plan()
            if self._live:
                self._live.plan, self._live.full_sensor = plan, self.full_sensor.isChecked()
            controller.submit_query(
                plan_leds, lambda leds: self._show_leds(*leds), lambda _: label.clear()
            )

    def _show_leds(
        self, led_na: FloatArray, is_bright: NDArray[np.bool_], text: str, is_solvable: bool
    ) -> None:
        self.form.coverage_label.set_message(text, theme.TEXT if is_solvable else theme.BAD)
        self.led_map.clear()
        brushes = [theme.CAUTION if flag else theme.DIM for flag in is_bright]
        positions = led_na[:, ::-1]
        self.led_map.plot(positions, pen=None, symbolSize=6, symbolBrush=brushes, symbolPen=None)
        na = self._controller.options.profile.microscope.na
        pupil_edge = na * np.exp(1j * np.linspace(0, 2 * np.pi, 65))
        self.led_map.plot(pupil_edge.real, pupil_edge.imag, pen=theme.GOOD)
