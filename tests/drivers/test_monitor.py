import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import ImageGrab

from drivers.backends import open_slm
from drivers.clock import VirtualClock
from drivers.errors import DeviceError, DeviceMissingError
from drivers.pluto import child
from drivers.pluto.screens import Screen, choose_screen
from drivers.slm import SlmSettings
from labapp.contract.test_slm import create_noise
from labapp.diagnostics.qt_libraries import describe_missing_libraries
from tests.drivers.desktops import LAPTOP, PLUTO, enable_readback, read_window, use_desktop

ROOT = Path(__file__).parents[2]
PATTERN = create_noise((1080, 1920))
MAIN = Screen("main", "", "", (1080, 1920), 60, primary=True)
SECOND = MAIN._replace(name="second", primary=False)
SMALL = SECOND._replace(name="small", shape=(600, 800))

# The real window process, which runs a statement before it shows its second pattern.
FAULT_SCRIPT = """
from drivers.pluto import window
show, shown = window.WindowServer.show_pattern, []
def show_after_fault(server):
    if shown:
        {}
    shown.append(show(server))
window.WindowServer.show_pattern = show_after_fault
window.main()
"""


@pytest.fixture
def desktop(monkeypatch, tmp_path):
    use_desktop(monkeypatch, tmp_path, LAPTOP, PLUTO)


@pytest.fixture
def x_display(monkeypatch):
    if sys.platform != "linux" or not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    if remedy := describe_missing_libraries("xcb"):
        pytest.skip(remedy)
    screens = ["-screen", "0", "800x600x24", "-screen", "1", "1920x1080x24"]
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-dpi", "192", *screens]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        display = f":{server.stdout.readline().strip()}"
        monkeypatch.setenv("DISPLAY", display)
        monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
        enable_readback(monkeypatch)
        yield display
        server.terminate()


def open_monitor(**settings):
    return closing(open_slm(SlmSettings(backend="monitor", **settings), VirtualClock()))


def show_and_read(slm, pattern=PATTERN):
    slm.load(pattern)
    slm.show()
    return read_window(slm)


@pytest.mark.parametrize(
    ("screen", "variables"),
    [
        ({"logicalDpi": 192}, {}),
        ({"logicalDpi": 144}, {"QT_SCALE_FACTOR": "2"}),
    ],
    ids=["200 %", "150 % and QT_SCALE_FACTOR"],
)
def test_monitor_is_pixel_exact_under_scaling(monkeypatch, tmp_path, screen, variables):
    use_desktop(monkeypatch, tmp_path, LAPTOP, PLUTO | screen)
    enable_readback(monkeypatch)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with open_monitor() as slm:
        assert np.array_equal(show_and_read(slm), np.dstack([PATTERN] * 3))


def test_monitor_is_pixel_exact_under_forced_scaling(x_display, monkeypatch):
    environment = child._create_environment() | {"QT_SCALE_FACTOR": "2"}
    monkeypatch.setattr(child, "_create_environment", lambda: environment)
    with open_monitor() as slm:
        assert np.array_equal(show_and_read(slm)[..., 1], PATTERN)


def test_monitor_draws_on_second_x_screen(x_display):
    with ThreadPoolExecutor(1) as worker, worker.submit(open_monitor).result() as slm:
        worker.submit(show_and_read, slm).result()
        second, first = (np.asarray(ImageGrab.grab(xdisplay=f"{x_display}.{n}")) for n in (1, 0))
    assert np.array_equal(second, np.dstack([PATTERN] * 3))
    assert not first.any()


def test_monitor_centres_pattern_on_other_size(desktop, monkeypatch):
    enable_readback(monkeypatch)
    with open_monitor(shape_px=(80, 2000), allow_other_size=True) as slm:
        green = show_and_read(slm, pattern := create_noise(slm.shape))[..., 1]
    assert np.array_equal(green, np.pad(pattern[:, 40:-40], ((500, 500), (0, 0))))


