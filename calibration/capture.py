"""Calibration's access to the devices: show a pattern, capture a frame."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibration.record import Calibration
from drivers.camera import Camera, Frame, Roi
from drivers.clock import Clock, sleep_for
from drivers.exposure import INITIAL_EXPOSURE_S, AutoExposure, ExposureError, measure_peak
from drivers.slm import Grey, Slm
from drivers.triggering import CameraTrigger
from models.common.errors import LabError
from models.optics.camera_map import CameraMap
from models.optics.objects import phase_to_grey
from models.optics.sensor import replace_hot_pixels

Counts = NDArray[np.float32]


class StepError(LabError):
    """A step's measurement cannot be evaluated. The message says what to check."""


@dataclass
class CalibrationCapture:
    """Call `set_roi` before the first frame. Frames are float32 counts in the shape of `roi`."""

    slm: Slm
    camera: Camera
    clock: Clock
    calibration: Calibration
    """The results of the steps so far."""
    report_frames: Callable[[int], None]
    """Called with 1 before each frame, and with 0 during a fit. It may raise, to cancel."""
    exposure_s: float = INITIAL_EXPOSURE_S

    @property
    def visible_radius_px(self) -> float:
        """The distance from the axis to the nearest border of the sensor or of the period."""
        axis_px = self.calibration.bench.axis_px
        distances_px = *axis_px, *np.subtract(self.camera.shape, axis_px)
        return float(min(*distances_px, self.calibration.conditions.optics.order_px / 2))

    def set_roi(self, side_px: float | None = None) -> None:
        """Arm the camera at the square of `side_px` nearest the axis, or at the whole sensor."""
        rows, columns = self.camera.shape
        self.roi = Roi(0, 0, rows, columns)
        if side_px:
            side = min(round(side_px), rows, columns)
            top, left, _, _ = Roi.around(self.calibration.axis_px, side)
            top, left = min(max(top, 0), rows - side), min(max(left, 0), columns - side)
            self.roi = Roi(top, left, side, side)
        self._trigger = CameraTrigger(self.camera, self.clock, self.roi)

    def create_camera_map(self) -> CameraMap:
        """Return the map of frames at the current `roi`."""
        return CameraMap.from_parameters(self.calibration.bench, self.roi[:2])

    def apply_lut(self, phase: Tensor) -> Grey:
        """Return the grey levels for `phase` in radians, by the current phase LUT."""
        return self.calibration.bench.create_lut()[phase_to_grey(phase).numpy()]

    def embed_in_aperture(self, pattern: Grey) -> Grey:
        """Return a whole-panel pattern of the square `pattern`, as an acquisition shows it."""
        panel = self.calibration.create_background(self.slm.shape)
        panel[Roi.around(self.calibration.stop_centre_px, len(pattern)).slices] = pattern
        return panel

    def create_grating(self, rows_px: float, columns_px: float) -> Grey:
        """Return a whole-panel blazed grating that deflects by this many ideal camera pixels."""
        step_rad = 2 * torch.pi / self.calibration.conditions.optics.order_px
        rows, columns = map(torch.arange, self.slm.shape)
        return self.apply_lut(step_rad * rows_px * rows[:, None] + step_rad * columns_px * columns)

    def show_pattern(self, pattern: Grey, wait_s: float | None = None) -> None:
        """Show a whole-panel `pattern`, and wait `wait_s` or else the settling time."""
        self.slm.load(pattern)
        self.slm.show()
        sleep_for(self.clock, self.calibration.settle_s if wait_s is None else wait_s)

    def capture_raw_frame(self, exposure_s: float | None = None) -> Counts:
        """Return one frame, exposed for `exposure_s` or else the current exposure."""
        self.report_frames(1)
        actual_s = self.camera.set_exposure(exposure_s or self.exposure_s)

        def capture_once(_is_retry: bool) -> Frame:
            self._trigger.send_trigger()
            return self._trigger.fetch_frame(actual_s)

        return self._trigger.retry_capture(capture_once).counts.astype(np.float32)

    def capture_corrected_frame(self, exposure_s: float | None = None) -> Counts:
        """Return one frame with its hot pixels replaced."""
        counts = self.capture_raw_frame(exposure_s)
        return replace_hot_pixels(counts, self.calibration.hot_pixels, self.roi[:2])

    def capture_signal(self, pattern: Grey) -> Counts:
        """Return the counts above the dark level, once `pattern` has settled."""
        self.show_pattern(pattern)
        return self.capture_corrected_frame() - self.calibration.dark_counts

    def adjust_exposure(self, pattern: Grey, target_level: float = 0.6, peak_rank: int = 1) -> None:
        """Set `exposure_s` so that the `peak_rank`-th brightest pixel reaches `target_level`."""
        self.show_pattern(pattern)
        rule = AutoExposure(self.camera, self.calibration.dark_counts, target_level)
        try:
            self.exposure_s = rule.find_exposure(
                lambda trial_s: measure_peak(self.capture_corrected_frame(trial_s), peak_rank),
                self.exposure_s,
            )
        except ExposureError as error:
            raise StepError(str(error)) from error
