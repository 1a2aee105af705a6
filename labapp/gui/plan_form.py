"""The forms that define a run's plan and output file."""

from pathlib import Path

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QGroupBox, QSizePolicy, QWidget

from labapp.gui import theme
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import FormRows, create_form, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.saved_settings import bind_settings, load_setting, save_setting
from labapp.gui.widgets import BrowseButton, KeyedComboBox, Label, NumberField, PathField
from labapp.plan import MAX_FRAMES, Plan
from models.common.errors import InputError

MODES = {"defocus": "Defocus", "cdp": "Coded masks (CDP)"}


class ImagesField(QWidget):
    """An image source: Fashion-MNIST, a directory or a file."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.box = QComboBox()
        self.box.setEditable(True)
        self.box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.box.addItems(f"fashion-mnist:{split}" for split in ("sample", "test", "train"))
        self.box.setCurrentText(source)
        self.box.setToolTip("Fashion-MNIST, a directory of PNG, JPEG or TIFF images, or a file")
        self.setLayout(create_row(self.box, BrowseButton(self._browse_directories)))

    def get_source(self) -> str:
        """Return the text, without the quotes of Windows' "Copy as path"."""
        return self.box.currentText().strip().strip('"')

    def _browse_directories(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Directory of images"):
            self.box.setCurrentText(directory)


class RunForm(QGroupBox):
    """The exposure and the output file, below the rows that a subclass passes to `_add_rows`."""

    changed = pyqtSignal()

    def __init__(self, stem: str) -> None:
        """`stem` begins the default file name, and is the section of the saved settings."""
        super().__init__("Plan")
        self._stem = stem
        tip = "Auto exposure is set from a sample of the frames, then locked"
        self.exposure = NumberField(0, (0, 15_000), tip, "ms", 2, none_text="auto")
        self.output_field = PathField("The dataset to write", output_path=make_unique_path(stem))

    def get_plan(self) -> Plan:
        """Return the validated plan, or raise `InputError`."""
        raise NotImplementedError

    def get_output_path(self) -> Path:
        """Return the dataset's path, or raise `InputError` if the field is empty."""
        if not (path := self.output_field.get_path()):
            raise InputError("Name a file for the dataset.")
        return path

    def advance_output_path(self) -> None:
        """Propose a new name in the same directory, if the output file now exists."""
        if (path := self.output_field.get_path()) and path.exists():
            save_setting("window/folder", str(path.resolve().parent))
            self.output_field.edit.setText(str(make_unique_path(self._stem, directory=path.parent)))

    def _add_rows(self, rows: FormRows, **saved: QCheckBox | QComboBox | NumberField) -> None:
        self._rows = create_form({**rows, "Exposure": self.exposure, "File": self.output_field})
        self.setLayout(self._rows)
        bind_settings(self._stem, exposure_ms=self.exposure, **saved)
        for field in self.findChildren(NumberField):
            field.valueChanged.connect(self.changed)
        for box in self.findChildren(QComboBox):
            box.currentTextChanged.connect(self.changed)
        self.output_field.edit.textChanged.connect(self.changed)


class PlanForm(RunForm):
    """The plan of a run that displays objects on the SLM."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__("dataset")
        self._controller, plan = controller, Plan()
        self.mode = KeyedComboBox(MODES, "One frame for each image, or one for each mask")
        self.images = ImagesField(plan.images)
        self.count = NumberField(0, (0, MAX_FRAMES), "The number of images", none_text="all")
        tip = "Grey level for {}; level g is the phase 2πg/255 - π"
        self.grey_low = NumberField(plan.phase_range.grey_low, (0, 255), tip.format("black"))
        self.grey_high = NumberField(plan.phase_range.grey_high, (0, 255), tip.format("white"))
        tip = "Focal length of the lens that each object is multiplied by"
        focal_mm = controller.options.profile.resolve_defocus_mm()
        self.defocus = NumberField(focal_mm, (-1e6, 1e6), tip, "mm", 1)
        self.auto_defocus = QCheckBox("auto")
        self.auto_defocus.setToolTip("The lens that suits the profile's optics and aperture")
        self.auto_defocus.setChecked(not load_setting("dataset/defocus_focal_mm", 0.0))
        self._defocus_row = create_row(self.defocus, self.auto_defocus, stretch=[1])
        self.camera_shift = Label(wraps=False)
        self.camera_shift.setToolTip("The axial camera shift that gives the same defocus")
        self.masks = NumberField(plan.masks, (1, 64), "Frames for each image, one for each mask")
        self._add_rows(
            {
                "Mode": self.mode,
                "Images": self.images,
                "Count": self.count,
                "Grey levels": create_row(self.grey_low, self.grey_high),
                "Defocus lens": self._defocus_row,
                "": self.camera_shift,
                "Masks": self.masks,
            },
            mode=self.mode,
            images=self.images.box,
            count=self.count,
            grey_low=self.grey_low,
            grey_high=self.grey_high,
            defocus_focal_mm=self.defocus,
            auto_defocus=self.auto_defocus,
            masks=self.masks,
        )
        self.auto_defocus.toggled.connect(
            lambda: self.defocus.valueChanged.emit(self.defocus.value())
        )
        for signal in (self.changed, controller.changed):
            signal.connect(self._update_rows)
        self._update_rows()

    def get_plan(self) -> Plan:
        values = {
            "mode": self.mode.currentData(),
            "images": self.images.get_source(),
            "count": self.count.get_optional_value(),
            "phase_range": {"grey_low": self.grey_low.value(), "grey_high": self.grey_high.value()},
            "defocus_focal_mm": None if self.auto_defocus.isChecked() else self.defocus.value(),
            "masks": self.masks.value(),
            "exposure_ms": self.exposure.get_optional_value(),
        }
        return Plan.parse(values, "In the plan")

    def _update_rows(self) -> None:
        is_cdp, profile = self.mode.currentData() == "cdp", self._controller.options.profile
        self._rows.setRowVisible(self._defocus_row, not is_cdp)
        self._rows.setRowVisible(self.camera_shift, not is_cdp)
        self._rows.setRowVisible(self.masks, is_cdp)
        self.defocus.setDisabled(is_auto := self.auto_defocus.isChecked())
        if is_auto:
            with QSignalBlocker(self.defocus):  # The value follows the profile, so it is not saved.
                self.defocus.setValue(profile.resolve_defocus_mm())
        focal_mm = self.defocus.value()
        shift_mm = focal_mm and profile.optics.compute_camera_shift_mm(focal_mm)
        self.camera_shift.set_message(f"equals a camera shift of {shift_mm:.1f} mm", theme.DIM)
