"""The Align tab: a live camera, and one key for each test pattern."""

from collections.abc import Callable
from functools import partial

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QHideEvent, QKeySequence, QShortcut
from PyQt6.QtWidgets import QButtonGroup, QCheckBox, QGridLayout, QLineEdit, QWidget

from labapp.alignment.loop import AlignmentFrame, AlignmentLoop, AlignmentSettings
from labapp.alignment.patterns import LED_PATTERNS
from labapp.gui import theme, widgets
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column, create_form, create_group, create_page, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.plan_form import PlanForm
from labapp.gui.saved_settings import bind_settings
from labapp.gui.views.beam import BeamViews
from labapp.gui.views.live import ResultViews
from labapp.gui.widgets import Button, Label, MainButton, NumberField
from labapp.profile import Profile
from labapp.reconstruction.live import LatestValue
from models.common.errors import LabError

PATTERNS = {
    "flat": ("F", "Flat", "A uniform phase: the focal spot"),
    "grating": ("G", "Grating", "A blazed grating: an off-axis spot"),
    "lens": ("L", "Lens", "The defocus lens of the Acquire tab"),
    "cross": ("C", "Cross", "Its arms are equal when the pattern is centred on the aperture"),
    "image": ("I", "Image", "One of the Acquire tab's images, with its lens"),
    "checkerboard": ("K", "Checkerboard", "Phases of 0 and π: four spots"),
    "letter": ("A", "Orientation target", "The letter F, which shows mirroring and rotation"),
    "led": ("E", "Single LED", "Indexed outwards from the axis"),
    "ring": ("R", "LED ring", "Indexed outwards from the axis"),
    "half": ("H", "Half array", "The top, right, bottom or left half of the LEDs"),
}
"""Each pattern's key, title and tooltip."""
ARROW_KEYS = {"Up": (0, -1), "Down": (0, 1), "Left": (1, -1), "Right": (1, 1)}
"""Each key's axis and sign."""


