"""A run, from its plan to its dataset."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Self

from labapp import __version__, images
from labapp.acquisition.capture import AcquiredFrame
from labapp.acquisition.collector import FrameCollector
from labapp.acquisition.destination import DatasetDestination
from labapp.acquisition.estimate import RunEstimate, RunRequirements
from labapp.acquisition.modes import create_mode
from labapp.acquisition.preflight import Baseline, Preflight
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.bench import DEVICE_KINDS, DEVICE_TITLES, Bench, DeviceKind
from labapp.formatting import format_current_time
from labapp.jobs import CancelledError, JobControl
from labapp.locks import get_file_key, hold_file_lock, hold_lock
from labapp.plan import Plan
from labapp.storage import layout
from labapp.storage.atomic_write import OutputConflictError
from labapp.storage.dataset import Dataset, format_resume_command
from labapp.storage.dataset_writer import DatasetWriter
from labapp.storage.migration import upgrade_dataset
from labapp.storage.raw_file import FileLostError
from models.common.errors import InputError, LabError
from models.common.progress import Progress, ProgressCallback, ignore_progress


@dataclass(frozen=True)
class RunOutcome:
    """The state of the dataset when `Run.execute` returns."""

    path: Path
    frames_done: int
    frames_planned: int
    exposure_s: float | None
    simulated: bool
    frames_unconfirmed: int = 0
    """How many of `frames_done` no drift check has confirmed."""

    @property
    def complete(self) -> bool:
        """Whether every planned frame is stored and confirmed."""
        return self.frames_done == self.frames_planned and not self.frames_unconfirmed


def list_simulated_devices(header: layout.DatasetHeader) -> list[DeviceKind]:
    """Return the kinds of device that were simulated when a dataset was started."""
    kinds = [name for name, device in header.devices.items() if device.simulated]
    return [kind for kind in DEVICE_KINDS if kind in kinds or len(kinds) == len(header.devices)]


class Run(JobControl):
    """Call `execute` on the bench's thread; `pause`, `resume`, `cancel` and `status` on any."""

    def __init__(
        self,
        bench: Bench,
        plan: Plan,
        path: str | PathLike[str],
        overwrite: bool = False,
        *,
        inputs: Iterable[Path | None] = (),
        images_sha256: str | None = None,
    ) -> None:
        """`inputs` are further files never to replace; `images_sha256` is the expected digest."""
        super().__init__()
        self.bench, self.calibration, self._images_sha256 = bench, bench.calibration, images_sha256
        self.path = Path(path)
        """The dataset's current path. It changes with `overwrite`, or if the file is renamed."""
        self.plan = plan.updated(
            images=images.make_source_absolute(plan.images),
            defocus_focal_mm=bench.nominal.resolve_defocus_mm(plan.defocus_focal_mm),
        )
        self._mode = create_mode(plan, bench)
        self._requirements = RunRequirements(bench, plan, self._mode)
        self.constants, self.simulated = self._mode.constants, self._requirements.simulated
        self._destination = DatasetDestination(self.path, overwrite, bench, self.plan, inputs)
        self._header: layout.DatasetHeader | None = None
        self._missing_count = self._mode.count

    @classmethod
    def resuming(cls, bench: Bench, path: str | PathLike[str]) -> Self:
        """Create the run that completes the dataset at `path`, with its plan and calibration."""
        with Dataset(path) as dataset:
            header, confirmed = dataset.header, dataset.confirmed
            dataset.require_intact_constants()
        if header.plan.uses_leds:  # Without the LED array, its wavelength is unknown.
            bench.require_devices(["leds"])
        if changed := header.profile.list_changed_keys(bench.nominal, header.plan.mode):
            raise InputError(f"{path} was begun with another {', '.join(changed)} in the profile.")
        with bench.override_calibration(header.calibration):
            run = cls(bench, header.plan, path, images_sha256=header.images_sha256)
        for kind, device in run._requirements.devices.items():
            recorded = header.devices.get(kind, device)  # The trigger source may have changed.
            if (device.serial, device.simulated) != (recorded.serial, recorded.simulated):
                raise InputError(
                    f"{path} was begun with another {DEVICE_TITLES[kind]}: {recorded.model} "
                    f"({recorded.serial}), not {device.model} ({device.serial})."
                )
        run._header, run._missing_count = header, int((~confirmed).sum())
        run._mode.bin_px = header.reference_bin_px
        return run

    @property
    def estimate(self) -> RunEstimate:
        """The size and duration of what `execute` has to acquire."""
        missing_count = self._missing_count if self.begun else None
        return self._requirements.create_estimate(self.path, missing_count)

    @property
    def begun(self) -> bool:
        """Whether the dataset exists."""
        return self._header is not None

    def format_resume_hint(self) -> str:
        """Return a message with the dataset's path and the command that completes it."""
        if not self.begun:
            return "Nothing had been acquired yet."
        command = format_resume_command(self.path)
        text = f"The frames so far are safe in {self.path}. To acquire the rest: {command}"
        if self.path == self._destination.staging_path:
            return f"{self._destination.path} was not replaced. {text}"
        return text

    def require_ready(self) -> None:
        """Raise InputError if the dataset cannot be started. `execute` checks this too."""
        if not self.begun:
            self._requirements.require_usable_optics()
            self._destination.require_space(self.estimate.size_bytes)

    def execute(self, on_progress: ProgressCallback = ignore_progress) -> RunOutcome:
        """Acquire until complete or cancelled. Stored frames are kept however the run ends.

        `on_progress` gets an `AcquiredFrame` as the preview of each trial frame and stored frame.
        """

        def report_progress(progress: Progress[AcquiredFrame]) -> None:
            self.record_progress(progress)
            on_progress(progress)
            self.wait_or_raise_if_cancelled()

        with hold_lock(get_file_key(self.path)):
            self.require_ready()
            self._acquire_on_bench(report_progress)
            if self._header is None:
                return RunOutcome(self.path, 0, self._mode.count, None, self.simulated)
            with Dataset(self.path) as dataset:
                counts = int(dataset.done.sum()), self._mode.count
            if dataset.is_complete and self.path == self._destination.staging_path:
                try:
                    self.path = self._destination.publish_dataset(self.path)
                except OutputConflictError as error:
                    self.path = error.kept_path or self.path
                    raise
        exposure_s = self._header.exposure_s
        return RunOutcome(self.path, *counts, exposure_s, self.simulated, dataset.unconfirmed_count)

    def _acquire_on_bench(self, on_progress: ProgressCallback) -> None:
        with (
            self.bench.override_calibration(self.calibration),
            self.bench.activate_light_source("leds" if self.plan.uses_leds else "laser"),
            suppress(CancelledError),
        ):
            try:
                if self._missing_count:
                    self._acquire_frames(on_progress)
            except FileLostError:
                self._header = None
                raise
            except LabError as error:
                if not self.begun or isinstance(error, InputError):
                    raise
                raise type(error)(f"{error}\n{self.format_resume_hint()}") from error

    def _acquire_frames(self, on_progress: ProgressCallback) -> None:
        fingerprint = self._mode.compute_fingerprint(on_progress)
        if self._images_sha256 not in (None, fingerprint):
            source = "The LED geometry" if self.plan.uses_leds else self.plan.images
            raise InputError(
                f"{source} has changed since the dataset was begun. Restore it, or acquire a new "
                "dataset with a plan of its own."
            )
        sequencer = CaptureSequencer(self.bench, self._requirements.roi, self._mode.bin_px)
        sequencer.on_capture = lambda capture: on_progress(
            Progress(self.status.stage, preview=AcquiredFrame(None, capture))
        )
        preflight, is_resumed = Preflight(sequencer, self._mode, on_progress), self.begun
        self._header = self._header or self._create_dataset(preflight, fingerprint)
        with Dataset(self.path) as dataset:
            self._mode.restore_exposures(dataset)
            baseline = Baseline.from_dataset(dataset, self._mode)
        if is_resumed:
            preflight.verify_baseline(baseline)
        if dataset.format_version == 1:
            upgrade_dataset(self.path, dataset.confirmed, on_progress)
        sequencer.on_capture = None
        with hold_file_lock(self.path), DatasetWriter(self.path, self._set_path) as writer:
            collector = FrameCollector(sequencer, self._mode, baseline, writer, on_progress)
            collector.collect_frames(dataset.confirmed)

    def _set_path(self, path: Path) -> None:
        self.path = path

    def _create_dataset(self, preflight: Preflight, fingerprint: str) -> layout.DatasetHeader:
        """Measure the baseline, create the empty dataset, and return its header."""
        mode = self._mode
        exposure_s, reference_exposure_s, arrays = preflight.measure_baseline(self.plan.exposure_ms)
        header = layout.DatasetHeader(
            created=format_current_time(),
            simulated=self.simulated,
            plan=self.plan,
            profile=self.bench.nominal,
            calibration=self.calibration and self.calibration.remove_plots(),
            flaws=self.bench.flaws,
            devices={str(kind): device for kind, device in self._requirements.devices.items()},
            versions={"labapp": __version__} | {n: version(n) for n in ("h5py", "numpy", "torch")},
            exposure_s=exposure_s,
            reference_exposure_s=reference_exposure_s,
            reference_bin_px=mode.bin_px,
            full_scale=self.bench.camera.full_scale,
            images_sha256=fingerprint,
        )
        names = [layout.encode_name(mode.get_source_name(index)) for index in range(mode.count)]
        constants = {**mode.constants, **arrays, layout.SOURCE: layout.create_text_array(names)}
        contents = header, mode.count, self._requirements.row, constants
        self.require_ready()
        self.path = self._destination.create_dataset(
            lambda path: layout.create_dataset(path, *contents, preflight.on_progress)
        )
        return header
