"""Discovers the installed SDKs and connected devices by opening and closing each device."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from drivers.backends import open_leds, open_plugin
from drivers.camera import CameraSettings
from drivers.clock import Clock, RealClock
from drivers.device import DeviceSettings
from drivers.errors import DeviceMissingError
from drivers.kiralux.camera import KiraluxCamera
from drivers.kiralux.sdk import find_dll_directory, import_vendor_module
from drivers.leds import LedSettings, get_wavelength_nm
from drivers.pluto.child import list_screens
from drivers.pluto.holoeye import HoloeyeSlm
from drivers.pluto.install import find_installation
from drivers.pluto.screens import choose_screen
from drivers.serial_leds.port import choose_port, find_ports
from drivers.slm import SlmSettings


class CheckResult(NamedTuple):
    subject: str
    ok: bool
    text: str
    remedy: str = ""


class DiscoveryReport:
    def __init__(self) -> None:
        self.results: list[CheckResult] = []
        self.profile: dict[str, dict[str, Any]] = {}
        """Initial profile sections, in TOML's types, for the discovered devices."""

    def add_result(self, subject: str, text: str, remedy: str | None = None) -> None:
        """Record a check, which has failed if it has a `remedy`."""
        self.results.append(CheckResult(subject, remedy is None, text, remedy or ""))

    @contextmanager
    def record_errors(self, subject: str) -> Iterator[None]:
        """Record a `DeviceMissingError` as a failed check of `subject`, and suppress it."""
        try:
            yield
        except DeviceMissingError as error:
            self.add_result(subject, error.cause, error.remedy)


def discover_devices(
    slm: SlmSettings, camera: CameraSettings, leds: LedSettings | None, clock: Clock | None = None
) -> DiscoveryReport:
    """Check a profile's devices. If `leds` is None, an LED array is optional."""
    report, clock = DiscoveryReport(), clock or RealClock()

    def check_plugin(kind: str, subject: str, settings: DeviceSettings | None) -> bool:
        if not (settings and settings.plugin):
            return False
        with report.record_errors(subject), closing(open_plugin(kind, settings, clock)) as device:
            report.add_result(subject, f"{device.identity.model}, through '{settings.plugin}'.")
            report.profile[kind] = settings.model_dump(mode="json", exclude_defaults=True)
            if isinstance(settings, CameraSettings):
                _record_shape(report, kind, subject, settings.stated_shape_px, device.shape)
        return True

    if not check_plugin("camera", "Camera", camera):
        _check_camera(report, camera, clock)
    if not check_plugin("slm", "SLM", slm):
        _check_slm(report, slm)
    if not check_plugin("leds", "LED array", leds):
        _check_serial_ports(report, leds, clock)
    return report


def _record_shape(
    report: DiscoveryReport, kind: str, subject: str, stated: object, shape: tuple[int, int]
) -> None:
    report.profile[kind]["shape_px"] = list(shape)
    if stated not in (None, shape):
        remedy = f"Set {kind}.shape_px = {list(shape)}."
        report.add_result(subject, "The profile states another size.", remedy)


def _check_camera(report: DiscoveryReport, settings: CameraSettings, clock: Clock) -> None:
    with report.record_errors("Camera SDK"):
        import_vendor_module("tl_camera")
        dlls = find_dll_directory(settings.dll_folder)
        report.add_result("Camera SDK", f"thorlabs_tsi_sdk; DLLs from {dlls or 'the search path'}.")
        with report.record_errors("Camera"), closing(KiraluxCamera(settings, clock)) as camera:
            (rows, columns), identity = camera.shape, camera.identity
            size = f"{columns}x{rows} pixels of {camera.pitch_um:g} um"
            report.add_result("Camera", f"{identity.model}, serial {identity.serial}, {size}.")
            if not camera.is_usb3:
                report.add_result("Camera", "Its USB port is slow.", "Use a USB 3 port and cable.")
            report.profile["optics"] = {"camera_pitch_um": round(camera.pitch_um, 3)}
            report.profile["camera"] = {
                "serial": identity.serial,
                "axis_px": [rows // 2, columns // 2],
                **({"black_level": 0} if camera.black_level == 0 else {}),
                **({"dll_folder": str(dlls)} if dlls else {}),
            }
            _record_shape(report, "camera", "Camera", settings.stated_shape_px, camera.shape)


def _check_slm(report: DiscoveryReport, settings: SlmSettings) -> None:
    def record_slm(shape: tuple[int, int], refresh_hz: float, backend: str) -> None:
        rows, columns = shape
        text = f"{columns}x{rows} pixels at {refresh_hz:g} Hz, through {backend}."
        report.add_result("SLM", text)
        report.profile["slm"] = {"backend": backend, "stop_centre_px": [rows // 2, columns // 2]}
        _record_shape(report, "slm", "SLM", settings.shape_px, shape)

    is_monitor, screens = settings.backend == "monitor", []
    if not is_monitor:
        with report.record_errors("SLM SDK"):
            installation = find_installation(settings.backend)
            report.add_result("SLM SDK", f"{installation} in {installation.root}.")
            with report.record_errors("SLM"), closing(HoloeyeSlm(settings, any_size=True)) as slm:
                record_slm(slm.shape, slm.refresh_hz, slm.identity.backend)
    try:
        screens = list_screens(settings.timeout_s)
        report.add_result("Screens", f"{', '.join(map(str, screens))}.")
        if "slm" not in report.profile:
            screen = choose_screen(screens, settings)
            if is_monitor:
                record_slm(settings.shape_px, screen.refresh_hz, "monitor")
            else:
                hint = f'{screen} could be the SLM, with slm.backend = "monitor".'
                report.add_result("Screens", hint)
            report.profile.setdefault("slm", {}).update(backend="monitor", screen=screen.name)
    except DeviceMissingError as error:
        if is_monitor:
            report.add_result("SLM" if screens else "Screens", error.cause, error.remedy)
        elif not screens:
            report.add_result("Screens", error.cause)


def _check_serial_ports(report: DiscoveryReport, leds: LedSettings | None, clock: Clock) -> None:
    """Writes only to the port in `leds`, or else to Teensy boards."""
    ports = find_ports()
    listing = ", ".join(f"{port.name} ({port.description})" for port in ports)
    report.add_result("Serial ports", f"{listing or 'None'}.")
    if leds:
        with report.record_errors("LED array"):
            _check_leds(report, leds.updated(port=choose_port(leds)), clock)
    for port in (port.name for port in ports if port.is_teensy and not leds):
        try:
            _check_leds(report, LedSettings(port=port), clock)
        except DeviceMissingError as error:  # Other instruments use Teensy boards too.
            text = f"{port} is a Teensy, but no usable array: {error.cause}"
            report.add_result("Serial ports", text)


def _check_leds(report: DiscoveryReport, settings: LedSettings, clock: Clock) -> None:
    with closing(open_leds(settings, clock)) as leds:
        text = f"{leds.identity.model} with {len(leds.positions_mm)} LEDs on {settings.port}."
        report.add_result("LED array", text)
        if wavelength_nm := get_wavelength_nm(leds):
            report.add_result("LED array", f"Its wavelength is about {wavelength_nm:g} nm.")
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    report.profile.setdefault("leds", {"backend": settings.backend, **changed})
