"""The Calibrate tab: all steps or a single one, and each step's plots."""

from collections.abc import Collection
from functools import partial

from matplotlib.figure import Figure
from PyQt6.QtGui import QColor
from PyQt6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from calibration.procedure import STEPS
from calibration.record import Calibration, StepResult
from labapp.calibration_run import STEP_TITLES, CalibrationRun
from labapp.export.figures import draw_plot
from labapp.gui import theme
from labapp.gui.bench_controller import BenchController
from labapp.gui.job_panel import JobPanel
from labapp.gui.layouts import create_column, create_group, create_page, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.views.chart import Chart
from labapp.gui.widgets import Button, Label, MainButton, ask_for_file

MARKS = {"good": ("✓", theme.GOOD), "doubtful": ("!", theme.CAUTION), "failed": ("✗", theme.BAD)}
PLOTS_PER_ROW = 3


class CalibrateTab(QWidget):
    """Shows the calibration in use, or the one that is being measured."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self._controller, self._active_calibration = controller, controller.calibration
        self.chart, self._results = Chart(), dict[str, StepResult]()
        self.state_label, self.result_label, self.steps = Label(), Label(), QListWidget()
        self._items = {name: QListWidgetItem(self.steps) for name in STEP_TITLES}
        self.steps.setCurrentRow(0)
        self.steps.currentRowChanged.connect(self._show_step)
        tip = "Run every step for the SLM and the camera: about 280 frames"
        start_button = MainButton("Calibrate", lambda: self._run_steps(STEPS), tip)
        self.job = job = JobPanel(controller, "frames", start_button)
        tip = "Run only the selected step. For the LEDs, insert a sample with fine detail"
        self.step_button = Button("Run this step", lambda: self._run_steps([self._get_step()]), tip)
        self.load_button = Button("Load file…", self._load_file, "Use a saved calibration")
        settings = create_column(create_group("Calibration", self.state_label, self.steps), None)
        actions = job, create_row(self.step_button, self.load_button)
        main = create_column(self.result_label, self.chart, job.progress_layout, stretch=[0, 1])
        self.setLayout(create_page(settings, actions, main))
        job.previewed.connect(self._show_preview)
        controller.changed.connect(self._show_bench_state)
        self._show_bench_state()
        self._show_calibration(controller.calibration)

    def _get_step(self) -> str:
        return list(STEP_TITLES)[self.steps.currentRow()]

    def _run_steps(self, steps: Collection[str]) -> None:
        def show_outcome(result: Calibration | None) -> None:
            if result and not result.failures:
                self.job.show_outcome(f"Calibrated, {result.verdict}. In use, and saved in {path}")
            else:
                self.job.show_outcome("Stopped. The previous calibration stays in use.", False)

        path, device = make_unique_path("calibration"), self._controller.options.device
        create_run = partial(CalibrationRun, path=path, steps=steps, device=device)
        self.job.start_bench_job("The bench is being calibrated.", create_run, show_outcome)

    def _load_file(self) -> None:
        if path := ask_for_file(self, "Calibration"):
            reason = "A calibration is being loaded."
            self._controller.start_job(reason, lambda bench: bench.set_calibration(str(path)))

    def _show_preview(self, calibration: Calibration) -> None:
        """Select the last step whose plots have changed."""
        previous, self._results = self._results, calibration.findings
        for name, result in reversed(calibration.findings.items()):
            if name not in previous or result.plots != previous[name].plots:
                self.steps.setCurrentItem(self._items[name])
                break
        self._show_calibration(calibration)

    def _show_bench_state(self) -> None:
        controller, calibration = self._controller, self._controller.calibration
        colour = theme.GOOD if calibration else theme.CAUTION
        self.state_label.set_message(controller.calibration_state, colour)
        for button in (self.job.start_button, self.step_button, self.load_button):
            button.set_disabled_reason(controller.busy_reason)
        if calibration is not self._active_calibration:
            self._active_calibration = calibration
            self._show_calibration(calibration)

    def _show_calibration(self, calibration: Calibration | None) -> None:
        self._results = results = calibration.findings if calibration else {}
        for name, item in self._items.items():
            mark, colour = MARKS[results[name].verdict] if name in results else ("·", theme.DIM)
            item.setText(f"{mark}  {STEP_TITLES[name]}")
            item.setForeground(QColor(colour))
        self._show_step()

    def _show_step(self) -> None:
        def draw_plots(figure: Figure) -> None:
            for index, plot in enumerate(plots, 1):
                shape = -(-len(plots) // PLOTS_PER_ROW), min(len(plots), PLOTS_PER_ROW)
                draw_plot(figure.add_subplot(*shape, index), plot)

        if result := self._results.get(self._get_step()):
            colour = theme.TEXT if result.verdict == "good" else MARKS[result.verdict][1]
            self.result_label.set_message(result.text, colour)
        else:
            self.result_label.set_message("This step has not been run.", theme.DIM)
        plots = result.plots if result else []
        self.chart.redraw_figure(draw_plots)
