"""The Train tab: a network's training, with its curves."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyqtgraph as pg
from PyQt6.QtWidgets import QWidget

from labapp.gui import theme
from labapp.gui.bench_controller import BenchController
from labapp.gui.job_panel import JobPanel
from labapp.gui.layouts import create_column, create_form, create_group, create_page
from labapp.gui.paths import make_unique_path
from labapp.gui.plan_form import ImagesField, PlanForm
from labapp.gui.saved_settings import bind_settings
from labapp.gui.widgets import Button, KeyedComboBox, MainButton, NumberField, PathField
from labapp.training import TrainingJob, TrainingResult, train
from models.common.errors import InputError, LabError
from models.common.training_loop import CurvePoint

SOURCES = {
    "flawed": "Random non-ideal benches",
    "calibrated": "The calibrated bench",
    "dataset": "An acquired dataset",
}
OBJECT_KINDS = {"phase-only": "Phase only", "magnitude-phase": "Magnitude and phase"}
PRESETS = {"compact": "Compact", "general": "Compact, general objects", "paper": "The paper's"}
PRESETS["unrolled"] = "Unrolled network"
FINE_TUNED = {"fashion-mnist": "Fashion-MNIST weights", "general": "General weights"}
FINE_TUNED |= {"unrolled": "Unrolled weights", "": "Nothing"}
CURVE_COLOURS = {"validation PSNR, dB": theme.GOOD, "loss": theme.CAUTION}


class TrainTab(QWidget):
    """Training uses no device of the bench, so it can run during an acquisition."""

    def __init__(
        self, controller: BenchController, form: PlanForm, use_weights: Callable[[str], None]
    ) -> None:
        """`form` supplies the grey levels and the lens; `use_weights` receives a trained file."""
        super().__init__()
        self._controller, self._form, self._weights_path = controller, form, ""
        self.source = KeyedComboBox(SOURCES, "Simulation uses the Acquire tab's levels and lens")
        self.images, self.objects = ImagesField("fashion-mnist:train"), KeyedComboBox(OBJECT_KINDS)
        self.dataset = PathField("Frames with their ground truth")
        self.preset = KeyedComboBox(PRESETS, "The paper's needs a GPU, and trains from scratch")
        self.initial_weights = KeyedComboBox(FINE_TUNED, "Fine-tuning needs far fewer steps")
        tip = "Auto is 1,200 for fine-tuning, else as for the shipped weights"
        self.steps = NumberField(0, (0, 1e7), tip, none_text="auto")
        path = make_unique_path("weights", ".safetensors")
        self.output_field = PathField("The weights to write", "Weights (*.safetensors)", path)
        rows = {
            "Training data": self.source,
            "Images": self.images,
            "Dataset": self.dataset,
            "Objects": self.objects,
            "Preset": self.preset,
            "Fine-tune": self.initial_weights,
            "Steps": self.steps,
            "File": self.output_field,
        }
        self._rows = create_form(rows)
        self._settings = create_group("Training", self._rows)
        start_button = MainButton("Train", self._start_training, "Resumes from any checkpoint")
        self.use_button = Button("Use in live view", lambda: use_weights(self._weights_path))
        self.use_button.set_disabled_reason("No weights have been trained yet.")
        self.job = JobPanel(controller, "steps", start_button, self.use_button)
        plots, self.curves = pg.GraphicsLayoutWidget(), []
        for row, (title, colour) in enumerate(CURVE_COLOURS.items()):
            plot = plots.addPlot(row, 0, labels={"left": title, "bottom": "step"})
            self.curves.append(plot.plot(pen=colour, symbol="o", symbolSize=5, symbolBrush=colour))
        main = create_column(plots, self.job.progress_layout)
        self.setLayout(create_page(create_column(self._settings, None), [self.job], main))
        bind_settings("train", source=self.source, images=self.images.box, objects=self.objects)
        bind_settings("train", dataset=self.dataset.edit)
        bind_settings("train", preset=self.preset, start=self.initial_weights, steps=self.steps)
        for signal in (
            self.source.currentIndexChanged,
            self.preset.currentIndexChanged,
            self.job.changed,
        ):
            signal.connect(self._update_form)
        self.preset.currentIndexChanged.connect(self._select_initial_weights)
        self.job.previewed.connect(self._show_curves)
        self._update_form()

    def _create_job(self) -> TrainingJob:
        source, controller = self.source.currentData(), self._controller
        if source == "calibrated" and not controller.calibration:
            raise InputError("The bench is not calibrated. Calibrate it, or select other data.")
        step_count = self.steps.get_optional_value()
        values: dict[str, Any] = {
            "out": self.output_field.get_path() or Path(),
            "recipe": {"preset": self.preset.currentData(), "steps": step_count},
            "weights": self.initial_weights.currentData() or None,
            "calibration": controller.calibration if source == "calibrated" else None,
            "device": controller.options.device,
        }
        if self.preset.currentData() == "unrolled":
            values["plan"] = {"images": self.images.get_source()}
        elif source != "dataset":
            objects, plan = self.objects.currentData(), self._form.get_plan()
            values |= {"objects": objects, "profile": controller.options.profile}
            keys = {"defocus_focal_mm"} | ({"phase_range"} if objects == "phase-only" else set())
            values["plan"] = plan.model_dump(include=keys) | {"images": self.images.get_source()}
        elif dataset_path := self.dataset.get_path():
            values["dataset"] = dataset_path
        else:
            raise InputError("Name the training dataset.")
        return TrainingJob.parse(values, "In the training settings")

    def _start_training(self) -> None:
        try:
            job = partial(train, self._create_job(), False)
        except LabError as error:
            self._controller.failed.emit(error)
        else:
            self._show_curves([])
            message = "Stopped. The same settings resume from the last checkpoint."
            self.job.start_job(job, self._show_result, message)

    def _show_result(self, result: TrainingResult) -> None:
        self._weights_path, before_db = str(result.path), result.validation_psnr_before_db
        self.use_button.set_disabled_reason(None)
        next_path = make_unique_path("weights", ".safetensors", result.path.parent)
        self.output_field.edit.setText(str(next_path))
        psnr = f"PSNR {result.validation_psnr_db:.1f} dB"
        change = f", from {before_db:.1f} dB" if before_db else ""
        message = f"On {result.validation_images} validation images: {psnr}{change}"
        self.job.show_outcome(f"{message}. Saved in {result.path}")

    def _show_curves(self, curve: list[CurvePoint]) -> None:
        points = list(curve)  # The training thread appends to it.
        lengths = {point.stage: point.step for point in points}
        starts = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
        steps = [starts[point.stage] + point.step for point in points]
        self.curves[0].setData(steps, [point.validation_psnr_db for point in points])
        self.curves[1].setData(steps, [point.loss for point in points])

    def _select_initial_weights(self) -> None:
        keys = {"compact": "fashion-mnist", "general": "general", "unrolled": "unrolled"}
        self.initial_weights.select_key(keys.get(self.preset.currentData(), ""))

    def _update_form(self) -> None:
        is_dataset = self.source.currentData() == "dataset"
        for field in (self.dataset, self.images, self.objects):
            self._rows.setRowVisible(field, is_dataset == (field is self.dataset))
        if is_unrolled := self.preset.currentData() == "unrolled":  # It suits any bench.
            self.source.select_key("flawed")
            self._rows.setRowVisible(self.objects, False)
        self.source.setEnabled(not is_unrolled)
        self._settings.setEnabled(not self.job.control)
