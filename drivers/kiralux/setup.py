"""Selects a camera and writes its settings, which otherwise persist from the previous program."""

from typing import Any

from drivers.camera import CameraSettings, Roi
from drivers.errors import DeviceError, DeviceMissingError
from drivers.kiralux.sdk import import_vendor_module

_ROI_STEPS_PX = (4, 16, 64, 1 << 16)
"""The SDK does not report a model's ROI step, so these are tried; the last is the whole sensor."""


def choose_serial(serials: list[str], requested: str | None) -> str:
    """Return `requested`, or else the only one of the connected cameras' `serials`."""
    if not serials:
        raise DeviceMissingError(
            "No Thorlabs camera was found.",
            "Plug it into a USB 3 port, and close ThorCam or ThorImageCAM.",
        )
    if requested in serials or (requested is None and len(serials) == 1):
        return requested or serials[0]
    cause = f"Camera {requested} was not found." if requested else "Several cameras are connected."
    raise DeviceMissingError(cause, f"Set camera.serial to one of: {', '.join(serials)}.")


def write_settings(camera: Any, settings: CameraSettings) -> int:
    """Write every setting; return the black level in effect, 0 on a model without one."""
    enums = import_vendor_module("tl_camera_enums")
    if camera.camera_sensor_type != enums.SENSOR_TYPE.MONOCHROME:
        raise DeviceMissingError(
            f"The camera {camera.model} has a Bayer or polarising filter over its pixels.",
            "Use a monochrome camera, such as the CS235MU.",
        )
    camera.disarm()
    camera.binx = camera.biny = 1
    edges = enums.TRIGGER_POLARITY
    rising = settings.trigger_edge == "rising"
    camera.trigger_polarity = edges.ACTIVE_HIGH if rising else edges.ACTIVE_LOW
    # A range that ends at zero marks a feature that this model lacks.
    if camera.gain_range.max:
        gain = camera.convert_decibels_to_gain(float(settings.gain_db))
        _write_verified(camera, "gain", gain, "gain_db")
    elif settings.gain_db:
        raise DeviceMissingError("This camera has no gain.", "Set camera.gain_db to 0.")
    if camera.black_level_range.max:
        _write_verified(camera, "black_level", settings.black_level, "black_level")
    elif settings.black_level not in (0, CameraSettings().black_level):
        raise DeviceMissingError("This camera has no black level.", "Set camera.black_level to 0.")
    if camera.hot_pixel_correction_threshold_range.max:
        camera.is_hot_pixel_correction_enabled = False
    if camera.frame_rate_control_value_range.max:
        camera.is_frame_rate_control_enabled = False
    if camera.is_led_supported:
        camera.is_led_on = False
    return settings.black_level if camera.black_level_range.max else 0


def write_roi(camera: Any, roi: Roi, shape: tuple[int, int]) -> Roi:
    """Set a readout region that covers `roi`; return `roi` relative to that region."""
    limits, vendor_error = camera.roi_range, import_vendor_module("tl_camera").TLCameraError
    min_rows = limits.lower_right_y_pixels_min + 1
    for step_px in _ROI_STEPS_PX:
        # One step wider than the minimum: the smallest region in both axes at once fails.
        min_columns = limits.lower_right_x_pixels_min + 1 + step_px
        top, bottom = _align_span(roi.top, roi.rows, min_rows, shape[0], step_px)
        left, right = _align_span(roi.left, roi.columns, min_columns, shape[1], step_px)
        try:
            camera.roi = (left, top, right, bottom)
        except vendor_error:  # The camera rounded it to an invalid region.
            if step_px == _ROI_STEPS_PX[-1]:
                raise
            continue
        left, top, right, bottom = camera.roi
        crop = roi._replace(top=roi.top - top, left=roi.left - left)
        if crop.fits((bottom - top + 1, right - left + 1)):
            return crop
    raise DeviceError(f"The camera reads no region that covers {roi}. Choose another region.")


def _align_span(start: int, length: int, min_length: int, size: int, step: int) -> tuple[int, int]:
    """Return the first and last pixel of a covering span aligned to `step` or the sensor's edge."""
    first = int(start - start % step)
    end = max(int(start + length), first + min_length)
    end = min(end + -end % step, size)
    return max(min(first, end - min_length), 0), end - 1


def _write_verified(camera: Any, name: str, value: int, key: str) -> None:
    limits = getattr(camera, f"{name}_range")
    if limits.min <= value <= limits.max:
        setattr(camera, name, value)
        if getattr(camera, name) == value:
            return
    raise DeviceMissingError(
        f"The camera rejected {name} = {value}; its range is {limits.min} to {limits.max}.",
        f"Change camera.{key} in the profile.",
    )
