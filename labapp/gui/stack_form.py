"""The form of a stack's hints. An empty field shows the value that the file gives."""

import re
from typing import Any, get_args

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QWidget

from labapp.formatting import format_value
from labapp.gui import theme
from labapp.gui.layouts import create_column, create_form, create_group
from labapp.gui.stack_preview import StackPreview
from labapp.gui.widgets import KeyedComboBox, PathField
from labapp.importers import hints
from labapp.importers.containers import SUFFIXES
from labapp.importers.hints import MODALITY_BY_HINT, StackHints
from labapp.profile import Profile
from models.optics.led_orientation import ORIENTATIONS

STACK_FILTER = f"Data ({' '.join(f'*{suffix}' for suffix in sorted(SUFFIXES))});;All files (*)"
_GROUPS = {
    "Frames": {
        "dataset": ("Array", "The array, or the numbered series, that holds the frames"),
        "modality": ("Modality", "How the frames were formed"),
        "frame_axis": ("Frame axis", "The axis of the array that indexes the frames"),
    },
    "Geometry": {
        "wavelength_nm": ("Wavelength, nm", "Of the LEDs"),
        "na": ("NA", "The objective's numerical aperture"),
        "pixel_um": ("Pixel, µm", "At the sample: the camera's divided by the magnification"),
        "leds": ("LED table", "A CSV file with a line for each frame"),
        "led_grid": ("LED grid", "In place of a table: LEDs along a side, as 15 or 9x11"),
        "led_pitch_mm": ("LED pitch, mm", "Of the grid"),
        "led_distance_mm": ("LED distance, mm", "From the LEDs to the sample"),
        "led_orientation": (
            "LED orientation",
            "The transform of the LED table; by default searched",
        ),
        "defocus_um": ("Defocus, µm", "If known: its sign tells the LED table from its negative"),
        "profile": ("Profile", "The bench's profile gives whatever is missing"),
        "support": ("Support", "An image that is not zero where the object may be"),
        "centre_px": ("Centre, px", "The zero frequency, as row, column"),
        "frames_as": ("Frames are", "Exposures of one object, or one object each"),
    },
    "Sensor": {
        "dark": ("Dark", "A level, or a file of dark images"),
        "saturation": ("Saturation", "Values at or above this level are lower bounds"),
        "valid": ("Valid pixels", "An image that is zero at the pixels to ignore"),
        "data_type": ("Values", "What the stored values are"),
        "channel": ("Channel", "Of colour or raw Bayer frames"),
        "bayer": ("Bayer pattern", "The colours of a raw frame's first two rows and columns"),
    },
}
_TITLES = {name: title for rows in _GROUPS.values() for name, (title, _) in rows.items()}
_TITLES |= {"seed": "Seed", "real": "Real object"}  # the tab's own fields
_CHOICES = {
    "dataset": (),
    "modality": get_args(hints.Modality),
    "frame_axis": ("0", "1", "2"),
    "led_orientation": ORIENTATIONS,
    "frames_as": get_args(hints.FrameRole),
    "data_type": get_args(hints.DataType),
    "channel": get_args(hints.Channel),
    "bayer": get_args(hints.BayerPattern),
}
_FILE_FILTERS = dict.fromkeys(("support", "dark", "valid"), STACK_FILTER) | {
    "leds": "LED tables (*.csv *.txt *.tsv);;All files (*)"
}
_MODALITIES = MODALITY_BY_HINT | {"profile": "fpm", "led_orientation": "fpm"}
_PARAMETER = re.compile(r"`(\w+)(?:=([^`]+))?`")


def substitute_field_titles(message: str) -> str:
    """Rewrite `name` and `name=value` in `message` as the form titles that field."""

    def format_title(match: re.Match[str]) -> str:
        title = _TITLES.get(match[1], "").partition(",")[0]
        return f"\u201c{title}{f': {match[2]}' if match[2] else ''}\u201d" if title else match[0]

    return _PARAMETER.sub(format_title, message)


