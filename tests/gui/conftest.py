import threading
from dataclasses import replace

import pytest
from PyQt6.QtCore import QEvent
from PyQt6.QtGui import QDesktopServices

from drivers.clock import VirtualClock
from labapp.bench import DEVICE_KINDS
from labapp.gui import theme
from labapp.gui.bench_controller import BenchController, BenchOptions
from labapp.gui.window import Window
from labapp.storage.dataset_writer import DatasetWriter
from tests.gui.user import TIMEOUT_MS, User

SIMULATED_BENCH = BenchOptions(simulated=frozenset(DEVICE_KINDS), clock=VirtualClock)


@pytest.fixture(scope="session")
def themed_app(qapp):
    theme.apply_theme(qapp)
    return qapp


@pytest.fixture
def open_window(qtbot, themed_app):
    """Return a factory of windows, by default on the simulated bench, each as a `User`."""
    windows = []

    def open_window(**options):
        windows.append(window := Window(BenchController(replace(SIMULATED_BENCH, **options))))
        return User(qtbot, window)

    yield open_window
    while windows:
        windows[-1].close()
        windows.pop().deleteLater()
    themed_app.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def user(open_window):
    return open_window()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dataset.h5"


@pytest.fixture(autouse=True)
def opened_files(monkeypatch):
    """The paths passed to the desktop, which is not called."""
    files = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: files.append(url.toLocalFile()))
    return files


class FrameGate:
    """Blocks a run at `frame_index`, so that a test can act mid-run at any speed."""

    frame_index = 3

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()


@pytest.fixture
def gate(monkeypatch, open_window):
    gate, add_frame = FrameGate(), DatasetWriter.add_frame

    def add_frame_at_gate(writer, index, row):
        if index == gate.frame_index:
            gate.reached.set()
            gate.released.wait(TIMEOUT_MS / 1e3)
        add_frame(writer, index, row)

    monkeypatch.setattr(DatasetWriter, "add_frame", add_frame_at_gate)
    yield gate
    gate.released.set()
