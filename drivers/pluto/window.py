"""The full-screen window on the SLM. It runs in its own process until its stdin closes."""

import os
import pickle
import signal
import sys
import time
from threading import Thread
from typing import Any, NoReturn

from PyQt6 import QtCore, QtGui
from PyQt6.QtCore import QEvent, QMessageLogContext, QObject, QPointF, QRect, Qt, QtMsgType

from drivers.errors import DeviceError

_EXPOSE_TIMEOUT_S = 5.0


def _get_device_shape(surface: QtGui.QScreen | QtGui.QWindow) -> tuple[int, int]:
    size, ratio = surface.size(), surface.devicePixelRatio()
    return round(size.height() * ratio), round(size.width() * ratio)


class SlmWindow(QtGui.QWindow):
    def __init__(self, screen: QtGui.QScreen) -> None:
        super().__init__(screen)
        self.pattern = QtGui.QImage()
        self._slm_screen, self._shape = screen, _get_device_shape(screen)
        self._fatal_error: str | None = None
        kind = Qt.WindowType
        self.setFlags(
            kind.FramelessWindowHint | kind.WindowStaysOnTopHint | kind.WindowDoesNotAcceptFocus
        )
        self.setTitle("labapp SLM")
        self.setCursor(QtGui.QCursor(Qt.CursorShape.BlankCursor))
        self.setGeometry(screen.geometry())
        self._store = QtGui.QBackingStore(self)
        self.showFullScreen()

    def event(self, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Close:
            self._fatal_error = self._fatal_error or "The SLM's window was closed. Connect again."
        elif event and event.type() == QEvent.Type.Expose and self.isExposed():
            self.paint_pattern()
        return super().event(event)

    def handle_screen_removal(self, screen: QtGui.QScreen) -> None:
        """Hide the window, which Qt would otherwise move to another screen."""
        if screen is self._slm_screen:
            self._fatal_error = "The SLM's screen was removed. Check its power and video cable."
            self.hide()

    def find_error(self) -> str | None:
        """Return the reason why a pattern would not reach the SLM pixel for pixel, if any."""
        if self._fatal_error:
            return self._fatal_error
        if not (self.isVisible() and self.isExposed()):
            return "The SLM's window is hidden. Unlock the desktop, and connect again."
        if (self.geometry(), _get_device_shape(self)) != (self._slm_screen.geometry(), self._shape):
            return "The SLM's window no longer fills its screen. Restore the display settings."
        return None

    def paint_pattern(self) -> None:
        """Draw `pattern` centred and unscaled, and flush it to the screen."""
        area, ratio = QRect(0, 0, self.width(), self.height()), self.devicePixelRatio()
        if self._store.size() != area.size():
            self._store.resize(area.size())
        self._store.beginPaint(QtGui.QRegion(area))
        painter = QtGui.QPainter(self._store.paintDevice())
        if (self.pattern.height(), self.pattern.width()) != self._shape:
            painter.fillRect(area, Qt.GlobalColor.black)
        painter.scale(1 / ratio, 1 / ratio)  # Paint in device pixels.
        top = (self._shape[0] - self.pattern.height()) // 2
        left = (self._shape[1] - self.pattern.width()) // 2
        painter.drawImage(QPointF(left, top), self.pattern)
        painter.end()
        self._store.endPaint()
        self._store.flush(QtGui.QRegion(area))


class WindowServer(QObject):
    """Handles the parent's requests. A response is the method's result or its `DeviceError`."""

    _request_received = QtCore.pyqtSignal(tuple)

    def __init__(self, application: QtGui.QGuiApplication, response_fd: int) -> None:
        super().__init__()
        self._application, self._responses = application, os.fdopen(response_fd, "wb")
        self._request_received.connect(self._handle_request)
        Thread(target=self._read_requests, daemon=True).start()

    def list_screens(self) -> list[tuple[Any, ...]]:
        """Return the fields of a `Screen` for each screen."""
        self._screens = self._application.screens()
        return [
            (
                screen.name() or f"screen {index}",
                f"{screen.manufacturer()} {screen.model()}".strip(),
                screen.serialNumber(),
                _get_device_shape(screen),
                screen.refreshRate(),
                screen is self._application.primaryScreen(),
            )
            for index, screen in enumerate(self._screens)
        ]

    def open_window(self, screen_index: int) -> None:
        """Open the window on one of the listed screens, and wait until it is exposed."""
        self._window = SlmWindow(self._screens[screen_index])
        self._application.screenRemoved.connect(self._window.handle_screen_removal)
        deadline = time.monotonic() + _EXPOSE_TIMEOUT_S
        while self._window.find_error() and time.monotonic() < deadline:
            self._application.processEvents()
            time.sleep(0.005)

    def load_pattern(self, grey: bytes, rows: int, columns: int) -> None:
        """Convert row-major 8-bit grey levels for the next `show_pattern`."""
        image = QtGui.QImage(grey, columns, rows, columns, QtGui.QImage.Format.Format_Grayscale8)
        self._loaded = image.convertToFormat(QtGui.QImage.Format.Format_RGB32)

    def show_pattern(self) -> None:
        """Paint the loaded pattern."""
        if message := self._window.find_error():
            raise DeviceError(message)
        self._window.pattern = self._loaded
        self._window.paint_pattern()

    def _read_requests(self) -> None:
        try:
            with os.fdopen(0, "rb") as requests:
                while True:
                    self._request_received.emit(pickle.load(requests))
        finally:  # The parent has exited.
            os._exit(0)

    def _handle_request(self, request: tuple[Any, ...]) -> None:
        try:
            response = getattr(self, request[0])(*request[1:])
        except DeviceError as error:
            response = error
        pickle.dump(response, self._responses)
        self._responses.flush()


def _log_qt_message(kind: QtMsgType, context: QMessageLogContext, text: str | None) -> None:
    """Write to stderr, which the parent reads, and exit before Qt would show a modal dialog.

    On Windows, Qt logs to the debugger, and follows a platform plug-in's failure with a dialog.
    """
    if kind != QtMsgType.QtDebugMsg:
        os.write(2, f"{text}\n".encode(errors="replace"))
        plugin_failed = sys.platform == "win32" and context.category == "qt.qpa.plugin"
        if plugin_failed or kind == QtMsgType.QtFatalMsg:
            os._exit(1)


def main() -> NoReturn:
    """Serve requests from stdin until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl+C the parent still blanks the SLM.
    response_fd = os.dup(1)
    os.dup2(2, 1)  # Keep the libraries' output out of the responses.
    QtCore.qInstallMessageHandler(_log_qt_message)
    application = QtGui.QGuiApplication(["labapp"])
    application.setQuitOnLastWindowClosed(False)
    _server = WindowServer(application, response_fd)
    os._exit(application.exec())


if __name__ == "__main__":
    main()
