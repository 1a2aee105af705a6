"""Drives the real window for the benchmarks."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PyQt6.QtCore import QEventLoop, QTimer
from PyQt6.QtWidgets import QApplication, QPushButton

from drivers.clock import Clock, VirtualClock
from labapp.bench import DEVICE_KINDS
from labapp.gui.app import create_window
from labapp.gui.bench_controller import BenchOptions
from labapp.gui.window import Window


@contextmanager
def open_window(clock: type[Clock] = VirtualClock, flaws: int | None = None) -> Iterator[Window]:
    """Open the window on the simulated bench, by default without device delays."""
    app = QApplication(["labapp"])
    options = BenchOptions(simulated=frozenset(DEVICE_KINDS), flaws=flaws, clock=clock)
    window = create_window(app, options)
    window.show()
    app.processEvents()
    try:
        yield window
    finally:
        window.close()


def wait_until(window: Window, condition: Callable[[], object]) -> float:
    """Run the event loop until `condition` holds; return its longest stall in seconds."""
    loop, timer, last, longest = QEventLoop(), QTimer(), time.perf_counter(), 0.0

    def poll_condition() -> None:
        nonlocal last, longest
        now = time.perf_counter()
        last, longest = now, max(longest, now - last)
        if condition() or window.error_banner.isVisible():
            loop.quit()

    timer.timeout.connect(poll_condition)
    timer.start(4)
    loop.exec()
    timer.stop()
    if window.error_banner.isVisible():
        raise SystemExit(window.error_banner.label.text())
    return longest


def click_button(window: Window, button: QPushButton) -> float:
    """Click `button` once it is enabled; return the `perf_counter` time of the click."""
    wait_until(window, button.isEnabled)
    clicked_at = time.perf_counter()
    button.click()
    return clicked_at


def start_run(window: Window, path: Path, count: int, images: str = "fashion-mnist:test") -> float:
    """Start acquiring `count` images into `path`; return the time of the click."""
    form = window.acquire.form
    form.images.box.setCurrentText(images)
    form.count.setValue(count)
    form.output_field.edit.setText(str(path))
    return click_button(window, window.acquire.job.start_button)