@pytest.mark.parametrize(
    ("screens", "settings", "expected"),
    [
        ([MAIN, SMALL, SECOND], {}, SECOND),
        ([MAIN, SECOND], {"allow_primary_screen": True}, SECOND),
        ([MAIN], {"allow_primary_screen": True}, MAIN),
        ([MAIN, SECOND, SMALL], {"screen": "small", "allow_other_size": True}, SMALL),
    ],
)
def test_choose_screen_follows_settings(screens, settings, expected):
    assert choose_screen(screens, SlmSettings(**settings)) == expected


@pytest.mark.parametrize(
    ("screens", "settings", "message"),
    [
        ([MAIN], {}, "primary"),
        ([MAIN, SECOND], {"screen": "main"}, "allow_primary_screen"),
        ([MAIN, SMALL], {}, "size of 1920x1080"),
        ([MAIN, SECOND], {"screen": "third"}, "no screen 'third'.*'second'"),
        ([MAIN, SECOND, SECOND._replace(name="twin")], {}, "Several"),
    ],
)
def test_choose_screen_rejects_unsuitable_screens(screens, settings, message):
    with pytest.raises(DeviceMissingError, match=message):
        choose_screen(screens, SlmSettings(**settings))


def test_monitor_reports_missing_desktop(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "nonesuch")
    with pytest.raises(DeviceMissingError, match=r"screens cannot be listed.*nonesuch"):
        open_monitor()


def test_monitor_reports_disconnected_windows_session(monkeypatch, tmp_path):
    use_desktop(monkeypatch, tmp_path, LAPTOP | {"name": "WinDisc"})
    with pytest.raises(DeviceMissingError, match="session has no desktop"):
        open_monitor()


@pytest.mark.parametrize(
    ("script", "cause"), [("import nonesuch", "No module named"), ("", "did not respond")]
)
def test_monitor_reports_why_window_process_failed(monkeypatch, script, cause):
    monkeypatch.setattr(child, "get_window_command", lambda: [sys.executable, "-c", script])
    with pytest.raises(DeviceMissingError, match=f"cannot be listed.*{cause}"):
        open_monitor()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("server._application.screenRemoved.emit(server._window.screen())", "screen was removed"),
        ("server._window.close()", "window was closed"),
        ("server._window.hide()", "hidden"),
        ("window.os._exit(1)", "process .* ended"),
    ],
)
def test_monitor_reports_lost_window(desktop, monkeypatch, statement, message):
    command = [sys.executable, "-c", FAULT_SCRIPT.format(statement)]
    monkeypatch.setattr(child, "get_window_command", lambda: command)
    with open_monitor() as slm, pytest.raises(DeviceError, match=message):
        slm.show()


def test_blocked_window_times_out_and_is_killed(desktop, monkeypatch):
    command = [sys.executable, "-c", FAULT_SCRIPT.format("window.time.sleep(600)")]
    monkeypatch.setattr(child, "get_window_command", lambda: command)
    with open_monitor() as slm:
        process = slm._window._process
        slm._window._watchdog._timeout_s = 0.05
        with pytest.raises(DeviceError, match="did not respond"):
            slm.show()
    assert process.poll() is not None


def test_window_exits_with_parent_without_qt_or_torch(desktop):
    script = """
import os, sys
from drivers.backends import open_slm, SlmSettings
from drivers.clock import VirtualClock
import drivers.discovery
slm = open_slm(SlmSettings(backend="monitor"), VirtualClock())
assert not {"PyQt6", "torch"} & set(sys.modules)
print(slm._window._process.pid, flush=True)
os.kill(os.getpid(), 9)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    parent = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment)
    with suppress(psutil.NoSuchProcess):
        window, deadline = psutil.Process(int(parent.stdout)), time.monotonic() + 60
        while window.is_running() and window.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_frozen_application_runs_as_window_process(desktop, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    executable, *arguments = child.get_window_command()
    entry = "from drivers.pluto.child import run_window_if_requested as run; run()"
    monkeypatch.setattr(child, "get_window_command", lambda: [executable, "-c", entry, *arguments])
    assert [screen.name for screen in child.list_screens(10)] == ["laptop", "pluto"]
