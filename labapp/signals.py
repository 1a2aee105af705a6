"""Every request to stop the process acts as Ctrl+C, so that devices and files are cleaned up."""

import ctypes
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

CLEANUP_TIMEOUT_S = 5.0
"""Also the time that Windows grants a process whose console is closed."""

_STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]
_CTRL_CLOSE_EVENT = 2


@contextmanager
def handle_stop_signals(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` in the main thread on Ctrl+C, Ctrl+Break, SIGTERM or a closed console."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _STOP_SIGNALS:
                previous = signal.getsignal(signal_number)
                if (
                    signal_number.name == "SIGHUP" and previous == signal.SIG_IGN
                ):  # started by nohup
                    continue
                signal.signal(signal_number, lambda *_: callback())
                stack.callback(signal.signal, signal_number, previous or signal.SIG_DFL)
            _install_console_handler()
        yield


@contextmanager
def interrupt_on_stop_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on a stop signal. A repeated signal does not abort the cleanup."""
    cleanup_deadline = 0.0

    def raise_interrupt() -> None:
        nonlocal cleanup_deadline
        if time.monotonic() >= cleanup_deadline:
            cleanup_deadline = time.monotonic() + CLEANUP_TIMEOUT_S
            raise KeyboardInterrupt

    with handle_stop_signals(raise_interrupt):
        yield


def handle_console_event(event: int) -> bool:
    """Windows calls this in a new thread, and after a close event ends the process on return."""
    if event < _CTRL_CLOSE_EVENT:  # Ctrl+C and Ctrl+Break become signals
        return False
    signal.raise_signal(signal.SIGINT)
    time.sleep(CLEANUP_TIMEOUT_S)  # the main thread cleans up and exits meanwhile
    return True


@functools.cache
def _install_console_handler() -> object:
    """Install it once and permanently: removing a handler blocks while that handler runs."""
    handler = None
    if sys.platform == "win32":
        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(handle_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    return handler  # the cache keeps it alive
