"""The live alignment loop: show a test pattern and measure each frame. Nothing is stored."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from drivers.camera import Frame, Roi
from drivers.exposure import INITIAL_EXPOSURE_S, AutoExposure
from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.estimate import require_devices, select_roi
from labapp.acquisition.modes import create_mode
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.alignment.patterns import LED_PATTERNS, create_phase_pattern, select_leds
from labapp.alignment.spot import Spot
from labapp.bench import Bench
from labapp.jobs import CancelledError, JobControl
from labapp.plan import Plan
from labapp.reconstruction.live import create_measurement_factory
from labapp.storage.atomic_write import OutputFile
from labapp.storage.layout import OBJECT_PHASE
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions
from models.optics.objects import phase_to_grey

FRAME_RATE_HZ = 20
MAX_AUTO_EXPOSURE_S = 0.5
EXPOSURE_DEADBAND = 0.3
"""The tolerated relative error of the peak, since each change of exposure pauses a real camera."""


@dataclass(frozen=True)
class AlignmentSettings:
    """What the loop shows, and how it exposes."""

    pattern: str = "flat"
    """One of `PHASE_PATTERNS` or `LED_PATTERNS`, or `image` for one of the plan's images."""
    number: int = 0
    """The index of the image, LED, ring or half, modulo their count."""
    aperture_offset_px: tuple[int, int] = (0, 0)
    """The aperture's offset from its position in the profile or the calibration."""
    exposure_ms: float | None = None
    """None selects auto-exposure."""
    whole_sensor: bool = False
    plan: Plan = field(default_factory=Plan)

    @property
    def uses_leds(self) -> bool:
        """Whether `pattern` is shown on the LED array."""
        return self.pattern in LED_PATTERNS


@dataclass(frozen=True)
class AlignmentFrame:
    """The preview of the loop's `Progress`."""

    settings: AlignmentSettings
    frame: Frame
    spot: Spot
    axis_px: tuple[int, int]
    """The expected position of the optical axis in the frame."""
    measurement: Measurement[ImagingConditions] | None
    """The input of a live reconstruction; None for LED patterns, or an axis near the edge."""
    simulated: bool
    full_scale: int

    def save_snapshot(self, path: Path) -> None:
        """Write the raw counts as a TIFF, with the pattern and the exposure as metadata."""
        import tifffile  # Slow to import.

        metadata = {
            "pattern": self.settings.pattern,
            "number": self.settings.number,
            "exposure_s": self.frame.exposure_s,
            "simulated": self.simulated,
            "full_scale": self.full_scale,
        }
        with OutputFile(path).write() as temporary_path:
            tifffile.imwrite(temporary_path, self.frame.counts, metadata=metadata)


class AlignmentLoop(JobControl):
    """Call `execute` on the bench's thread; set `settings`, and `cancel`, on any."""

    def __init__(self, settings: AlignmentSettings) -> None:
        super().__init__()
        self.settings, self._auto_exposure_s = settings, INITIAL_EXPOSURE_S

    def execute(self, bench: Bench, on_progress: ProgressCallback = ignore_progress) -> None:
        """Report an `AlignmentFrame` as the preview of each frame, until cancelled."""
        with suppress(CancelledError):
            while True:
                settings = self.settings
                with bench.activate_light_source("leds" if settings.uses_leds else "laser"):
                    self._stream_frames(bench, settings, on_progress)

    def _stream_frames(
        self, bench: Bench, initial: AlignmentSettings, on_progress: ProgressCallback
    ) -> None:
        """Return when the light source or the ROI differs from `initial`'s."""
        uses_leds, whole_sensor = source_and_roi = initial.uses_leds, initial.whole_sensor
        devices = require_devices(bench, ("camera", "leds" if uses_leds else "slm"))
        simulated = any(device.simulated for device in devices.values())
        camera, frame_px = bench.camera, bench.profile.max_frame_px
        roi = Roi(0, 0, *camera.shape) if whole_sensor else select_roi(bench, frame_px)
        row, column = bench.profile.camera.axis_px
        axis_px = row - roi.top, column - roi.left
        crop = Roi.around(axis_px, frame_px)
        dark_counts = bench.profile.get_dark_counts(bench.calibration)
        rule = AutoExposure(camera, dark_counts, max_exposure_s=MAX_AUTO_EXPOSURE_S)
        sequencer, shown = CaptureSequencer(bench, roi), None
        while ((settings := self.settings).uses_leds, settings.whole_sensor) == source_and_roi:
            self.wait_or_raise_if_cancelled()
            next_frame_at, request = time.perf_counter() + 1 / FRAME_RATE_HZ, CaptureRequest()
            if settings != shown:
                shown, request = settings, _create_request(bench, settings)
                truth = request.truth.get(OBJECT_PHASE)
                plan = settings.plan
                plan = plan if settings.pattern == "image" else plan.updated(images="test patterns")
                factory = create_measurement_factory(bench, plan, bench.calibration)
                sequencer.set_aperture_offset(settings.aperture_offset_px)
            fixed_s = settings.exposure_ms and settings.exposure_ms / 1e3
            frame = sequencer.capture_frame(request, fixed_s or self._auto_exposure_s).frame
            spot = Spot.from_frame(frame, dark_counts, camera.full_scale)
            has_crop = not uses_leds and crop.fits(frame.counts.shape)
            measurement = factory(frame.counts[crop.slices][None], truth) if has_crop else None
            preview = AlignmentFrame(
                settings, frame, spot, axis_px, measurement, simulated, camera.full_scale
            )
            on_progress(Progress("aligning", preview=preview))
            level = rule.compute_level(spot.peak_counts + dark_counts)
            self._auto_exposure_s = frame.exposure_s
            if abs(level / rule.target_level - 1) >= EXPOSURE_DEADBAND:
                self._auto_exposure_s = rule.correct_exposure(frame.exposure_s, level)
            time.sleep(max(next_frame_at - time.perf_counter(), 0))


def _create_request(bench: Bench, settings: AlignmentSettings) -> CaptureRequest:
    pattern, number, plan = settings.pattern, settings.number, settings.plan
    if settings.uses_leds:
        return CaptureRequest(leds=select_leds(pattern, number, bench.led_positions_mm))
    if pattern in ("image", "lens"):
        bench.profile.require_usable_defocus(plan.defocus_focal_mm)
    if pattern == "image":
        mode = create_mode(plan.updated(mode="defocus", count=None), bench)
        return mode.create_request(number % mode.count)
    geometry = bench.profile.create_geometry(plan.defocus_focal_mm)
    phase = create_phase_pattern(pattern, geometry, bench.profile.max_frame_px)
    lut = bench.nominal.get_parameters(bench.calibration).create_lut()
    return CaptureRequest(lut[phase_to_grey(phase).numpy()])
