"""The pipeline of show, settle and expose. All other work overlaps the settling time."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

import numpy as np

from drivers.camera import Roi
from drivers.leds import light_leds
from drivers.triggering import CameraTrigger
from labapp.acquisition.capture import Capture, CaptureRequest
from labapp.bench import Bench
from models.common.errors import InputError

TRIGGER_LATENCY_S = 0.002
"""The longest delay from a trigger to its exposure. The pattern is held that much longer."""


def compute_period_s(bench: Bench, exposure_s: float, uses_slm: bool) -> float:
    """Return the time from one frame to the next. Patterns change only at a refresh."""
    if not uses_slm:
        return exposure_s + TRIGGER_LATENCY_S + bench.camera.readout_s
    busy_s = bench.profile.slm.settle_s + exposure_s + TRIGGER_LATENCY_S
    return math.ceil(busy_s * bench.slm.refresh_hz) / bench.slm.refresh_hz


class CaptureSequencer:
    """Arms the camera at `roi`, and turns `CaptureRequest`s into `Capture`s."""

    def __init__(self, bench: Bench, roi: Roi, bin_px: int = 1) -> None:
        self.bench, self._clock, self._bin_px = bench, bench.clock, bin_px
        self.epoch_s = time.time() - self._clock.now()
        """The clock's zero, in seconds since 1970."""
        self.on_capture: Callable[[Capture], object] | None = None
        self._shown_at = -math.inf
        self.set_aperture_offset((0, 0))
        send_pulse = bench.leds.pulse if bench.profile.camera.trigger == "hardware" else None
        self.trigger = CameraTrigger(bench.camera, self._clock, roi, send_pulse)

    def set_aperture_offset(self, offset_px: tuple[int, int]) -> None:
        """Show later patterns this many rows and columns from `slm.stop_centre_px`."""
        slm = self.bench.profile.slm
        self._aperture = Roi.around(np.add(slm.stop_centre_px, offset_px).tolist(), slm.object_px)
        if not self._aperture.fits(slm.shape_px):
            raise InputError("The aperture is over the edge of the SLM. Reduce its offset.")
        self._panel = np.zeros(slm.shape_px, np.uint8)
        if self.bench.calibration:
            self._panel = self.bench.calibration.create_background(slm.shape_px)

    def capture_frames(
        self, requests: Iterable[CaptureRequest], exposure_s: float
    ) -> Iterator[Capture]:
        """Yield a capture for each request, in order.

        The next pattern is shown as soon as an exposure ends. It settles while the camera reads
        out, the caller processes the frame, and the pattern after it is uploaded.
        """
        for index, pair in enumerate(pairwise(chain(requests, [CaptureRequest()]))):
            capture = self.trigger.retry_capture(
                partial(self._capture_once, *pair, exposure_s, index == 0)
            )
            if self.on_capture:
                self.on_capture(capture)
            yield capture

    def capture_frame(self, request: CaptureRequest, exposure_s: float) -> Capture:
        """Return the capture of a single request."""
        return next(self.capture_frames([request], exposure_s))

    def capture_repeats(
        self, request: CaptureRequest, exposure_s: float, count: int, wait_s: float = 0
    ) -> list[Capture]:
        """Return `count` captures of `request`, whose pattern settles `wait_s` longer."""
        self._load_pattern(request)
        self._show_pattern(request, wait_s)
        return list(self.capture_frames([replace(request, pattern=None)] * count, exposure_s))

    def _load_pattern(self, request: CaptureRequest) -> None:
        if request.pattern is not None:
            self._panel[self._aperture.slices] = request.pattern
            self.bench.slm.load(self._panel)

    def _show_pattern(self, request: CaptureRequest, wait_s: float = 0) -> None:
        if request.pattern is not None:
            self.bench.slm.show()
            self._shown_at = self._clock.now() + wait_s

    def _capture_once(
        self,
        request: CaptureRequest,
        next_request: CaptureRequest,
        exposure_s: float,
        is_first: bool,
        is_retry: bool,
    ) -> Capture:
        if is_first or is_retry:
            self._load_pattern(request)
            self._show_pattern(request)
        self._load_pattern(next_request)
        actual_s = self.trigger.set_exposure(exposure_s * request.exposure_factor)
        shown_at = self._shown_at
        if request.leds is not None:  # LEDs need no settling, so they are not pipelined.
            light_leds(self.bench.leds, request.leds, request.colour)
            shown_at = self._clock.now()
        exposed_at = self.trigger.send_trigger(self._shown_at + self.bench.profile.slm.settle_s)
        self._clock.sleep_until(self._clock.now() + actual_s + TRIGGER_LATENCY_S)
        self._show_pattern(next_request)
        frame = self.trigger.fetch_frame()
        times = self.epoch_s + shown_at, self.epoch_s + exposed_at
        return Capture(request, frame, *times, is_retry, self._bin_px)
