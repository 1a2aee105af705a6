"""`TLCamera` of the fake of Thorlabs' SDK."""

from collections import namedtuple
from enum import IntEnum

from tests.fakes.strict import StrictObject
from tests.fakes.tsi_sensor import FRAMES_PER_TRIGGER, SOFTWARE_TRIGGERED

SERIAL = "08153"
_CORNERS = [f"{at}_{axis}_pixels" for at in ("upper_left", "lower_right") for axis in "xy"]
Range = namedtuple("Range", "min max")
ROI = namedtuple("ROI", _CORNERS)
ROIRange = namedtuple("ROIRange", [f"{name}_{end}" for end in ("min", "max") for name in _CORNERS])
Frame = namedtuple("Frame", "image_buffer frame_count time_stamp_relative_ns_or_null")
ENUMS = {
    name: IntEnum(name, members, start=0)
    for name, members in {
        "OPERATION_MODE": "SOFTWARE_TRIGGERED HARDWARE_TRIGGERED BULB",
        "TRIGGER_POLARITY": "ACTIVE_HIGH ACTIVE_LOW",
        "SENSOR_TYPE": "MONOCHROME BAYER MONOCHROME_POLARIZED",
        "USB_PORT_TYPE": "USB1_0 USB2_0 USB3_0",
    }.items()
}


class TLCameraError(Exception):
    pass


def create_native_error(function, code, text):
    return TLCameraError(
        f"tl_camera_{function}() returned non-zero error code: {code}; error message: {text}"
    )


def _require_int(*values):
    if any(isinstance(value, float) for value in values):
        raise TypeError("int expected instead of float")


class _ReadOnlyProperty:
    """A read-only property: a constant, or a function of the camera."""

    def __init__(self, value):
        self._value = value

    def __set_name__(self, _owner, name):
        self.name = name

    def __get__(self, camera, _owner=None):
        if camera is None:
            return self
        with camera._library.hold_lock():
            camera._require_open()
            return self._value(camera) if callable(self._value) else self._value

    def __set__(self, camera, value):
        raise AttributeError(f"property '{self.name}' has no setter")


class _WritableProperty(_ReadOnlyProperty):
    def __init__(self, low=0, high=1, *, while_armed=True):
        super().__init__(lambda camera: camera._sensor.values[self.name])
        self.limits, self._while_armed = Range(low, high), while_armed

    def __set__(self, camera, value):
        with camera._library.hold_lock():
            camera._require_connected(f"set_{self.name}")
            if camera._sensor.armed and not self._while_armed:
                raise create_native_error(f"set_{self.name}", 1005, "the camera is armed")
            self.store_value(camera._sensor, value)

    def store_value(self, sensor, value):
        self.validate_value(value)
        sensor.values[self.name] = value

    def validate_value(self, value):
        if isinstance(self.limits.max, int):
            _require_int(value)
        if not self.limits.max or not self.limits.min <= value <= self.limits.max:
            raise create_native_error(f"set_{self.name}", 1003, "unsupported or out of range")


class _ExposureTime(_WritableProperty):
    def store_value(self, sensor, value):
        _require_int(value)
        self.validate_value(max(value, self.limits.min))
        sensor.set_exposure(value)


class _BlackLevel(_WritableProperty):
    def store_value(self, sensor, value):
        if not sensor.model.max_black_level:
            raise create_native_error("set_black_level", 1002, "unsupported")
        super().store_value(sensor, value)


def _get_roi_range(model):
    (rows, columns), min_columns = model.shape, model.min_column_count
    return ROIRange(
        0, 0, min_columns - 1, 3, columns - min_columns, rows - 4, columns - 1, rows - 1
    )


class _RoiProperty(_WritableProperty):
    def __get__(self, camera, _owner=None):
        corners = super().__get__(camera)
        return self if camera is None else ROI(*([-7] * 4 if camera._library.lost else corners))

    def store_value(self, sensor, value):
        left, top, right, bottom = value
        _require_int(*value)
        model = sensor.model
        rows, columns = model.shape
        step, min_columns = model.column_step_px, model.min_column_count
        if not (0 <= left <= right < columns and 0 <= top <= bottom < rows):
            raise create_native_error("set_roi", 1003, "out of range")
        # Snapped inwards, so that a driver which relies on it loses pixels.
        left, top = min(left + -left % step, columns - min_columns), min(top + -top % 4, rows - 4)
        right = max(right - (right + 1) % step, left + min_columns - 1)
        bottom = max(bottom - (bottom + 1) % 4, top + 3)
        if (right - left, bottom - top) == (min_columns - 1, 3):
            raise create_native_error("set_roi", 1004, "invalid operation")
        sensor.values["roi"] = left, top, right, bottom


