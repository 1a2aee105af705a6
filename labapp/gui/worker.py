"""Background threads, so that no job blocks the event loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from PyQt6.QtCore import QObject, pyqtSignal


class Worker(QObject):
    """Runs jobs in order on one thread, and calls their callbacks on the GUI thread."""

    _job_finished = pyqtSignal(object)

    def __init__(self, name: str) -> None:
        super().__init__()
        # The live view may have lowered PyTorch's default when the thread starts.
        self._executor = ThreadPoolExecutor(
            1, name, torch.set_num_threads, (torch.get_num_threads(),)
        )
        self._is_closed = False
        self._job_finished.connect(self._run_callback)
        self.pending_count = 0

    def submit_job[Result](
        self,
        job: Callable[[], Result],
        on_success: Callable[[Result], object] = lambda _: None,
        on_error: Callable[[Exception], object] = lambda _: None,
    ) -> None:
        """Queue `job`, unless the worker is closed."""

        def run_job() -> None:
            try:
                self._job_finished.emit(partial(on_success, job()))
            except Exception as error:
                self._job_finished.emit(partial(on_error, error))

        if not self._is_closed:
            self.pending_count += 1
            self._executor.submit(run_job)

    def close(self) -> None:
        """Wait for the queued jobs, and discard their callbacks."""
        self._is_closed = True
        self._executor.shutdown()

    def _run_callback(self, callback: Callable[[], object]) -> None:
        self.pending_count -= 1
        if not self._is_closed:
            callback()
