"""The parent's handle on the child process that owns the SLM's window.

Qt draws only from a process's main thread, which the application's own window or a headless
command occupies. Requests and responses are pickled over the child's standard streams.
"""

import os
import pickle
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from drivers.errors import DeviceError, DeviceMissingError
from drivers.pluto.screens import Screen
from drivers.pluto.watchdog import Watchdog

_FLAG = "--slm-window"
_START_TIMEOUT_S = 60.0
_SCALING_VARIABLES = ("QT_SCALE_FACTOR", "QT_SCREEN_SCALE_FACTORS", "QT_FONT_DPI")
_DISCONNECTED_SCREEN_NAME = "WinDisc"  # Windows' placeholder in a service or detached session.
_REMEDY = "Run this in a desktop session that extends onto the SLM."


def run_window_if_requested() -> None:
    """Run the window if this process is the child. A frozen application calls this first."""
    if sys.argv[1:] == [_FLAG]:
        from drivers.pluto.window import main

        main()


def get_window_command() -> list[str]:
    """Return the command line that starts the child."""
    arguments = [_FLAG] if getattr(sys, "frozen", False) else ["-P", "-m", "drivers.pluto.window"]
    return [sys.executable, *arguments]


def list_screens(timeout_s: float) -> list[Screen]:
    """Return the desktop's screens, as a temporary child process lists them."""
    with closing(WindowProcess(timeout_s)) as process:
        return process.list_screens()


class WindowProcess:
    def __init__(self, timeout_s: float) -> None:
        self._log = TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            get_window_command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_create_environment(),
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._watchdog = Watchdog(timeout_s)

    def list_screens(self) -> list[Screen]:
        """Return the desktop's screens, or raise `DeviceMissingError` if there is no desktop."""
        try:
            fields = self.send_request("list_screens", min_timeout_s=_START_TIMEOUT_S)
        except DeviceError as error:
            cause = self._read_stderr_line() or "the window system did not respond"
            raise DeviceMissingError(f"The screens cannot be listed ({cause}).", _REMEDY) from error
        screens = [Screen(*values) for values in fields]
        if all(screen.name == _DISCONNECTED_SCREEN_NAME for screen in screens):
            raise DeviceMissingError("This session has no desktop.", _REMEDY)
        return screens

    def send_request(self, *request: object, min_timeout_s: float = 0) -> Any:
        """Call a method of the child's `WindowServer`; `request` is its name and arguments."""
        return self._watchdog.run_call(lambda: self._exchange_messages(request), min_timeout_s)

    def close(self) -> None:
        self._process.kill()  # This also unblocks a pending request.
        self._watchdog.shut_down(self._close_streams)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _exchange_messages(self, request: tuple[object, ...]) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            response = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise DeviceError("The process of the SLM's window ended. Connect again.") from error
        if isinstance(response, DeviceError):
            raise response
        return response

    def _read_stderr_line(self) -> str:
        self._log.seek(0)
        lines = self._log.read(10_000).decode(errors="replace").strip().splitlines() or [""]
        return lines[-1 if lines[0].startswith("Traceback") else 0]

    def _close_streams(self) -> None:
        for stream in filter(None, (self._process.stdin, self._process.stdout, self._log)):
            with suppress(OSError):
                stream.close()


def _create_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _SCALING_VARIABLES}
    search_path = filter(None, (str(Path(__file__).parents[2]), kept.get("PYTHONPATH")))
    return kept | {"QT_ENABLE_HIGHDPI_SCALING": "0", "PYTHONPATH": os.pathsep.join(search_path)}
