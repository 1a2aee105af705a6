"""Desktops for the monitor back end, made of Qt's off-screen screens."""

import json
import sys
from pathlib import Path

import numpy as np

LAPTOP = {"name": "laptop", "width": 1366, "height": 768}
PLUTO = {"name": "pluto", "x": 2000, "width": 1920, "height": 1080}


def use_desktop(monkeypatch, directory, *screens):
    """The first screen is the primary one."""
    defaults = {"x": 0, "y": 0, "logicalDpi": 96, "logicalBaseDpi": 96, "dpr": 1}
    desktop = {"windowFrameMargins": False, "screens": [defaults | screen for screen in screens]}
    (directory / "screens.json").write_text(json.dumps(desktop))
    monkeypatch.chdir(directory)  # The colon of a Windows path would end the option.
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen:configfile=screens.json")


def enable_readback(monkeypatch):
    command = [sys.executable, "-P", str(Path(__file__).with_name("readback_window.py"))]
    monkeypatch.setattr("drivers.pluto.child.get_window_command", lambda: command)


def read_window(slm):
    """Return the window system's pixels of a `MonitorSlm`, (rows, columns, RGB)."""
    pixels, rows, columns = slm._window.send_request("read_pixels")
    return np.frombuffer(pixels, np.uint8).reshape(rows, columns, 4)[..., :3]
