"""Controls that several tabs use."""

import html
import os
from collections.abc import Callable
from pathlib import Path

from PyQt6 import QtWidgets
from PyQt6.QtCore import Qt, QTimer, QUrl, pyqtSignal
from PyQt6.QtGui import QAction, QDesktopServices
from PyQt6.QtWidgets import QFileDialog, QPushButton, QWidget

from labapp.gui import theme
from labapp.gui.layouts import create_row
from labapp.gui.paths import get_output_directory
from labapp.gui.saved_settings import bind_settings

REFRESH_INTERVAL_MS = 16

HDF5_FILTER = "HDF5 files (*.h5 *.hdf5)"


class Label(QtWidgets.QLabel):
    """Always plain text, so that a file name is never interpreted as markup."""

    def __init__(self, text: str = "", colour: str = theme.TEXT, wraps: bool = True) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(wraps)
        if wraps:  # A long path must not widen the window.
            self.setMinimumWidth(60)
        self.set_message(text, colour)

    def set_message(self, text: str, colour: str = theme.TEXT) -> None:
        """Show `text` in `colour`."""
        self.setText(text)
        if self.styleSheet() != (style := f"color: {colour}"):  # Restyling is slow.
            self.setStyleSheet(style)


class Button(QPushButton):
    """While it is disabled, its tooltip gives the reason."""

    def __init__(self, text: str, on_click: Callable[[], object], tip: str = "") -> None:
        super().__init__(text)
        self._tip, self._controls = tip, list[QPushButton | QAction]([self])
        self.setToolTip(tip)
        self.clicked.connect(lambda: on_click())

    def set_disabled_reason(self, reason: str | None) -> None:
        """Disable the button for `reason`, or enable it for None."""
        tip = f"<p>{html.escape(reason, quote=False)}</p>" if reason else self._tip
        for control in self._controls:
            control.setEnabled(not reason)
            control.setToolTip(tip)

    def bind_action(self, action: QAction) -> None:
        """Make `action` click the button, and share its enabled state and tooltip."""
        action.triggered.connect(self.click)
        action.setEnabled(self.isEnabled())
        action.setToolTip(self.toolTip())
        self._controls.append(action)


class MainButton(Button):
    """A tab's primary action, which the theme emphasises."""


class BrowseButton(Button):
    """Opens a file dialog for the field beside it."""

    def __init__(self, on_click: Callable[[], object]) -> None:
        super().__init__("…", on_click, "Browse")
        self.setFixedWidth(28)


class NumberField(QtWidgets.QDoubleSpinBox):
    """With `none_text`, the minimum shows that text and stands for None."""

    def __init__(
        self,
        value: float,
        limits: tuple[float, float],
        tip: str,
        unit: str = "",
        decimals: int = 0,
        none_text: str = "",
    ) -> None:
        super().__init__()
        self.setDecimals(decimals)
        self.setRange(*limits)
        self.setValue(value)
        self.setSuffix(unit and f" {unit}")
        self.setToolTip(tip)
        self.setSpecialValueText(none_text)

    def get_optional_value(self) -> float | None:
        """Return the value, or None while `none_text` is shown."""
        return None if self.specialValueText() and self.value() == self.minimum() else self.value()


class KeyedComboBox(QtWidgets.QComboBox):
    """Shows the values of `titles`; `currentData` returns the selected key."""

    def __init__(self, titles: dict[str, str], tip: str = "") -> None:
        super().__init__()
        self.setToolTip(tip)
        self.setMinimumWidth(90)
        for key, title in titles.items():
            self.addItem(title, key)

    def select_key(self, key: str) -> None:
        """Select the item of `key`."""
        self.setCurrentIndex(self.findData(key))


class PathField(QWidget):
    """A path to type or to browse for."""

    def __init__(
        self, tip: str, name_filter: str = HDF5_FILTER, output_path: Path | None = None
    ) -> None:
        """With an initial `output_path`, the file need not exist."""
        super().__init__()
        self.edit = QtWidgets.QLineEdit(str(output_path or ""))
        self.edit.setToolTip(tip)
        self._is_output, self._name_filter = bool(output_path), name_filter
        self.setLayout(create_row(self.edit, BrowseButton(self._browse_files)))

    def get_path(self) -> Path | None:
        """Return the path with `~` expanded, or None if the field is empty."""
        text = self.edit.text().strip().strip('"')  # Windows' "Copy as path" adds the quotes.
        return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 (Path's raises on ~x)

    def _browse_files(self) -> None:
        dialog = QFileDialog.getSaveFileName if self._is_output else QFileDialog.getOpenFileName
        options = QFileDialog.Option.DontConfirmOverwrite  # The dialog itself replaces nothing.
        if name := dialog(self, "", self.edit.text(), self._name_filter, options=options)[0]:
            self.edit.setText(name)


class WeightsField(QWidget):
    """A choice of built-in models or a weights file, saved under `section` and `name`."""

    changed = pyqtSignal()

    def __init__(self, section: str, name: str, titles: dict[str, str], tip: str) -> None:
        super().__init__()
        self.box = KeyedComboBox({"": "Auto", **titles, "file": "From a file"}, tip)
        self.file = PathField(tip, "Weights (*.safetensors *.pth *.pt)")
        self.setLayout(create_row(self.box, self.file))
        bind_settings(section, **{name: self.box})
        bind_settings(section, **{f"{name}_file": self.file.edit})
        for signal in (self.box.currentIndexChanged, self.file.edit.textChanged):
            signal.connect(self._handle_change)
        self._handle_change()

    def get_selection(self) -> str | None:
        """Return the built-in model's name or the file's path; None for Auto."""
        key = self.box.currentData()
        return (str(self.file.get_path() or "") if key == "file" else key) or None

    def _handle_change(self) -> None:
        self.file.setHidden(self.box.currentData() != "file")
        self.changed.emit()


def create_denoiser_field(section: str) -> WeightsField:
    """Return the choice of LPR's denoiser, saved under `section`."""
    tip = "LPR's denoiser. Auto is TV in the live view and FFDNet in saved results"
    return WeightsField(section, "denoiser", {"ffdnet": "FFDNet", "tv": "TV"}, tip)


def ask_for_file(parent: QWidget, title: str, name_filter: str = HDF5_FILTER) -> Path | None:
    """Return the existing file that the operator selects, or None."""
    name, _ = QFileDialog.getOpenFileName(parent, title, str(get_output_directory()), name_filter)
    return Path(name) if name else None


def ask_for_directory(parent: QWidget, title: str) -> Path | None:
    """Return the existing directory that the operator selects, or None."""
    name = QFileDialog.getExistingDirectory(parent, title, str(get_output_directory()))
    return Path(name) if name else None


def open_externally(path: Path) -> None:
    """Open `path` in the desktop's default application."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.resolve())))


def start_timer(interval_ms: int, parent: QWidget, on_timeout: Callable[[], None]) -> None:
    """Call `on_timeout` every `interval_ms` for as long as `parent` exists."""
    timer = QTimer(parent)
    timer.timeout.connect(on_timeout)
    timer.start(interval_ms)
