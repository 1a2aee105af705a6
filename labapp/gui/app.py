"""The application's entry point and its log file."""

import gc
import logging
import sys
from contextlib import suppress

from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import QApplication

from labapp.gui import theme
from labapp.gui.bench_controller import BenchController, BenchOptions
from labapp.gui.paths import get_log_path
from labapp.gui.window import Window
from labapp.signals import handle_stop_signals

MAX_LOG_BYTES = 2_000_000


def show_window(options: BenchOptions) -> None:
    """Run the event loop until the window is closed and all data is on the disk."""
    with suppress(OSError):  # errors are then logged to standard error
        log_format = "%(asctime)s %(levelname)s %(name)s: %(message)s"
        logging.basicConfig(level=logging.INFO, handlers=[open_log()], format=log_format)
    app = QApplication(["labapp"])
    # The timer defers closing to the event loop; dialogs close first, so none can block it.
    with handle_stop_signals(lambda: QTimer.singleShot(0, app.closeAllWindows)):
        window = create_window(app, options)
        # PyQt aborts on an unhandled exception, which would end a running acquisition.
        sys.excepthook = lambda _type, error, _traceback: window.show_error(error)
        window.show()
        app.exec()


def create_window(app: QApplication, options: BenchOptions) -> Window:
    """Return the themed main window, and start opening the devices."""
    gc.freeze()  # A full collection of the libraries' objects would block the event loop.
    theme.apply_theme(app)
    return Window(BenchController(options))


def open_log() -> logging.Handler:
    """Open the log, rotating it only now: Windows cannot rename a file that is open elsewhere."""
    path = get_log_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        if path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
    return logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
