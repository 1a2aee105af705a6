"""The live reconstruction of the latest frame, with the choice of method."""

from typing import Any

import numpy as np
from PyQt6.QtWidgets import QCheckBox, QWidget

from labapp.gui import theme, widgets
from labapp.gui.banner import format_error
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column, create_row
from labapp.gui.saved_settings import bind_settings
from labapp.gui.views.image import PHASE_TICKS, CameraView, ImageView
from labapp.gui.widgets import REFRESH_INTERVAL_MS, KeyedComboBox, Label, WeightsField, start_timer
from labapp.reconstruction.live import LiveReconstruction, LiveResult
from models.common.metrics import compute_psnr_db
from models.networks import get_weights_method
from models.options import SolverOptions

SHIPPED_WEIGHTS = {"fashion-mnist": "Fashion-MNIST", "general": "General"}
METHODS = {"auto": "Auto", "unrolled": "Unrolled network", "sisprnet": "SiSPRNet", "lpr": "LPR"}
METHOD_TIP = "Auto is SiSPRNet for the objects that it was trained on, else the unrolled network"
VERDICT_COLOURS = {"good": theme.GOOD, "doubtful": theme.CAUTION, "wrong": theme.BAD}


class ResultViews(QWidget):
    """Shows the reconstruction, ground truth and error of each measurement in `live.requests`."""

    def __init__(self, controller: BenchController, section: str, camera: CameraView) -> None:
        """The options are saved under `section`. `camera` gets the outline of the crop."""
        super().__init__()
        self._controller, self.camera, self.live = controller, camera, LiveReconstruction()
        self.reconstruction = ImageView("Reconstruction, rad", "viridis", PHASE_TICKS)
        self.truth = ImageView("Ground truth, rad", "viridis", PHASE_TICKS)
        self.error = ImageView("Error, rad", "CET-D4", {-1: "-1", 0: "0", 1: "1"})
        self.method = KeyedComboBox(METHODS, METHOD_TIP)
        self.refine = QCheckBox("Refine")
        self.refine.setToolTip("Fit SiSPRNet's output to the frame, through the forward model")
        self.weights = WeightsField(section, "weights", SHIPPED_WEIGHTS, "SiSPRNet's weights")
        self.unrolled_weights = WeightsField(section, "unrolled", {}, "The network's weights")
        self.denoiser = widgets.create_denoiser_field(section)
        self.runtime_label, self.fit_label = Label(), Label()
        # A fixed minimum, or each warning would resize all images.
        self.fit_label.setMinimumHeight(2 * self.fit_label.fontMetrics().lineSpacing() + 2)
        fields = self.weights, self.unrolled_weights, self.denoiser
        options = create_row(self.method, self.refine, *fields)
        options.addWidget(self.runtime_label, 1)
        images = create_row(self.reconstruction, self.truth, self.error, stretch=[1, 1, 1])
        self._column = create_column(images, options, self.fit_label, stretch=[1])
        self.setLayout(self._column)
        bind_settings(section, method=self.method, refine=self.refine)
        signals = self.method.currentIndexChanged, self.refine.toggled
        for signal in (*signals, *(f.changed for f in fields), controller.compute_device_changed):
            signal.connect(self._apply_options)
        controller.closed.connect(self.live.close)
        self._apply_options()
        start_timer(REFRESH_INTERVAL_MS, self, self._poll_result)

    def get_solver_options(self, method: str | None = None) -> SolverOptions:
        """Return the selected options for `method`, by default the selected one."""
        values: dict[str, Any] = {"method": method or self.method.currentData()}
        if values["method"] == "lpr":
            values["denoiser"] = self.denoiser.get_selection()
        elif values["method"] == "unrolled":
            values["weights"] = self.unrolled_weights.get_selection()
        else:
            values |= {"refine": self.refine.isChecked(), "weights": self.weights.get_selection()}
        return SolverOptions(device=self._controller.options.device, **values)

    def select_weights_file(self, path: str) -> None:
        """Switch to the network that the weights at `path` belong to."""
        method = get_weights_method(path)
        field = self.weights if method == "sisprnet" else self.unrolled_weights
        field.file.edit.setText(path)
        field.box.select_key("file")
        self.method.select_key(method)

    def select_method_for_mode(self, mode: str) -> None:
        """Select LPR for coded frames; for defocused ones, leave it for Auto."""
        if mode != "defocus":
            self.method.select_key("lpr")
        elif self.method.currentData() == "lpr":
            self.method.select_key("auto")

    def clear_results(self, reason: str = "") -> None:
        """Discard the pending requests, and show `reason` in place of a result."""
        self.live.discard_pending()
        self._clear_views(reason)

    def _clear_views(self, reason: str) -> None:
        for view in (self.reconstruction, self.truth, self.error):
            view.show_image(None)
        self.runtime_label.clear()
        self.fit_label.set_message(reason, theme.CAUTION)

    def _apply_options(self) -> None:
        method = self.method.currentData()
        for control in (self.refine, self.weights):
            control.setVisible(method in ("auto", "sisprnet"))
        self.unrolled_weights.setVisible(method == "unrolled")
        self.denoiser.setVisible(method == "lpr")
        self.live.options = self.get_solver_options()

    def _poll_result(self) -> None:
        if isinstance(result := self.live.results.take(), LiveResult):
            self._show_result(result)
        elif result:
            self._clear_views(f"No reconstruction. {format_error(result)}")

    def _show_result(self, result: LiveResult) -> None:
        phase, truth = result.phase, result.truth
        self.camera.show_crop(result.crop_px)
        self.reconstruction.show_image(phase, f"residual {result.misfit:.0%}")
        self.truth.show_image(truth, "unknown" * (truth is None))
        if truth is None:
            self.error.show_image(None)
        else:
            psnr_db = compute_psnr_db(phase, truth, mask=np.isfinite(phase))
            self.error.show_image(phase - truth, f"PSNR {psnr_db:.1f} dB")
        timing = result.progress_text or f"{result.milliseconds:.1f} ms/frame"
        piston = "; piston removed" * result.global_phase_removed
        if self.method.currentData() == "auto":
            timing = f"{METHODS.get(result.method, result.method)}: {timing}"
        self.runtime_label.set_message(f"{timing} on {result.runtime}{piston}", theme.DIM)
        if not result.progress_text:
            message = f"{result.verdict.capitalize()}. {result.advice}".rstrip()
            self.fit_label.set_message(message, VERDICT_COLOURS[result.verdict])


class LiveViews(ResultViews):
    """Adds the SLM's pattern and the camera's frame above the results."""

    def __init__(self, controller: BenchController, section: str) -> None:
        super().__init__(controller, section, CameraView())
        self.pattern = ImageView("SLM pattern, grey level", "grey", {0: "0", 255: "255"})
        self._column.insertLayout(0, create_row(self.pattern, self.camera, stretch=[1, 1]), 1)
