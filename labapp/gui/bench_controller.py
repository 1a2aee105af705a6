"""The window's access to the bench: one worker owns it, and one job at a time uses it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from PyQt6.QtCore import QObject, pyqtSignal

from calibration.record import Calibration
from drivers.clock import Clock, RealClock
from drivers.device import Identity
from labapp.bench import DEVICE_KINDS, Bench, DeviceKind
from labapp.gui.worker import Worker
from labapp.profile import Profile
from models.common.errors import InputError, LabError


@dataclass(frozen=True)
class BenchOptions:
    """The arguments of `Bench`, and the options that apply to every tab."""

    profile: Profile = field(default_factory=Profile)
    simulated: frozenset[DeviceKind] = frozenset()
    flaws: int | None = None
    calibration: str = "latest"
    clock: Callable[[], Clock] = RealClock
    profile_file: Path | None = None
    device: str | None = None
    """The compute device: `cpu`, `cuda` or `cuda:N`; by default the GPU if there is one."""


class BenchController(QObject):
    """Its attributes mirror the bench's state for the GUI thread."""

    changed = pyqtSignal()
    """A job on the bench, such as reopening the devices, started or finished."""
    compute_device_changed = pyqtSignal()
    failed = pyqtSignal(Exception)
    recording_started = pyqtSignal(Path)
    recording_finished = pyqtSignal(Path)
    """The run that wrote this dataset has ended, complete or not."""
    open_requested = pyqtSignal(Path)
    """This file or directory is to be shown in the tab that suits it."""
    closing = pyqtSignal()
    """Jobs must be cancelled."""
    closed = pyqtSignal()
    """The devices are released; other threads can now be joined."""

    def __init__(self, options: BenchOptions) -> None:
        super().__init__()
        self.options, self._worker = options, Worker("bench")
        self.identities: dict[DeviceKind, Identity] = {}
        self.missing: dict[DeviceKind, str] = {}
        self.sensor_shape_px: tuple[int, int] | None = None
        """Of the real camera, if it is open."""
        self.calibration: Calibration | None = None
        self.calibration_state = ""
        self.busy_reason: str | None = None
        self._bench: Bench | None = None
        self.reconnect_devices()

    @property
    def frame_scale(self) -> float:
        """The `FourierGeometry.frame_scale` of the profile in use."""
        return self.options.profile.create_geometry().frame_scale

    def create_worker(self, name: str) -> Worker:
        """Return a worker for jobs that use no device. It is closed with the controller."""
        self.closed.connect((worker := Worker(name)).close)
        return worker

    def set_compute_device(self, device: str | None) -> None:
        """Use `device` for the live views, and for jobs that start from now on."""
        self.options = replace(self.options, device=device)
        self.compute_device_changed.emit()

    def toggle_simulated(self, kind: DeviceKind) -> None:
        """Switch between the real and the simulated device of `kind`."""
        self.reconnect_devices(replace(self.options, simulated=self.options.simulated ^ {kind}))

    def reconnect_devices(self, options: BenchOptions | None = None) -> None:
        """Close the bench and open it again, with new `options` if there are any."""

        def report_calibration_error(bench: Bench | None) -> None:
            if bench and bench.calibration_error:
                self.failed.emit(InputError(bench.calibration_error))

        self.options = options or self.options
        self.start_job("Opening the devices.", lambda bench: bench, report_calibration_error, True)

    def start_job[Result](
        self,
        busy_reason: str,
        job: Callable[[Bench], Result],
        on_finished: Callable[[Result | None], object] = lambda _: None,
        reopen: bool = False,
    ) -> None:
        """Reserve the bench for `job`. An error is reported, and `on_finished` receives None."""

        def finish_job(result: Result | None) -> None:
            bench, self.busy_reason = self._bench, None
            if bench and bench.calibration is not self.calibration:  # Reconnecting must keep it.
                self.options = replace(self.options, calibration=bench.calibration_source)
            self.calibration = bench.calibration if bench else None
            self.calibration_state = bench.calibration_state if bench else ""
            on_finished(result)
            self.changed.emit()

        def handle_error(error: Exception) -> None:
            self.failed.emit(error)
            finish_job(None)

        self.busy_reason, get_bench = busy_reason, self._open_bench if reopen else self._get_bench
        self._worker.submit_job(lambda: job(get_bench()), finish_job, handle_error)
        self.changed.emit()

    def submit_query[Result](
        self,
        query: Callable[[Bench], Result],
        on_success: Callable[[Result], object],
        on_error: Callable[[Exception], object],
    ) -> None:
        """Run a short job that does not reserve the bench. It is skipped while one does."""
        if not self.busy_reason:
            self._worker.submit_job(lambda: query(self._get_bench()), on_success, on_error)

    def close(self) -> None:
        """Cancel all jobs, release the devices, and wait for every worker."""
        self.closing.emit()
        self._worker.submit_job(self._close_bench)
        self._worker.close()
        self.closed.emit()

    def _open_bench(self) -> Bench:
        self._close_bench()
        options = self.options
        flaws = options.flaws if "camera" in options.simulated else None
        try:
            bench = Bench(options.profile, options.simulated, options.clock(), flaws, "none")
        except LabError as error:
            self.identities, self.missing = {}, dict.fromkeys(DEVICE_KINDS, str(error))
            raise
        self._bench, self.identities, self.missing = bench, bench.identities, bench.missing
        is_real = "camera" in bench.identities and "camera" not in options.simulated
        self.sensor_shape_px = bench.camera.shape if is_real else None
        try:
            bench.set_calibration(options.calibration)
        except InputError as error:  # The bench stays open, so that it can be recalibrated.
            bench.calibration_source = options.calibration
            bench.calibration_error = f"{options.calibration} is not in use. {error}"
        return bench

    def _close_bench(self) -> None:
        if self._bench:
            self._bench.close()
        self._bench = None

    def _get_bench(self) -> Bench:
        if self._bench is None:
            raise LabError("The bench is not open. Click Reconnect.")
        return self._bench