class StackForm(QWidget):
    """`fields` are keyed by the names in `StackHints`."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, QWidget] = {}
        self._modality: str | None = None
        self._forms, self._groups = dict[str, QFormLayout](), dict[str, QWidget]()
        for title, rows in _GROUPS.items():
            self.fields |= {name: self._create_field(name, tip) for name, (_, tip) in rows.items()}
            form = create_form({_TITLES[name]: self.fields[name] for name in rows})
            form.setVerticalSpacing(3)
            self._forms |= dict.fromkeys(rows, form)
            self._groups[title] = create_group(title, form)
        self.setLayout(create_column(*self._groups.values()))
        self.show_preview(StackPreview({}))

    def clear_fields(self) -> None:
        """Empty every field, so that no value carries over to another stack."""
        self.blockSignals(True)
        for field in self.fields.values():
            if isinstance(field, QComboBox):
                field.setCurrentIndex(0)
            elif isinstance(field, QCheckBox):
                field.setChecked(False)
            else:
                _get_edit(field).clear()
        self.blockSignals(False)

    def get_hints(self, profile: Profile) -> StackHints:
        """Return the values of the fields that apply to the modality."""
        values = {name: _read_field(field) for name, field in self.fields.items()}
        modality = values["modality"] or self._modality
        values = {k: v for k, v in values.items() if v and _MODALITIES.get(k, modality) == modality}
        values.pop("led_orientation", None)
        uses_profile = values.pop("profile", False)
        stack_hints = StackHints.parse(values, "In the form")
        return stack_hints.apply_profile(profile) if uses_profile else stack_hints

    def get_led_orientation(self) -> str | None:
        """Return the one field that is an option of the solver, and no hint."""
        is_fpm = self._modality == "fpm"
        return (_read_field(self.fields["led_orientation"]) or None) if is_fpm else None

    def show_preview(self, preview: StackPreview) -> None:
        """Show the rows that apply, with their defaults, and mark those that the error names."""
        self._modality = preview.modality or _read_field(self.fields["modality"])
        self._set_candidates(preview.candidates)
        named = {match[1] for match in _PARAMETER.finditer(str(preview.error or ""))} - {"profile"}
        if preview.defaults.get("dataset") is not None and not self._modality:
            named.add("modality")
        hidden = {n for n, modality in _MODALITIES.items() if modality != self._modality}
        hidden |= {"dataset"} if len(preview.candidates) < 2 else set()
        if not ("frame_axis" in named or _read_field(self.fields["frame_axis"])):
            hidden.add("frame_axis")
        self._groups["Geometry"].setHidden(self._modality not in _MODALITIES.values())
        for name, field in self.fields.items():
            self._forms[name].setRowVisible(field, name not in hidden)
            if label := self._forms[name].labelForField(field):
                label.setStyleSheet(f"color: {theme.CAUTION}; font-weight: bold" * (name in named))
            default = "" if (value := preview.defaults.get(name)) is None else format_value(value)
            if isinstance(field, QComboBox) and not field.currentIndex():
                field.setItemText(0, f"auto: {default}" if default else "auto")
            elif not isinstance(field, QComboBox | QCheckBox) and not _get_edit(field).text():
                _get_edit(field).setPlaceholderText(default)

    def _set_candidates(self, candidates: dict[str, tuple[int, ...]]) -> None:
        box = self.fields["dataset"]
        assert isinstance(box, QComboBox)
        if not box.currentIndex():
            for index in range(box.count() - 1, 0, -1):
                box.removeItem(index)
            for name, shape in candidates.items():
                box.addItem(f"{name} {shape}", name)

    def _create_field(self, name: str, tip: str) -> QWidget:
        field: QWidget
        if name in _CHOICES:
            field = box = KeyedComboBox({"": "auto"} | {key: key for key in _CHOICES[name]}, tip)
            box.currentIndexChanged.connect(self.changed)
        elif name == "profile":
            field = check_box = QCheckBox("for missing values")
            check_box.toggled.connect(self.changed)
        else:
            field = PathField(tip, _FILE_FILTERS[name]) if name in _FILE_FILTERS else QLineEdit()
            _get_edit(field).textChanged.connect(self.changed)
            field.setProperty("is_pair", name in ("centre_px", "led_grid"))
        field.setToolTip(tip)
        return field


def _get_edit(field: QWidget) -> QLineEdit:
    edit = field.edit if isinstance(field, PathField) else field
    assert isinstance(edit, QLineEdit)
    return edit


def _read_field(field: QWidget) -> Any:
    if isinstance(field, QComboBox):
        return field.currentData()
    if isinstance(field, QCheckBox):
        return field.isChecked()
    text = _get_edit(field).text().strip()
    if re.fullmatch(r"-?\d+,\d+", text) and not field.property("is_pair"):
        return text.replace(",", ".")
    return str(field.get_path() or "") if isinstance(field, PathField) else text
