"""The images of an FPM or DPC result, and the controls that refocus and flatten it."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QCheckBox, QSlider, QWidget

from labapp.gui import theme, widgets
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.views.image import ImageView
from labapp.gui.widgets import Button, Label, NumberField
from labapp.reconstruction.adjustment import Adjustment, MicroscopeResult
from labapp.storage.atomic_write import OutputFile
from labapp.storage.layout import Arrays
from models.result import ReconstructionResult

SLIDER_STEP_COUNT = 200
"""On each side of zero."""
SLIDER_RANGE = 8
"""In units of the camera pixel squared over the wavelength: about two depths of field."""


class MicroscopeResultViews(QWidget):
    """Holds the controls and `fit_label`; the tab positions the four image views."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self._controller, self._worker = controller, controller.create_worker("adjustment")
        self._result: MicroscopeResult | None = None
        self._shown: tuple[MicroscopeResult | None, Adjustment] = None, Adjustment()
        self._step_um = 1.0
        self.amplitude = ImageView("Amplitude", "grey")
        self.phase = ImageView("Phase, rad", "viridis")
        self.spectrum = ImageView("Spectrum, log10", "inferno")
        self.pupil = ImageView("Pupil phase, rad", "CET-D4")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(-SLIDER_STEP_COUNT, SLIDER_STEP_COUNT)
        self.distance = NumberField(0, (-1e5, 1e5), "Moves the plane of focus, in air", "µm", 2)
        self.flatten = QCheckBox("Flatten phase")
        self.flatten.setToolTip("Remove the tilt and curvature of the background's phase")
        self.save_button = Button("Save adjusted", self._save_adjusted, "To a new file beside it")
        open_button = Button("Open result…", self._browse_files, "An FPM or DPC result")
        self.fit_label = Label()
        controls = self.slider, self.distance, self.flatten, self.save_button, open_button
        row = create_row(Label("Refocus", wraps=False), *controls, stretch=[0, 1])
        self.setLayout(create_column(row, self.fit_label))
        self.slider.valueChanged.connect(lambda step: self.distance.setValue(step * self._step_um))
        self.distance.valueChanged.connect(self._request_images)
        self.flatten.toggled.connect(self._request_images)
        self.clear_result()

    def open_file(self, path: Path) -> None:
        """Read and show the result file `path`."""
        self._worker.submit_job(partial(MicroscopeResult.read, path), self.show_result, self._fail)

    def clear_result(self) -> None:
        """Remove the images, and disable the controls."""
        self._set_result(None)
        for view in (self.amplitude, self.phase, self.spectrum, self.pupil):
            view.show_image(None)
        self.amplitude.title.setText("Amplitude")
        self.fit_label.clear()

    def show_estimate(self, estimate: ReconstructionResult) -> None:
        """Show an iterate of a running reconstruction."""
        self.amplitude.show_autoscaled(estimate.amplitude, "unfinished")
        self.phase.show_autoscaled(estimate.phase, "unfinished")

    def show_result(self, result: MicroscopeResult) -> None:
        """Show `result`, with its fit. `flatten` keeps its state, and the focus is reset."""
        self.clear_result()
        arrays, attributes, field = result.arrays, result.attributes, result.field
        settings = attributes["settings"]
        camera_pixel_m = field.pixel_m * settings.get("upsampling", 1)
        range_m = SLIDER_RANGE * camera_pixel_m**2 / attributes["wavelength_m"]
        self._step_um = range_m * 1e6 / SLIDER_STEP_COUNT
        self.distance.setSingleStep(self._step_um)
        self._show_images(result, arrays)
        self._shown = result, Adjustment()
        self._set_result(result)
        if "pupil" in arrays:
            pupil, spectrum = arrays["pupil"], arrays["spectrum"]
            self.spectrum.show_autoscaled(np.log10(spectrum + 1e-6 * spectrum.max()))
            self.pupil.show_autoscaled(np.where(abs(pupil) > 0.1, np.angle(pupil), np.nan))
        channels = settings.get("colours") or [settings]
        foci = ", ".join(
            f"{c.get('colour', '')} {c['defocus_m'] * 1e6:+.1f}".strip() for c in channels
        )
        quality = "Relative" if arrays["fits"] else "High"
        notes = filter(None, (attributes.get("advice"), settings.get("geometry_note")))
        text = " ".join([f"{quality} residual {arrays['misfit']:.1%}; defocus {foci} µm.", *notes])
        self.fit_label.set_message(text, theme.TEXT if arrays["fits"] else theme.BAD)

    def _browse_files(self) -> None:
        if path := widgets.ask_for_file(self, "FPM or DPC result"):
            self.open_file(path)

    def _set_result(self, result: MicroscopeResult | None) -> None:
        self._result = result
        for control in (self.slider, self.distance, self.flatten):
            control.setEnabled(bool(result))
        self.distance.setValue(0)
        self._request_images()

    def _get_adjustment(self) -> Adjustment:
        return Adjustment(refocus_um=self.distance.value(), flatten_phase=self.flatten.isChecked())

    def _request_images(self) -> None:
        """One computation at a time, so that a fast drag skips positions."""
        result, adjustment = request = self._result, self._get_adjustment()
        self.slider.blockSignals(True)
        self.slider.setValue(round(adjustment.refocus_um / self._step_um))
        self.slider.blockSignals(False)
        is_adjusted = result and adjustment != Adjustment()
        self.save_button.set_disabled_reason(
            None if is_adjusted else "Refocus or flatten a result."
        )
        if result and request != self._shown and not self._worker.pending_count:
            self._shown, job = request, partial(result.compute_arrays, adjustment)
            self._worker.submit_job(job, partial(self._show_adjusted, result), self._fail)

    def _show_adjusted(self, result: MicroscopeResult, arrays: Arrays) -> None:
        if result is self._result:
            self._show_images(result, arrays)
        self._request_images()

    def _show_images(self, result: MicroscopeResult, arrays: Arrays) -> None:
        field = result.field
        if field.colours:
            self.amplitude.title.setText("Colour")
            self.amplitude.show_image(arrays["colour"])
        else:
            self.amplitude.show_autoscaled(arrays["amplitude"])
        self.phase.show_autoscaled(
            arrays["phase"], "".join(field.colours[field.reference_index :][:1])
        )
        for view in (self.amplitude, self.phase):
            view.show_scale_bar(field.pixel_m)

    def _save_adjusted(self) -> None:
        def write_file() -> dict[str, Any]:
            path = make_unique_path(f"{result.path.stem}-adjusted", directory=result.path.parent)
            return result.write_adjusted(OutputFile(path), adjustment)

        def show_summary(summary: dict[str, Any]) -> None:
            self.fit_label.set_message(f"The adjusted result is in {summary['file']}", theme.GOOD)
            self._request_images()

        assert self._result
        result, adjustment = self._result, self._get_adjustment()
        self._worker.submit_job(write_file, show_summary, self._fail)

    def _fail(self, error: Exception) -> None:
        self._controller.failed.emit(error)
        self._request_images()
