"""Non-modal display of errors and logged warnings."""

import logging
import re
from collections.abc import Callable

from PyQt6.QtWidgets import QFrame

from labapp.gui.layouts import create_row
from labapp.gui.paths import get_log_path
from labapp.gui.widgets import Button, Label
from models.common.errors import describe_error

LOGGERS = [logging.getLogger(name) for name in ("labapp", "calibration", "drivers", "models")]


def format_error(error: BaseException) -> str:
    """Return the operator's message for `error`; for a bug, it names the log file."""
    if message := describe_error(error):
        return re.sub(r", or (pass|set) `overwrite`", "", message)  # The window never overwrites.
    return f"Internal error ({type(error).__name__}: {error}). Details are in {get_log_path()}."


class Banner(QFrame):
    """Shows the latest `max_count` distinct messages until it is dismissed."""

    def __init__(self, background: str, border: str, max_count: int) -> None:
        super().__init__()
        self.label, self._max_count, self._messages = Label(), max_count, list[str]()
        self.setLayout(create_row(self.label, Button("Dismiss", self.hide), stretch=[1], margin=6))
        self.setStyleSheet(f"Banner {{ background: {background}; border: 1px solid {border}; }}")
        self.hide()

    def add_message(self, message: str) -> None:
        """Append `message`, and show the banner."""
        self._set_messages([*self._list_other_messages(message), message][-self._max_count :])

    def remove_message(self, message: str) -> None:
        """Remove `message`, and hide the banner if it was the only one."""
        self._set_messages(self._list_other_messages(message))

    def _list_other_messages(self, message: str) -> list[str]:
        return [] if self.isHidden() else [text for text in self._messages if text != message]

    def _set_messages(self, messages: list[str]) -> None:
        self._messages = messages
        self.label.set_message("\n".join(messages))
        self.setVisible(bool(messages))


class WarningHandler(logging.Handler):
    """Passes the project's logged warnings to `on_warning`, on the thread that logs them."""

    def __init__(self, on_warning: Callable[[str], None]) -> None:
        super().__init__()
        self._on_warning = on_warning
        for logger in LOGGERS:
            logger.setLevel(logging.INFO)  # Importing OpenVINO raises the root logger's level.
            logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            self._on_warning(record.getMessage())

    def close(self) -> None:
        for logger in LOGGERS:
            logger.removeHandler(self)
        super().close()
