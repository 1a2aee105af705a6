"""The public interface for plug-ins that drive another camera, SLM or LED array."""

from drivers.camera import Camera, CameraSettings, Frame, Roi
from drivers.clock import Clock
from drivers.device import Identity
from drivers.errors import DeviceError, DeviceMissingError
from drivers.leds import ColourLedArray, LedArray, LedSettings
from drivers.leds import validate_led_indices as existing
from drivers.slm import Slm, SlmSettings
from drivers.slm import copy_validated_pattern as own_copy

__all__ = [
    "Camera",
    "CameraSettings",
    "Clock",
    "ColourLedArray",
    "DeviceError",
    "DeviceMissingError",
    "Frame",
    "Identity",
    "LedArray",
    "LedSettings",
    "Roi",
    "Slm",
    "SlmSettings",
    "existing",
    "own_copy",
]
