"""The requirements of a run: devices, a camera ROI, disk space and time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np

from drivers.camera import Roi
from drivers.device import Identity
from drivers.errors import DeviceError
from labapp import images
from labapp.acquisition.modes import create_mode
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.sequencer import compute_period_s
from labapp.bench import DEVICE_KINDS, Bench, DeviceKind
from labapp.plan import MIN_FRAME_PX, Plan
from labapp.storage import layout
from labapp.storage.atomic_write import OutputFile, get_free_bytes
from models.common.errors import InputError

PREFLIGHT_FRAME_COUNT = 60
TYPICAL_EXPOSURE_S = 0.002
FPM_FRAME_PX = 256


@dataclass(frozen=True)
class RunEstimate:
    """The size and duration of a run."""

    frames: int
    size_bytes: int
    free_bytes: int
    seconds: float
    """At the speed of real devices."""
    simulated: bool

    def __str__(self) -> str:
        space = f"{self.size_bytes / 1e9:.2f} GB of {self.free_bytes / 1e9:.0f} GB free, "
        time = f"about {timedelta(seconds=round(self.seconds))} at the bench"
        return f"{self.frames:,} frames, {space if self.size_bytes else ''}{time}"


class RunRequirements:
    """The devices, ROI and dataset row that `mode` needs. Raises if `bench` lacks one."""

    def __init__(self, bench: Bench, plan: Plan, mode: AcquisitionMode) -> None:
        self._bench, self._plan, self._mode = bench, plan, mode
        self.devices = require_devices(bench, mode.devices)
        self.simulated = any(device.simulated for device in self.devices.values())
        profile = bench.profile
        default_px = (
            profile.max_frame_px
            if "slm" in mode.devices
            else max(profile.camera.limit_frame_px(FPM_FRAME_PX), MIN_FRAME_PX)
        )
        offset_px = plan.frame_offset_px if plan.uses_leds else (0, 0)
        self.roi = select_roi(bench, plan.frame_px or default_px, offset_px)
        self.row = {layout.FRAMES: np.empty(self.roi[2:], np.uint16), **mode.row_template}

    def require_usable_optics(self) -> None:
        """Raise InputError if a new dataset's frames could not be reconstructed."""
        if "slm" in self._mode.devices:
            self._bench.profile.require_sensor_coverage(self._bench.camera.shape)
            if self._plan.mode != "cdp":
                self._bench.profile.require_usable_defocus(self._plan.defocus_focal_mm)

    def create_estimate(self, path: Path, missing_count: int | None = None) -> RunEstimate:
        """Estimate a new dataset at `path`, or `missing_count` frames of an allocated one."""
        mode, exposure_ms, is_new = self._mode, self._plan.exposure_ms, missing_count is None
        count = mode.count if missing_count is None else missing_count
        size_bytes = layout.estimate_size_bytes(count, self.row) if is_new else 0
        exposure_s = exposure_ms / 1e3 if exposure_ms else TYPICAL_EXPOSURE_S * mode.frame_scale**2
        exposure_s *= mode.mean_exposure_factor
        capture_count = count * (1 + 1 / layout.REFERENCE_INTERVAL_FRAMES) + PREFLIGHT_FRAME_COUNT
        seconds = capture_count * compute_period_s(self._bench, exposure_s, "slm" in mode.devices)
        return RunEstimate(count, size_bytes, get_free_bytes(path), seconds, self.simulated)


def estimate_run(bench: Bench, plan: Plan, path: Path) -> RunEstimate:
    """Validate and estimate a new run without decoding or downloading an image."""
    # If counting fails, the mode opens the images, which raises an error with the cause.
    image_count = None if plan.uses_leds else images.count_images(plan.images)
    mode = create_mode(plan, bench, image_count)
    requirements = RunRequirements(bench, plan, mode)
    requirements.require_usable_optics()
    estimate = requirements.create_estimate(path)
    OutputFile(path).require_space(estimate.size_bytes)
    return estimate


def require_devices(bench: Bench, kinds: Collection[DeviceKind]) -> dict[DeviceKind, Identity]:
    """Return the identities of `kinds`, and of the LED array if it triggers the camera."""
    required = {*kinds, "leds"} if bench.profile.camera.trigger == "hardware" else kinds
    return bench.require_devices([kind for kind in DEVICE_KINDS if kind in required])


def select_roi(bench: Bench, side_px: int, offset_px: tuple[int, int] = (0, 0)) -> Roi:
    """Return the square of `side_px` that is `offset_px` from the axis, or raise InputError."""
    row, column = bench.profile.camera.axis_px
    roi = Roi.around((row + offset_px[0], column + offset_px[1]), side_px)
    try:
        roi.require_on_sensor(bench.camera.shape)
    except DeviceError as error:
        raise InputError(str(error)) from None
    return roi
