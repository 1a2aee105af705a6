"""A timeout for blocking calls that have none."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread
from typing import Any

from drivers.errors import DeviceError

_CLOSED = "The SLM is closed."


class Watchdog:
    """Runs calls serially on one daemon thread; an executor's thread would block Python's exit."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._error: str | None = None
        Thread(target=self._process_calls, name="slm", daemon=True).start()

    def run_call[T](self, call: Callable[[], T], min_timeout_s: float = 0) -> T:
        """Return `call()`. After one timeout, this and all later calls raise `DeviceError`."""
        if self._error is None:
            timeout_s, future = max(self._timeout_s, min_timeout_s), Future[T]()
            self._calls.put((call, future))
            if wait([future], timeout_s).done:
                return future.result()
            self._error = (
                f"The SLM did not respond within {timeout_s:g} s. "
                "Check its cables, dismiss any Holoeye dialog, and connect again."
            )
        raise DeviceError(self._error)

    def shut_down(self, cleanup: Callable[[], None]) -> None:
        """Run `cleanup` once, ignoring its errors; after a timeout, do not wait for it."""
        if self._error != _CLOSED:
            self._calls.put((cleanup, future := Future[None]()))
            self._calls.put(None)
            wait([future], 0 if self._error else self._timeout_s)
            self._error = _CLOSED

    def _process_calls(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
