"""The camera behind the fake of Thorlabs' SDK: its settings, timing and frame queue."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import torch

from drivers.camera import Roi
from drivers.simulated.camera import ROW_READOUT_S, simulate_exposure

SOFTWARE_TRIGGERED, HARDWARE_TRIGGERED = 0, 1
FRAMES_PER_TRIGGER = "frames_per_trigger_zero_for_unlimited"
_STALE_SETTINGS = {
    "exposure_time_us": 33_337,
    "image_poll_timeout_ms": 0,
    FRAMES_PER_TRIGGER: 0,
    "operation_mode": HARDWARE_TRIGGERED,
    "trigger_polarity": 1,
    "roi": (100, 100, 499, 399),
    "binx": 2,
    "biny": 2,
    "gain": 120,
    "black_level": 50,
    "is_hot_pixel_correction_enabled": True,
    "hot_pixel_correction_threshold": 655,
    "is_frame_rate_control_enabled": False,
    "frame_rate_control_value": 0.0,
    "is_led_on": True,
}


@dataclass(frozen=True)
class CameraModel:
    name: str
    shape: tuple[int, int]
    pitch_um: float
    bit_depth: int
    max_black_level: int
    column_step_px: int
    min_column_count: int


MODELS = {
    "CS235MU": CameraModel("CS235MU", (1200, 1920), 5.86, 12, 511, 4, 92),
    "CS135MU": CameraModel("CS135MU", (1024, 1280), 4.8, 10, 0, 16, 16),
}


@dataclass
class PendingExposure:
    count: int
    start: float
    end: float
    arrival: float
    pixels: np.ndarray | None = None


class FakeSensor:
    def __init__(self, environment, model):
        self._environment, self.model = environment, model
        self._noise = torch.Generator().manual_seed(0)
        self.values = dict(_STALE_SETTINGS)
        if not model.max_black_level:
            self.values["black_level"] = 0
        self.armed = self.stalled = False
        self.armings = 0
        self.armed_at = self.triggered_at = -math.inf
        self._queue = deque()
        self._exposing = None
        self._frames_to_start = self._count = 0
        self._stream_exposures_us = deque()
        self._last_pixels = None

    @property
    def roi(self):
        left, top, right, bottom = self.values["roi"]
        return Roi(top, left, bottom - top + 1, right - left + 1)

    @property
    def readout_s(self):
        return ROW_READOUT_S * self.roi.rows

    def arm(self, capacity):
        self._queue = deque(maxlen=capacity)
        self._armed_roi, self._last_pixels = self.roi, None
        if "camera_count_continues" not in self._environment.faults:
            self._count = 0
        self.armed, self.armed_at = True, self._environment.clock.now()
        self.armings += 1

    def disarm(self):
        self._advance_to_now()
        self.armed, self._exposing, self._frames_to_start = False, None, 0

    def set_exposure(self, microseconds):
        self._advance_to_now()
        just_triggered = self._environment.clock.now() - self.triggered_at < 0.3
        if just_triggered and "camera_exposure_ignored" in self._environment.faults:
            return
        if self._frames_to_start:  # A stream applies it one frame later.
            self._stream_exposures_us.append(self.values["exposure_time_us"])
        self.values["exposure_time_us"] = max(34, microseconds - microseconds % 5)

    def receive_pulse(self):
        if self.armed and self.values["operation_mode"] != SOFTWARE_TRIGGERED:
            self.trigger()

    def trigger(self):
        self._advance_to_now()
        faults = self._environment.faults
        self.stalled |= faults.consume_fault("camera_stalled")
        if self._exposing or self.stalled or faults.consume_fault("camera_lost_trigger"):
            return
        software = self.values["operation_mode"] == SOFTWARE_TRIGGERED
        if software and "camera_count_restarts" in faults:
            self._count = 0
        self._frames_to_start = self.values[FRAMES_PER_TRIGGER] or math.inf
        self._stream_exposures_us.clear()
        self._start_exposure(self._environment.clock.now())

    def poll(self):
        """Return the oldest exposure, with its pixels, or None."""
        clock, faults = self._environment.clock, self._environment.faults
        deadline = clock.now() + self.values["image_poll_timeout_ms"] / 1000
        self._advance_to_now()
        if not self._queue:
            clock.sleep_until(min(deadline, self._exposing.arrival if self._exposing else deadline))
            self._advance_to_now()
        if not self._queue:
            return None
        exposure = self._queue.popleft()
        if exposure.pixels is None:
            stale = self._last_pixels is not None and faults.consume_fault("camera_stale_pixels")
            exposure.pixels = self._last_pixels if stale else self._render_frame(exposure)
        self._last_pixels = exposure.pixels
        if faults.consume_fault("camera_repeated_frame"):
            self._queue.appendleft(replace(exposure))
        return exposure

    def _start_exposure(self, time_s):
        lagging = self._stream_exposures_us
        end = time_s + (lagging.popleft() if lagging else self.values["exposure_time_us"]) / 1e6
        self._count += 1
        self._frames_to_start -= 1
        self._exposing = PendingExposure(self._count, time_s, end, end + self.readout_s)

    def _advance_to_now(self):
        while (done := self._exposing) and done.arrival <= self._environment.clock.now():
            self._exposing = None
            if not self._environment.faults.consume_fault("camera_dropped_frame"):
                self._queue.append(done)
            if self._frames_to_start:
                self._start_exposure(done.arrival)

    def _render_frame(self, exposure):
        values, interval_s = self.values, (exposure.start, exposure.end)
        gain_db, black_level = values["gain"] / 10, values["black_level"]
        counts = simulate_exposure(
            self._environment.scene, self._armed_roi, interval_s, gain_db, black_level, self._noise
        )
        counts >>= 12 - self.model.bit_depth
        if (bins := (values["biny"], values["binx"])) == (1, 1):
            return counts
        for axis, step in enumerate(bins):
            counts = np.add.reduceat(counts, range(0, counts.shape[axis], step), axis, np.uint32)
        return counts.clip(0, 2**self.model.bit_depth - 1).astype(np.uint16)
