import logging
import signal
import subprocess
import sys
from pathlib import Path

from labapp.gui import app
from labapp.gui.paths import get_log_path


def test_log_is_shared_when_rotation_fails(monkeypatch):
    def deny_rename(*_):
        raise PermissionError("The file is being used by another process")

    monkeypatch.setattr(app, "MAX_LOG_BYTES", 1)
    first = app.open_log()
    first.emit(logging.makeLogRecord({"msg": "first"}))
    with monkeypatch.context() as windows:
        windows.setattr(Path, "replace", deny_rename)
        second = app.open_log()
    second.emit(logging.makeLogRecord({"msg": "second"}))
    for handler in (first, second):
        handler.close()
    app.open_log().close()
    assert get_log_path().with_suffix(".log.1").read_text().split() == ["first", "second"]
    assert get_log_path().read_text() == ""


def test_window_starts_without_heavy_imports():
    heavy = {"matplotlib", "labapp.training", "calibration.procedure"}
    code = f"import sys, labapp.gui.app; sys.exit(str({heavy} & set(sys.modules)))"
    assert subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stderr.endswith("set()\n")


STOP_BY_SIGNALS = """
import pathlib, signal, sys, platformdirs
from labapp.gui import app
from labapp.bench import Bench
from tests.gui.conftest import SIMULATED_BENCH

home, *names = sys.argv[1:]
for kind in ("config", "data", "log", "documents", "cache"):
    setattr(platformdirs, f"user_{kind}_path", lambda *_, **__: pathlib.Path(home))
qt_app, calls, set_safe_state = app.QApplication([]), [], Bench.set_safe_state
app.QApplication = lambda _: qt_app
Bench.set_safe_state = lambda bench: calls.append(set_safe_state(bench))
for name in names:
    signal.signal(number := getattr(signal, name), signal.SIG_DFL)  # as without nohup
    app.QTimer.singleShot(0, lambda: signal.raise_signal(number))
    app.show_window(SIMULATED_BENCH)
    if calls and not any(widget.isVisible() for widget in qt_app.topLevelWidgets()):
        print(name)
    calls.clear()
"""


def test_stop_signal_closes_window_and_sets_safe_state(pytestconfig, private_home):
    """In a subprocess, since `show_window` changes process-wide state."""
    names = [name for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    command = [sys.executable, "-c", STOP_BY_SIGNALS, private_home, *names]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (process.returncode, process.stdout.split()) == (0, names), process.stderr
