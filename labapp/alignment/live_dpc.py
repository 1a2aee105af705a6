"""The live phase image of the LED microscope, to find and focus a sample. Nothing is stored."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Roi
from drivers.exposure import INITIAL_EXPOSURE_S, MAX_LEVEL, MIN_LEVEL, AutoExposure, measure_peak
from labapp.acquisition.estimate import RunRequirements
from labapp.acquisition.modes.dpc import DpcMode
from labapp.acquisition.preflight import OUTLIER_PIXEL_COUNT
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.alignment.loop import EXPOSURE_DEADBAND, MAX_AUTO_EXPOSURE_S
from labapp.bench import Bench
from labapp.jobs import CancelledError, JobControl
from labapp.plan import Plan
from models.common.device import resolve_device
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.lpr.dpc.projection import CAUSE
from models.lpr.dpc.tracker import DpcTracker
from models.optics.microscope_modes import DpcGeometry

IMAGE_RATE_HZ, MAX_PHASE_PX = 10, 512


@dataclass(frozen=True)
class LiveDpcImage:
    """The preview of a `LiveDpc`'s `Progress`."""

    bright_field: NDArray[np.float32]
    """The mean counts above dark of the four frames: of `region`, or of the whole sensor."""
    region: Roi
    """The plan's frame, on the sensor."""
    axis_px: tuple[int, int]
    """The optical axis, on the sensor."""
    phase: NDArray[np.float32] | None
    """In radians, of at most the central 512 pixels of `region`; None if they are badly exposed."""
    pixel_m: float
    """Of `phase`, which is half of a camera pixel at the sample."""
    defocus_m: float | None
    """None if the frames show no sample."""
    exposure_s: float
    simulated: bool
    warning: str
    """Why the phase is missing or unreliable, or why the latest plan is not in use."""


class _View:
    """The LEDs, the regions and the solver for one plan."""

    def __init__(self, bench: Bench, plan: Plan, full_sensor: bool, device: str | None) -> None:
        self.settings = plan, full_sensor
        self.mode = mode = DpcMode(plan, bench)
        requirements = RunRequirements(bench, plan, mode)
        self.region = region = requirements.roi
        self.simulated, self.exposure_ms = requirements.simulated, plan.exposure_ms
        self.roi = roi = Roi(0, 0, *bench.camera.shape) if full_sensor else region
        centre = (
            region.top - roi.top + region.rows // 2,
            region.left - roi.left + region.columns // 2,
        )
        self.crop = Roi.around(centre, min(region.rows, MAX_PHASE_PX))
        microscope, halves, record = bench.profile.microscope, mode.halves, bench.calibration
        weights = halves.masks.astype(float)
        if record and len(record.led_brightness or ()) == len(bench.leds.positions_mm):
            weights *= np.array(record.led_brightness)[halves.leds]
        optics = microscope.wavelength_m, microscope.na, microscope.pixel_m, halves.distance_m
        geometry = DpcGeometry(
            halves.led_na, *optics, microscope.led_orientation, led_weights=weights
        )
        self.pixel_m = geometry.pixel_m / geometry.upsampling
        self.tracker = DpcTracker(geometry, self.crop[2:], resolve_device(device))


class LiveDpc(JobControl):
    """Call `execute` on the bench's thread; set `plan` and `full_sensor`, and `cancel`, on any.

    Of the plan, only the frames' size, offset and exposure apply.
    """

    def __init__(
        self, plan: Plan | None = None, full_sensor: bool = False, device: str | None = None
    ) -> None:
        super().__init__()
        self.plan, self.full_sensor, self._device = plan or Plan(), full_sensor, device
        self._auto_exposure_s = INITIAL_EXPOSURE_S

    def execute(self, bench: Bench, on_progress: ProgressCallback = ignore_progress) -> None:
        """Report a `LiveDpcImage` as the preview of each four frames, until cancelled."""
        with bench.activate_light_source("leds"), suppress(CancelledError):
            view = _View(bench, *self._get_settings(), self._device)
            while True:
                with closing(view.tracker):
                    view = self._stream_images(bench, view, on_progress)

    def _stream_images(self, bench: Bench, view: _View, on_progress: ProgressCallback) -> _View:
        """Return the next view, once the settings have changed to others that suit the bench."""
        sequencer, tried, warning = CaptureSequencer(bench, view.roi), view.settings, ""
        while True:
            self.wait_or_raise_if_cancelled()
            if (latest := self._get_settings()) != tried:
                try:
                    return _View(bench, *(tried := latest), self._device)
                except InputError as error:
                    warning = str(error)
            next_image_at = time.perf_counter() + 1 / IMAGE_RATE_HZ
            on_progress(Progress("live", preview=self._capture_image(sequencer, view, warning)))
            time.sleep(max(next_image_at - time.perf_counter(), 0))

    def _get_settings(self) -> tuple[Plan, bool]:
        values = self.plan.model_dump(include={"frame_px", "frame_offset_px", "exposure_ms"})
        return Plan(mode="dpc", **values), self.full_sensor

    def _capture_image(
        self, sequencer: CaptureSequencer, view: _View, warning: str
    ) -> LiveDpcImage:
        bench = sequencer.bench
        exposure_s = view.exposure_ms / 1e3 if view.exposure_ms else self._auto_exposure_s
        captures = sequencer.capture_frames(view.mode.sample_requests(), exposure_s)
        counts = np.array([capture.frame.counts for capture in captures])
        dark_counts, cropped = (
            bench.profile.get_dark_counts(bench.calibration),
            counts[:, *view.crop.slices],
        )
        rule = AutoExposure(bench.camera, dark_counts, max_exposure_s=MAX_AUTO_EXPOSURE_S)
        level = rule.compute_level(measure_peak(cropped, OUTLIER_PIXEL_COUNT))
        if abs(level / rule.target_level - 1) >= EXPOSURE_DEADBAND:
            self._auto_exposure_s = rule.correct_exposure(exposure_s, level)
        phase = defocus_m = None
        if level >= MAX_LEVEL:
            warning = "The camera is saturated. Shorten the exposure, or dim the LEDs."
        elif level < MIN_LEVEL:
            warning = "The frames are too dark. Lengthen the exposure, or check the LEDs' supply."
        else:
            phase, defocus_m, fits = view.tracker.invert_frames(cropped - np.float32(dark_counts))
            warning = warning or ("" if fits else f"The phase does not fit the frames. {CAUSE}")
        bright_field = counts.mean(0, np.float32) - np.float32(dark_counts)
        values = phase, view.pixel_m, defocus_m, exposure_s, view.simulated, warning
        return LiveDpcImage(bright_field, view.region, bench.profile.camera.axis_px, *values)