class AlignTab(QWidget):
    """Holds the bench while the live view runs. Nothing is recorded."""

    def __init__(
        self, controller: BenchController, form: PlanForm, edit_profile: Callable[[Profile], None]
    ) -> None:
        """`form` supplies the images and the lens; `edit_profile` receives a moved aperture."""
        super().__init__()
        self._controller, self._form, self._edit_profile = controller, form, edit_profile
        self._worker, self._profile = controller.create_worker("tiff"), controller.options.profile
        self._frames, self._pattern = LatestValue[AlignmentFrame | None](), "flat"
        self._loop: AlignmentLoop | None = None
        self.latest_frame: AlignmentFrame | None = None
        self.beam, self.status_label = BeamViews(), Label()
        self.results = ResultViews(controller, "align", self.beam.camera)
        self.index = NumberField(0, (0, 1e6), "Image, LED, ring or half (Page Up, Page Down)")
        tip = "Moves the pattern along {}, in SLM pixels (arrow keys; ten with Shift)"
        self.offsets = [NumberField(0, (-400, 400), tip.format(axis), "px") for axis in "yx"]
        self.exposure = NumberField(0, (0, 2000), "Auto exposure tracks the peak", "ms", 3, "auto")
        self.full_sensor, self.reconstruct = QCheckBox("Full sensor"), QCheckBox("Reconstruct")
        self.full_sensor.setToolTip("To find a beam outside the ROI")
        self.reconstruct.setToolTip("Reconstruct the live frames")
        self.save_button = Button("Save to profile…", self._save_offset, "As slm.stop_centre_px")
        self.start_button = MainButton("", self._toggle_live_view, "Nothing is recorded (Space)")
        self.snapshot_button = Button("Snapshot", self._save_snapshot, "Raw counts as TIFF (S)")
        self.pattern_buttons: dict[str, Button] = {}
        camera_options = create_row(self.full_sensor, self.reconstruct)
        offset_form = create_form({"Offset y, x": create_row(*self.offsets)})
        index_form = create_form({"Index": self.index})
        settings = create_column(
            create_group("Pattern", self._create_pattern_grid(), index_form),
            create_group("Aperture position", offset_form, self.save_button),
            create_group("Camera", create_form({"Exposure": self.exposure, "": camera_options})),
            None,
        )
        main = create_column(self.beam, self.results, self.status_label, stretch=[3, 2])
        self.setLayout(create_page(settings, [self.start_button, self.snapshot_button], main))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.results.hide()
        self.reconstruct.toggled.connect(self.results.setVisible)
        bind_settings("align", exposure_ms=self.exposure, reconstruct=self.reconstruct)
        for field in self.findChildren(NumberField):
            field.setKeyboardTracking(False)
            field.valueChanged.connect(self._apply_settings)
            for edit in field.findChildren(QLineEdit):
                edit.returnPressed.connect(self.setFocus)  # Restores the shortcuts.
        self.full_sensor.toggled.connect(self._apply_settings)
        self._bind_shortcuts()
        controller.changed.connect(self._update_controls)
        controller.closing.connect(self._stop_live_view)
        widgets.start_timer(widgets.REFRESH_INTERVAL_MS, self, self._poll_frame)
        self._update_controls()

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Leaving the tab releases the bench."""
        self._stop_live_view()
        super().hideEvent(event)

    def _create_pattern_grid(self) -> QGridLayout:
        grid, group = QGridLayout(), QButtonGroup(self)
        for index, (name, (key, title, tip)) in enumerate(PATTERNS.items()):
            button = Button(f"{title} ({key})", partial(self._select_pattern, name), tip)
            button.setCheckable(True)
            button.setChecked(name == self._pattern)
            group.addButton(button)
            grid.addWidget(button, *divmod(index, 2))
            self.pattern_buttons[name] = button
        return grid

    def _bind_shortcuts(self) -> None:
        actions: dict[str, Callable[[], None]] = {
            "Space": self.start_button.click,
            "S": self.snapshot_button.click,
            "PgUp": self.index.stepUp,
            "PgDown": self.index.stepDown,
        }
        actions |= {key: self.pattern_buttons[name].click for name, (key, *_) in PATTERNS.items()}
        for key, (axis, sign) in ARROW_KEYS.items():
            actions[key] = partial(self.offsets[axis].stepBy, sign)
            actions[f"Shift+{key}"] = partial(self.offsets[axis].stepBy, 10 * sign)
        for key, action in actions.items():
            QShortcut(QKeySequence(key), self).activated.connect(action)

    def _get_offset_px(self) -> tuple[int, int]:
        return int(self.offsets[0].value()), int(self.offsets[1].value())

    def _select_pattern(self, pattern: str) -> None:
        self._pattern = pattern
        self._apply_settings(start=True)

    def _toggle_live_view(self) -> None:
        if self._loop:
            self._stop_live_view()
        else:
            self._apply_settings(start=True)

    def _stop_live_view(self) -> None:
        if self._loop:
            self._loop.cancel()

    def _apply_settings(self, *_: object, start: bool = False) -> None:
        self._update_controls()
        if not (start or self._loop):
            return
        try:
            plan = self._form.get_plan()
        except LabError as error:
            self._controller.failed.emit(error)
            return
        pattern = self._pattern, int(self.index.value()), self._get_offset_px()
        camera = self.exposure.get_optional_value(), self.full_sensor.isChecked()
        settings = AlignmentSettings(*pattern, *camera, plan)
        if self._loop:
            self._loop.settings = settings
        else:
            self._loop = loop = AlignmentLoop(settings)
            job = partial(loop.execute, on_progress=lambda update: self._frames.put(update.preview))
            self._controller.start_job("The bench is being aligned.", job, self._release_loop)

    def _release_loop(self, _: None) -> None:
        self._loop = None

    def _poll_frame(self) -> None:
        if latest := self._frames.take():
            self.latest_frame = latest
            self.beam.show_frame(latest)
            self.snapshot_button.set_disabled_reason(None)
            if latest.measurement is None:
                self.results.clear_results("Needs the laser, and the axis on the sensor.")
            elif self.reconstruct.isChecked():
                self.results.live.requests.put(latest.measurement)

    def _save_snapshot(self) -> None:
        def save_frame(latest: AlignmentFrame) -> str:
            path = make_unique_path(f"{'simulated-' * latest.simulated}snapshot", ".tif")
            latest.save_snapshot(path)
            return f"Saved {path}"

        if self.latest_frame:
            self.status_label.clear()
            show_path = partial(self.status_label.set_message, colour=theme.GOOD)
            job = partial(save_frame, self.latest_frame)
            self._worker.submit_job(job, show_path, self._controller.failed.emit)

    def _save_offset(self) -> None:
        slm, (y, x) = self._profile.slm, self._get_offset_px()
        centre_px = slm.stop_centre_px[0] + y, slm.stop_centre_px[1] + x
        self._stop_live_view()
        self._edit_profile(self._profile.updated(slm=slm.updated(stop_centre_px=centre_px)))

    def _update_controls(self) -> None:
        controller, missing = self._controller, self._controller.missing
        if controller.options.profile != self._profile:  # Offsets are relative to the profile.
            self._profile = controller.options.profile
            for field in self.offsets:
                field.setValue(0)
        self.beam.camera.set_frame_scale(controller.frame_scale)
        reason = (None if self._loop else controller.busy_reason) or missing.get("camera")
        self.start_button.setText("Stop live view" if self._loop else "Start live view")
        self.start_button.set_disabled_reason(reason)
        for name, button in self.pattern_buttons.items():
            source_reason = missing.get("leds" if name in LED_PATTERNS else "slm")
            button.set_disabled_reason(reason or source_reason)
        self.snapshot_button.set_disabled_reason(None if self.latest_frame else "No frame yet.")
        reason = None if any(self._get_offset_px()) else "The offset is zero."
        if controller.calibration and "stop" in controller.calibration.findings:
            reason = "The calibration sets the aperture position. Recalibrate to change it."
        self.save_button.set_disabled_reason(reason)
