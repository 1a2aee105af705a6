"""Opens the real device that the settings name, or raises `DeviceMissingError`."""

from functools import partial
from importlib.metadata import entry_points
from typing import Any

from drivers.camera import Camera, CameraSettings
from drivers.clock import Clock
from drivers.device import DeviceSettings
from drivers.errors import DeviceError, DeviceMissingError
from drivers.kiralux.camera import KiraluxCamera
from drivers.leds import LedArray, LedSettings
from drivers.pluto.holoeye import HoloeyeSlm
from drivers.pluto.monitor import MonitorSlm
from drivers.serial_leds.illuminate import IlluminateArray
from drivers.serial_leds.line import LineArray
from drivers.slm import Slm, SlmSettings


def open_slm(settings: SlmSettings, clock: Clock) -> Slm:
    """Open the SLM of `settings.plugin`, or else of `settings.backend`."""
    if settings.plugin:
        return open_plugin("slm", settings, clock)
    return MonitorSlm(settings, clock) if settings.backend == "monitor" else HoloeyeSlm(settings)


def open_camera(settings: CameraSettings, clock: Clock) -> Camera:
    """Open the camera, which must have the shape `settings.shape_px` if that is stated."""
    create_camera = partial(open_plugin, "camera") if settings.plugin else KiraluxCamera
    camera = create_camera(settings, clock)
    if settings.stated_shape_px not in (None, tuple(camera.shape)):
        camera.close()
        raise DeviceMissingError(
            f"The sensor has {camera.shape} pixels, but camera.shape_px is {settings.shape_px}.",
            "Correct or delete that key; it sets the size of a simulated sensor only.",
        )
    return camera


def open_leds(settings: LedSettings, clock: Clock) -> LedArray:
    """Open the LED array of `settings.plugin`, or else of `settings.backend`."""
    if settings.plugin:
        return open_plugin("leds", settings, clock)
    return (LineArray if settings.backend == "line" else IlluminateArray)(settings, clock)


def open_plugin(kind: str, settings: DeviceSettings, clock: Clock) -> Any:
    """Open the entry point `settings.plugin`. A profile can name only installed code."""
    plugins, name = entry_points(group=f"labapp.{kind}"), str(settings.plugin)
    if name not in plugins.names:
        raise DeviceMissingError(
            f"No plug-in '{name}' is installed (found: {', '.join(plugins.names) or 'none'}).",
            f"Install its package, or correct {kind}.plugin in the profile.",
        )
    try:
        return plugins[name].load()(settings, clock)
    except DeviceMissingError:
        raise
    except DeviceError as error:
        raise DeviceMissingError(str(error)) from error
    except Exception as error:  # Third-party code must not prevent other devices from opening.
        raise DeviceMissingError(
            f"The plug-in '{name}' failed to open its device ({error!r}).",
            "Check the device and the plug-in's installation.",
        ) from error
