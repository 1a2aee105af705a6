"""The Kiralux driver."""

import atexit
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from drivers.camera import CameraSettings, Frame, Roi, TriggerMode
from drivers.clock import Clock, sleep_for
from drivers.device import Identity, close_on_failure
from drivers.errors import DeviceError
from drivers.kiralux.numbering import FrameCounter
from drivers.kiralux.sdk import import_vendor_module, redirect_native_stdout, start_sdk, stop_sdk
from drivers.kiralux.setup import choose_serial, write_roi, write_settings

_BUFFERED_FRAMES = 8
_POLL_MS = 10  # A poll cannot be cancelled, so a long wait is split into short polls.
_INITIAL_EXPOSURE_S = 0.002
_EXPOSURE_CHANGE_DELAY_S = 0.31  # The camera can ignore a change for 0.3 s after a trigger.
_EXPOSURE_ATTEMPTS = 3
_STREAM_LAG_FRAMES = 2  # Streamed frames that may still have the previous exposure.
# Without these delays, some armings never deliver a frame.
_AFTER_ARM_S = 0.05
_BEFORE_DISARM_S = 0.2
_RECONNECT = "Check its USB cable, close ThorCam or ThorImageCAM, and connect again."


class KiraluxCamera:
    def __init__(self, settings: CameraSettings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._vendor_error = import_vendor_module("tl_camera").TLCameraError
        self._enums = import_vendor_module("tl_camera_enums")
        self._sdk: Any = None
        self._camera: Any = None
        self._unplugged_serials: set[str] = set()
        self._serial = ""
        self._mode: TriggerMode | None = None
        self._trigger_time_s = -math.inf
        self._exposure_s = 0.0
        self._backlog: deque[Frame] = deque()
        self._frames_to_skip = 0
        self._frame_expected = self._timed_out = False
        self._counter = FrameCounter()
        self._connect_camera(settings.serial, _INITIAL_EXPOSURE_S)

    def arm(self, roi: Roi, mode: TriggerMode) -> None:
        roi.require_on_sensor(self.shape)
        if self._timed_out and not self._counter.number and self._mode:
            self._reopen_camera()
        with self._translate_sdk_errors():
            camera, modes = self._camera, self._enums.OPERATION_MODE
            self._disarm_camera()
            external = mode == "hardware"
            camera.operation_mode = modes[f"{'HARDWARE' if external else 'SOFTWARE'}_TRIGGERED"]
            camera.frames_per_trigger_zero_for_unlimited = 0 if mode == "stream" else 1
            self._crop = write_roi(camera, roi, self.shape)
            camera.arm(_BUFFERED_FRAMES)
            self._mode, self._counter, self._frames_to_skip = mode, FrameCounter(), 0
            self._frame_expected, self._timed_out = external, False
            self._backlog.clear()
            self.readout_s = camera.sensor_readout_time_ns * 1e-9
            sleep_for(self._clock, _AFTER_ARM_S)
            if mode == "stream":
                self._issue_trigger()

    def set_exposure(self, exposure_s: float) -> float:
        min_s, max_s = self.exposure_range_s
        requested_us = round(min(max(exposure_s, min_s), max_s) * 1e6)
        with self._translate_sdk_errors():
            if requested_us != self._requested_us:
                self._clock.sleep_until(self._trigger_time_s + _EXPOSURE_CHANGE_DELAY_S)
                self._buffer_pending_frames()
                self._write_exposure(requested_us)
        return self._exposure_s

    def trigger(self) -> None:
        with self._translate_sdk_errors():
            if self._mode != "software":
                raise DeviceError("The camera is not armed for software triggers.")
            self._issue_trigger()

    def fetch(self, timeout_s: float) -> Frame | None:
        deadline = self._clock.now() + timeout_s
        while True:
            with self._translate_sdk_errors():
                frame = self._backlog.popleft() if self._backlog else self._poll_frame()
            if frame and self._frames_to_skip:
                frame, self._frames_to_skip = None, self._frames_to_skip - 1
            if frame or self._clock.now() >= deadline:
                self._timed_out |= not frame and timeout_s > 0 and self._frame_expected
                return frame

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._sdk is not None:
            with redirect_native_stdout():
                with suppress(Exception):
                    self._disarm_camera()
                stop_sdk(self._sdk, self._camera)
        self._camera = self._sdk = None

    def _connect_camera(self, serial: str | None, exposure_s: float) -> None:
        atexit.register(self.close)  # The SDK can crash a process that exits with it open.
        self._requested_us: int | None = None
        with close_on_failure(self), redirect_native_stdout():
            self._sdk = start_sdk(self._settings.dll_folder)
            with self._translate_sdk_errors():
                self._open_camera(serial)
            self.set_exposure(exposure_s)

    def _reopen_camera(self) -> None:
        """Recover a camera that delivered no frame in a whole arming: re-arming does not."""
        self._require_connected()
        self.close()
        try:
            self._connect_camera(self._serial, self._exposure_s)
        except DeviceError as error:
            raise DeviceError(f"The camera sent no frame and did not reopen. {error}") from error

    def _open_camera(self, serial: str | None) -> None:
        self._sdk.set_camera_disconnect_callback(lambda serial: self._unplugged_serials.add(serial))
        self._serial = choose_serial(self._sdk.discover_available_cameras(), serial)
        camera = self._camera = self._sdk.open_camera(self._serial)
        self.black_level = write_settings(camera, self._settings)
        camera.image_poll_timeout_ms = _POLL_MS
        self.identity = Identity(model=camera.model, serial=self._serial, backend="kiralux")
        self.shape: tuple[int, int] = camera.sensor_height_pixels, camera.sensor_width_pixels
        self.full_scale: int = 2**camera.bit_depth - 1
        limits_us = camera.exposure_time_range_us
        self.exposure_range_s: tuple[float, float] = limits_us.min / 1e6, limits_us.max / 1e6
        self.readout_s = float(camera.sensor_readout_time_ns * 1e-9)
        self.pitch_um: float = camera.sensor_pixel_width_um
        self.is_usb3: bool = camera.usb_port_type == self._enums.USB_PORT_TYPE.USB3_0

    @contextmanager
    def _translate_sdk_errors(self) -> Iterator[None]:
        """Also checks the connection afterwards: an unplugged camera may return invalid data."""
        self._require_connected()
        try:
            yield
        except self._vendor_error as error:
            self._require_connected()
            raise DeviceError(f"The camera failed ({error}). {_RECONNECT}") from error
        self._require_connected()

    def _require_connected(self) -> None:
        if self._sdk is None:
            raise DeviceError("The camera is closed.")
        if self._serial in self._unplugged_serials:
            raise DeviceError(f"The camera was unplugged. {_RECONNECT}")

    def _disarm_camera(self) -> None:
        if self._mode:
            self._mode = None
            sleep_for(self._clock, _BEFORE_DISARM_S)
            self._camera.disarm()

    def _issue_trigger(self) -> None:
        self._camera.issue_software_trigger()
        self._trigger_time_s, self._frame_expected = self._clock.now(), True

    def _poll_frame(self) -> Frame | None:
        if self._mode is None:
            raise DeviceError("The camera is not armed.")
        frame = self._camera.get_pending_frame_or_null()
        if frame is None:
            return None
        counts = frame.image_buffer[self._crop.slices].copy()  # The next poll reuses the buffer.
        stamp_ns = frame.time_stamp_relative_ns_or_null
        number = self._counter.count_frame(frame.frame_count, stamp_ns, counts)
        return Frame(counts, number, self._exposure_s, None if stamp_ns is None else stamp_ns / 1e9)

    def _buffer_pending_frames(self) -> None:
        """Fetch the frames already exposed, so that each is labelled with its own exposure."""
        if self._mode == "software":
            self._clock.sleep_until(self._trigger_time_s + self._exposure_s + self.readout_s)
        for _ in range(_BUFFERED_FRAMES if self._mode else 0):
            if not (frame := self._poll_frame()):
                break
            self._backlog.append(frame)
        if self._mode == "stream":
            self._backlog.clear()
            self._frames_to_skip = _STREAM_LAG_FRAMES

    def _write_exposure(self, requested_us: int) -> None:
        self._requested_us = None
        for _ in range(_EXPOSURE_ATTEMPTS):
            self._camera.exposure_time_us = requested_us
            actual_us = self._camera.exposure_time_us
            self._exposure_s = actual_us / 1e6
            # The camera rounds to a multiple of the row time.
            if math.isclose(actual_us, requested_us, rel_tol=0.01, abs_tol=40):
                self._requested_us = requested_us
                return
            sleep_for(self._clock, _EXPOSURE_CHANGE_DELAY_S)
        cause = f"The camera keeps an exposure of {actual_us} us instead of {requested_us} us."
        raise DeviceError(f"{cause} {_RECONNECT}")