class TLCamera(StrictObject):
    exposure_time_us = _ExposureTime(34, 15_000_000)
    image_poll_timeout_ms = _WritableProperty(0, 2**31 - 1)
    frames_per_trigger_zero_for_unlimited = _WritableProperty(0, 4294967280, while_armed=False)
    operation_mode = _WritableProperty(0, 2, while_armed=False)
    trigger_polarity = _WritableProperty(while_armed=False)
    roi = _RoiProperty(while_armed=False)
    binx = _WritableProperty(1, 16, while_armed=False)
    biny = _WritableProperty(1, 16, while_armed=False)
    gain = _WritableProperty(0, 480)
    black_level = _BlackLevel(0, 511)
    is_hot_pixel_correction_enabled = _WritableProperty()
    hot_pixel_correction_threshold = _WritableProperty(655, 65535)
    is_frame_rate_control_enabled = _WritableProperty(0, 0)
    frame_rate_control_value = _WritableProperty(0.0, 0.0)
    is_led_on = _WritableProperty()

    exposure_time_range_us = _ReadOnlyProperty(exposure_time_us.limits)
    frames_per_trigger_range = _ReadOnlyProperty(frames_per_trigger_zero_for_unlimited.limits)
    roi_range = _ReadOnlyProperty(lambda camera: _get_roi_range(camera._model))
    binx_range = _ReadOnlyProperty(binx.limits)
    biny_range = _ReadOnlyProperty(biny.limits)
    gain_range = _ReadOnlyProperty(gain.limits)
    black_level_range = _ReadOnlyProperty(lambda camera: Range(0, camera._model.max_black_level))
    hot_pixel_correction_threshold_range = _ReadOnlyProperty(hot_pixel_correction_threshold.limits)
    frame_rate_control_value_range = _ReadOnlyProperty(frame_rate_control_value.limits)
    is_led_supported = _ReadOnlyProperty(True)
    model = _ReadOnlyProperty(lambda camera: "CS235CU" if camera._bayer else camera._model.name)
    serial_number = _ReadOnlyProperty(SERIAL)
    firmware_version = _ReadOnlyProperty("1.0")
    bit_depth = _ReadOnlyProperty(lambda camera: camera._model.bit_depth)
    sensor_width_pixels = _ReadOnlyProperty(lambda camera: camera._model.shape[1])
    sensor_height_pixels = _ReadOnlyProperty(lambda camera: camera._model.shape[0])
    image_width_pixels = _ReadOnlyProperty(lambda camera: camera._sensor.roi.columns // camera.binx)
    image_height_pixels = _ReadOnlyProperty(lambda camera: camera._sensor.roi.rows // camera.biny)
    image_width_range_pixels = _ReadOnlyProperty(
        lambda camera: Range(camera._model.min_column_count, camera.sensor_width_pixels)
    )
    image_height_range_pixels = _ReadOnlyProperty(
        lambda camera: Range(4, camera.sensor_height_pixels)
    )
    sensor_pixel_size_bytes = _ReadOnlyProperty(2)
    sensor_readout_time_ns = _ReadOnlyProperty(lambda camera: round(camera._sensor.readout_s * 1e9))
    sensor_pixel_width_um = _ReadOnlyProperty(lambda camera: camera._model.pitch_um)
    sensor_pixel_height_um = _ReadOnlyProperty(lambda camera: camera._model.pitch_um)
    is_armed = _ReadOnlyProperty(lambda camera: camera._sensor.armed)
    camera_sensor_type = _ReadOnlyProperty(lambda camera: ENUMS["SENSOR_TYPE"](camera._bayer))
    usb_port_type = _ReadOnlyProperty(ENUMS["USB_PORT_TYPE"].USB3_0)

    def __init__(self, library):
        self._library = library
        self._environment = library.environment
        self._sensor = library.sensor
        self._bayer = "camera_bayer" in self._environment.faults
        self._model, self._buffer, self._disposed = self._sensor.model, None, False
        self._sensor.stalled = self._dispose_failed = False

    def __del__(self):
        if self._dispose_failed and not self._disposed:
            self._environment.record_violation("the finaliser disposes of a stale camera handle")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.dispose()

    def arm(self, frames_to_buffer):
        _require_int(frames_to_buffer)
        self._require_connected("arm")
        if self._sensor.armed:
            raise create_native_error("arm", 1004, "already armed")
        self._invalidate_buffer()
        self._sensor.arm(frames_to_buffer)

    def issue_software_trigger(self):
        self._require_connected("issue_software_trigger")
        sensor, now = self._sensor, self._environment.clock.now()
        if not sensor.armed or sensor.values["operation_mode"] != SOFTWARE_TRIGGERED:
            raise create_native_error("issue_software_trigger", 1004, "invalid operation")
        sensor.triggered_at = now
        if now - sensor.armed_at >= 0.049:  # An earlier trigger delivers no frame.
            sensor.trigger()

    def get_pending_frame_or_null(self):
        self._require_connected("get_pending_frame_or_null")
        self._invalidate_buffer()
        if (exposure := self._sensor.poll()) is None:
            return None
        self._buffer = exposure.pixels.copy()
        stamped = "camera_no_time_stamps" not in self._environment.faults
        return Frame(self._buffer, exposure.count, round(exposure.end * 1e9) if stamped else None)

    def disarm(self):
        self._require_connected("disarm")
        self._invalidate_buffer()
        self._sensor.disarm()

    def dispose(self):
        if self._library.camera is self:
            self._invalidate_buffer()
            self._sensor.disarm()
            self._dispose_failed = "camera_dispose_fails" in self._environment.faults
            if self._dispose_failed:
                raise create_native_error("close_camera", 1004, "invalid operation")
            self._library.camera, self._disposed = None, True

    def convert_gain_to_decibels(self, gain):
        _require_int(gain)
        self._require_open()
        return gain / 10

    def convert_decibels_to_gain(self, gain_db):
        self._require_open()
        return round(gain_db * 10)

    def get_is_operation_mode_supported(self, operation_mode):
        self._require_open()
        return operation_mode in list(ENUMS["OPERATION_MODE"])

    def get_measured_frame_rate_fps(self):
        streaming = self.is_armed and not self._sensor.values[FRAMES_PER_TRIGGER]
        return streaming / (self.exposure_time_us / 1e6 + self._sensor.readout_s)

    def _require_open(self):
        self._environment.require_condition(
            self._library.camera is self, "the camera is used after dispose()"
        )

    def _require_connected(self, function):
        self._require_open()
        if self._library.lost:
            raise create_native_error(function, 1004, "invalid operation")

    def _invalidate_buffer(self):
        if self._buffer is not None:
            self._buffer.fill(0xDEAD)
            self._buffer = None
