"""Settings that persist between starts, in `window.ini`."""

from functools import partial
from typing import Any

import platformdirs
from PyQt6.QtCore import QSettings
from PyQt6.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QLineEdit


def _open_settings() -> QSettings:
    path = platformdirs.user_config_path("labapp", appauthor=False) / "window.ini"
    return QSettings(str(path), QSettings.Format.IniFormat)


def save_setting(key: str, value: object) -> None:
    """Store `value` under `key`, which has the form `section/name`."""
    _open_settings().setValue(key, value)


def load_setting(key: str, default: Any) -> Any:
    """Return the value of `key`, or `default` if it is missing or of another type."""
    try:
        return _open_settings().value(key, default, type(default))
    except TypeError:
        return default


def bind_settings(
    section: str, **controls: QCheckBox | QComboBox | QDoubleSpinBox | QLineEdit
) -> None:
    """Restore each control's value, and save its changes. A combo box is saved by its title."""
    for name, control in controls.items():
        key = f"{section}/{name}"
        if isinstance(control, QCheckBox):
            control.setChecked(load_setting(key, control.isChecked()))
            changed = control.toggled
        elif isinstance(control, QComboBox):
            control.setCurrentText(load_setting(key, control.currentText()))
            changed = control.currentTextChanged
        elif isinstance(control, QLineEdit):
            control.setText(load_setting(key, control.text()))
            changed = control.textChanged
        else:
            control.setValue(load_setting(key, control.value()))
            changed = control.valueChanged
        changed.connect(partial(save_setting, key))
