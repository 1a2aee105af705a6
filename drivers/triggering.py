"""One frame for each trigger, with detection and retry of lost, stray and repeated frames."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from drivers.camera import Camera, Frame, Roi
from drivers.clock import Clock
from drivers.errors import DeviceError, NoReplyError

MAX_ATTEMPTS = 4
FETCH_MARGIN_S = 1.0
STRAY_CHECK_S = 0.02
"""How long before a hardware trigger the camera is polled for unrequested frames."""
MIN_NOISY_FRACTION = 0.01
"""Above this fraction of pixels that differ from their neighbour, a frame has visible noise."""


class _RetryableCaptureError(DeviceError):
    """An exposure failed, and may succeed once the camera is re-armed."""


class CameraTrigger:
    """Arms `camera` at `roi`, for the hardware trigger `send_pulse` or else a software trigger."""

    def __init__(
        self, camera: Camera, clock: Clock, roi: Roi, send_pulse: Callable[[], None] | None = None
    ) -> None:
        self._camera, self._clock, self._roi, self._send_pulse = camera, clock, roi, send_pulse
        self._previous: Frame | None = None
        self.arm_camera()

    def arm_camera(self) -> None:
        """Discard pending frames and restart the frame numbers."""
        self._camera.arm(self._roi, "hardware" if self._send_pulse else "software")
        self._frame_number = 0
        self._requested_exposure_s = self._exposure_s = math.nan

    def set_exposure(self, exposure_s: float) -> float:
        """Set the exposure if it differs, and return it as the camera reads it back."""
        if exposure_s not in (self._requested_exposure_s, self._exposure_s):
            self._exposure_s = self._camera.set_exposure(exposure_s)
            self._requested_exposure_s = exposure_s
        return self._exposure_s

    def retry_capture[Result](self, capture: Callable[[bool], Result]) -> Result:
        """Return `capture(is_retry)`, which must call `send_trigger` and then `fetch_frame`."""
        for attempt in range(MAX_ATTEMPTS - 1):
            with suppress(_RetryableCaptureError):
                return capture(attempt > 0)
            self.arm_camera()
        try:
            return capture(True)
        except _RetryableCaptureError as error:
            raise DeviceError(
                f"{error}, {MAX_ATTEMPTS} times in a row. Check its cables, and that no other "
                "program is using it."
            ) from error

    def send_trigger(self, earliest_s: float = -math.inf) -> float:
        """Start an exposure, not before the clock time `earliest_s`; return the trigger's time."""
        if self._send_pulse:  # A stray pulse's frame would offset all later frames by one.
            self._clock.sleep_until(earliest_s - STRAY_CHECK_S)
            if self._camera.fetch(0):
                raise _RetryableCaptureError("The camera was triggered by a stray pulse")
        self._clock.sleep_until(earliest_s)
        triggered_at = self._clock.now()
        try:
            (self._send_pulse or self._camera.trigger)()
        except NoReplyError as error:
            raise _RetryableCaptureError("The LED array did not acknowledge a pulse") from error
        return triggered_at

    def fetch_frame(self, remaining_exposure_s: float = 0) -> Frame:
        """Return the frame of the last trigger."""
        frame = self._camera.fetch(remaining_exposure_s + self._camera.readout_s + FETCH_MARGIN_S)
        if frame is None:
            raise _RetryableCaptureError("The camera was triggered but sent no frame")
        previous, self._previous = self._previous, frame
        self._frame_number += 1
        if frame.number != self._frame_number:
            raise _RetryableCaptureError("The camera dropped or repeated a frame")
        if previous and np.array_equal(frame.counts, previous.counts) and _has_noise(frame):
            raise _RetryableCaptureError("The camera sent the same frame again")
        return frame


def _has_noise(frame: Frame) -> bool:
    """False for a clipped frame, or a dark one whose noise is below one count, as at 8 bits."""
    return bool(np.count_nonzero(np.diff(frame.counts)) > MIN_NOISY_FRACTION * frame.counts.size)
