"""The faults that can be injected into the fakes."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Fault(NamedTuple):
    device: Literal["camera", "slm", "leds"]
    when: Literal["opening", "running"]
    """An `opening` fault does nothing to a device that is already open."""
    cause: str | None
    """A substring of the driver's error; None if the driver does not raise."""
    effect: str
    once: bool = False
    """The fault clears itself after one occurrence."""
    only: tuple[str, ...] = ()
    """The back ends that can have it, if not all."""

    def applies_to(self, backend: str) -> bool:
        return not self.only or backend in self.only


_ILLUMINATE = ("1.x", "2.x")

FAULTS = {
    "camera_sdk_absent": Fault("camera", "opening", "not installed", "the import fails"),
    "camera_dll_missing": Fault("camera", "opening", "DLLs", "the SDK does not start"),
    "camera_absent": Fault("camera", "opening", "No Thorlabs camera", "none is discovered"),
    "camera_busy": Fault("camera", "opening", "ThorCam", "another program holds it"),
    "camera_bayer": Fault("camera", "opening", "Bayer", "it is the colour model"),
    "camera_unplugged": Fault("camera", "running", "unplugged", "calls fail or return junk"),
    "camera_lost_trigger": Fault("camera", "running", None, "a trigger does nothing", True),
    "camera_dropped_frame": Fault("camera", "running", None, "a frame is counted, not sent", True),
    "camera_repeated_frame": Fault("camera", "running", None, "a frame arrives twice", True),
    "camera_stale_pixels": Fault("camera", "running", None, "new number, old pixels", True),
    "camera_exposure_ignored": Fault("camera", "running", None, "if set 0.3 s after a trigger"),
    "camera_no_time_stamps": Fault("camera", "running", None, "time stamps are None"),
    "camera_count_continues": Fault("camera", "running", None, "arming keeps the frame count"),
    "camera_count_restarts": Fault("camera", "running", None, "on each software trigger"),
    "camera_stalled": Fault("camera", "running", None, "no frames until it is reopened", True),
    "camera_dispose_fails": Fault("camera", "running", None, "TLCamera.dispose raises"),
    "camera_sdk_dispose_fails": Fault("camera", "running", None, "the SDK stays in use"),
    "slm_sdk_absent": Fault("slm", "opening", "not installed", "no variables and no module"),
    "slm_dll_missing": Fault("slm", "opening", "cannot be used", "the library does not load"),
    "slm_version_mismatch": Fault("slm", "opening", "another version", "the SDK is not as named"),
    "slm_absent": Fault("slm", "running", "No SLM is connected", "every call gives code 1"),
    "slm_window_closed": Fault("slm", "running", "window was closed", "dead until reopened", True),
    "slm_wait_timeout": Fault("slm", "running", "timed out", "patterns never become visible"),
    "slm_no_error_text": Fault("slm", "running", None, "errorString is None", only=("holoeye-v3",)),
    "slm_inverted": Fault("slm", "running", None, "later patterns get the opposite phase"),
    "slm_wrong_depth": Fault("slm", "running", None, "later patterns get 0.8 of their phase"),
    "leds_busy": Fault("leds", "opening", "busy", "another program holds the port"),
    "leds_booting": Fault("leds", "opening", None, "the board ignores its first 2 s"),
    "leds_truncated_json": Fault(
        "leds", "opening", None, "positions lose bytes", True, _ILLUMINATE
    ),
    "leds_mono": Fault("leds", "opening", None, "the board has one colour", only=_ILLUMINATE),
    "leds_power_warning": Fault(
        "leds", "running", "power", "it warns; LEDs are off", only=("1.x",)
    ),
    "leds_lost_command": Fault("leds", "running", None, "one line is dropped", True, _ILLUMINATE),
    "leds_silent": Fault("leds", "running", "did not respond", "the board ignores everything"),
    "leds_unplugged": Fault("leds", "running", "USB cable", "the port is removed"),
}


class FaultSwitches:
    """The active faults."""

    def __init__(self) -> None:
        self._active: set[str] = set()
        self._listeners: dict[str, Callable[[bool], None]] = {}

    def __contains__(self, name: str) -> bool:
        assert name in FAULTS, name
        return name in self._active

    def add_listener(self, name: str, on_change: Callable[[bool], None]) -> None:
        self._listeners[name] = on_change

    def set_fault(self, name: str, on: bool) -> None:
        if on != (name in self):
            (self._active.add if on else self._active.discard)(name)
            if name in self._listeners:
                self._listeners[name](on)

    def consume_fault(self, name: str) -> bool:
        """Return whether the one-time fault `name` is active, and clear it."""
        on = name in self
        self._active.discard(name)
        return on
