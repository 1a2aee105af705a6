"""The devices of one bench, opened and closed together."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from calibration.record import Calibration
from drivers import backends
from drivers.camera import Camera, adapt_settings
from drivers.clock import Clock, RealClock, VirtualClock
from drivers.device import Device, Identity
from drivers.errors import DeviceError, DeviceMissingError
from drivers.leds import LedArray, get_wavelength_nm
from drivers.slm import Slm
from labapp.locks import get_bench_key, hold_lock
from labapp.profile import Profile
from labapp.simulation import LightSource, Simulation
from labapp.storage import calibrations
from labapp.storage.atomic_write import OutputFile
from models.common.errors import InputError, LabError

DeviceKind = Literal["slm", "camera", "leds"]
DEVICE_KINDS: tuple[DeviceKind, ...] = get_args(DeviceKind)
DEVICE_TITLES: dict[DeviceKind, str] = {"slm": "SLM", "camera": "Camera", "leds": "LED array"}

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # OpenVINO's converter sets the root logger's level to ERROR


class Bench:
    """Opens the available devices, and records errors in `missing`. Use it from one thread.

    `simulate` is True for all devices, or lists the kinds to simulate. A fully simulated bench
    runs on a virtual clock unless `clock` is set; `flaws` seeds its imperfections.
    `calibration` is a file, "none" or "latest".
    """

    def __init__(
        self,
        profile: Profile | None = None,
        simulate: bool | Collection[DeviceKind] = False,
        clock: Clock | None = None,
        flaws: int | None = None,
        calibration: Calibration | str | PathLike[str] = "latest",
    ) -> None:
        self.nominal = profile = profile or Profile()
        """The profile, with the defaults that follow the devices filled in."""
        if isinstance(simulate, bool):
            simulate = DEVICE_KINDS if simulate else ()
        elif isinstance(simulate, str) or not set(simulate) <= set(DEVICE_KINDS):
            raise InputError(
                f"simulate must be True, False or a list of {', '.join(map(repr, DEVICE_KINDS))}, "
                f"got {simulate!r}."
            )
        real = {kind for kind in DEVICE_KINDS if kind not in simulate and getattr(profile, kind)}
        self.clock = clock = clock or (RealClock() if real else VirtualClock())
        if flaws is not None and "camera" in real:
            raise InputError("`flaws` applies to the simulated bench only: set `simulate` too.")
        self.flaws, self._real_kinds = flaws, real
        self.calibration: Calibration | None = None
        self.stale: list[str] = []
        """The changes that make the latest calibration stale."""
        self.calibration_error: str | None = None
        """The error from reading the latest calibration."""
        self.identities: dict[DeviceKind, Identity] = {}
        self.missing: dict[DeviceKind, str] = {}
        with ExitStack() as self._exit_stack:
            if real:
                self._exit_stack.enter_context(hold_lock(get_bench_key(profile.name)))
            # The array is opened first, since the simulation needs its wavelength.
            array = None
            if "leds" in real and (settings := profile.leds):
                array = self._try_open("leds", lambda: backends.open_leds(settings, clock))
            self._wavelength_error: str | None = None
            try:
                microscope = profile.resolve_microscope(get_wavelength_nm(array) if array else None)
                profile = profile.updated(microscope=microscope)
            except InputError as error:  # the SLM's modes do not depend on it
                self._wavelength_error = str(error)
            self.simulation = simulation = Simulation(profile, clock, flaws)

            def open_slm() -> Slm:
                if "slm" not in real:
                    return simulation.create_slm()
                device = backends.open_slm(self.nominal.slm, clock)
                return device if "camera" in real else simulation.mirror_slm(device)

            def open_camera() -> Camera:
                if "camera" not in real:
                    return simulation.camera
                return backends.open_camera(self.nominal.camera, clock)

            def open_leds() -> LedArray:
                if "leds" in simulate:
                    return simulation.get_leds()
                raise DeviceMissingError("The profile has no [leds] section; add one to use LEDs.")

            self._slm = self._try_open("slm", open_slm)
            self._camera = self._try_open("camera", open_camera)
            self._leds = array if "leds" in real else self._try_open("leds", open_leds)
            if array and "camera" not in real:
                self._leds = simulation.mirror_leds(array)
            self._exit_stack.callback(self.set_safe_state)
            if self._camera and "camera" in real:
                profile = profile.updated(camera=adapt_settings(profile.camera, self._camera))
            self.nominal = profile
            self._profile_cache: tuple[Calibration | None, Profile] = None, profile
            self.set_calibration(calibration)
            self._exit_stack = self._exit_stack.pop_all()

    @property
    def profile(self) -> Profile:
        """`nominal`, with the calibration's measured values applied."""
        if self._profile_cache[0] is not self.calibration:
            self._profile_cache = self.calibration, self.nominal.apply_calibration(self.calibration)
        return self._profile_cache[1]

    @property
    def slm(self) -> Slm:
        """The SLM; raises DeviceMissingError if it is not open."""
        return self._require_open("slm", self._slm)

    @property
    def camera(self) -> Camera:
        """The camera; raises DeviceMissingError if it is not open."""
        return self._require_open("camera", self._camera)

    @property
    def leds(self) -> LedArray:
        """The LED array; raises DeviceMissingError if it is not open."""
        return self._require_open("leds", self._leds)

    def require_devices(self, kinds: Collection[DeviceKind]) -> dict[DeviceKind, Identity]:
        """Return the identities of `kinds`, or raise one error for all that are missing."""
        if errors := [self._describe_missing(kind) for kind in kinds if kind in self.missing]:
            raise DeviceMissingError("\n".join(errors))
        return {kind: self.identities[kind] for kind in kinds}

    def require_consistent_wavelength(self) -> None:
        """Raise InputError if the LEDs' wavelength does not suit the profile's [microscope]."""
        if self._wavelength_error:
            raise InputError(self._wavelength_error)

    @property
    def led_positions_mm(self) -> NDArray[np.float64]:
        """(LEDs, 3): the calibrated positions if there are any, else the array's own."""
        self.require_consistent_wavelength()
        measured = self.calibration and self.calibration.led_positions_mm
        nominal = self.leds.positions_mm
        return np.array(measured) if measured and len(measured) == len(nominal) else nominal

    @property
    def latest_calibration_path(self) -> Path:
        """The path of the latest calibration, which differs for each simulated bench."""
        simulated = "" if "camera" in self._real_kinds else f", simulated with flaws {self.flaws}"
        return calibrations.get_latest_path(self.profile.name + simulated)

    @property
    def calibration_file(self) -> Path | None:
        """The calibration file that was selected by path, if any."""
        source = self.calibration_source
        return None if source in ("latest", "none") else Path(source)

    @property
    def calibration_state(self) -> str:
        """A sentence for the operator on the calibration in use."""
        if self.calibration:
            return f"Calibrated on {self.calibration.created[:16].replace('T', ' at ')}."
        if self.stale:
            causes = ", ".join(self.stale)
            return f"The last calibration is stale, and not in use: {causes} changed."
        return self.calibration_error or "Not calibrated."

    def set_calibration(self, calibration: Calibration | str | PathLike[str]) -> None:
        """Use `calibration`. A stale or damaged one raises, except "latest", which is skipped."""
        latest, error = calibration == "latest", None
        source = "latest" if isinstance(calibration, Calibration) else str(calibration)
        loaded: Calibration | None = None
        if isinstance(calibration, Calibration):
            loaded = calibration
        elif latest:
            try:
                loaded = self._read_latest_calibration()
            except InputError as cause:
                error = (
                    f"The last calibration is not in use; calibrate again to replace it. {cause}"
                )
        elif calibration != "none":
            loaded = calibrations.read_usable_calibration(Path(calibration))
        devices = {str(kind): one for kind, one in self.identities.items()}
        full_scale = self._camera.full_scale if self._camera else None
        conditions = self.nominal.create_calibration_conditions(devices, full_scale)
        stale = loaded.list_stale_causes(conditions) if loaded else []
        if stale and not latest:
            causes = ", ".join(stale)
            raise InputError(f"The calibration is stale: {causes} changed. Calibrate again.")
        self.calibration = None if stale else loaded and self.nominal.update_calibration(loaded)
        self.calibration_source, self.stale, self.calibration_error = source, stale, error
        if error:
            log.warning("%s", error)

    def _read_latest_calibration(self) -> Calibration | None:
        """A version 1 file is migrated, so that edits of the profile are detected from now on."""
        if not (path := self.latest_calibration_path).exists():
            return None
        loaded = calibrations.read_usable_calibration(path)
        if not loaded.conditions.profile_values:
            loaded = self.nominal.update_calibration(loaded)
            with suppress(LabError):  # Retried when the bench is next opened.
                calibrations.write_calibration(OutputFile(path, overwrite=True), loaded)
        return loaded

    @contextmanager
    def override_calibration(self, calibration: Calibration | None) -> Iterator[None]:
        """Use `calibration` within the context."""
        previous, self.calibration = self.calibration, calibration
        try:
            yield
        finally:
            self.calibration = previous

    @contextmanager
    def activate_light_source(self, light: LightSource) -> Iterator[None]:
        """Inhibit system sleep within the context, and set the safe state at its exit."""
        self.simulation.light = light
        with _inhibit_sleep() if self._real_kinds else nullcontext():
            try:
                yield
            finally:
                self.set_safe_state()

    def set_safe_state(self) -> None:
        """Switch the LEDs off and blank the SLM, ignoring devices that fail."""

        def blank_slm() -> None:
            self.slm.load(np.zeros(self.slm.shape, np.uint8))
            self.slm.show()

        for step in (lambda: self.leds.light([]), blank_slm):
            try:
                step()
            except DeviceError as error:
                log.info("A device did not enter its safe state: %s", error)

    def close(self) -> None:
        """Set the safe state, close the devices and release the bench's lock."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _try_open[Opened: Device](
        self, kind: DeviceKind, connect: Callable[[], Opened]
    ) -> Opened | None:
        try:
            device = connect()
        except DeviceError as error:
            self.missing[kind] = str(error)
            return None
        self._exit_stack.callback(device.close)
        self.identities[kind] = device.identity
        return device

    def _require_open[Opened: Device](self, kind: DeviceKind, device: Opened | None) -> Opened:
        if device is None:
            raise DeviceMissingError(self._describe_missing(kind))
        return device

    def _describe_missing(self, kind: DeviceKind) -> str:
        return f"{DEVICE_TITLES[kind]}: {self.missing[kind]}"


def _inhibit_sleep() -> AbstractContextManager[object]:
    """Inhibit sleep of the computer and of its displays, which include the SLM."""
    from wakepy import keep  # slow to import

    warning = "This computer cannot be kept awake: switch off its sleep and screen blanking."
    return keep.presenting(on_fail=lambda _: log.warning(warning))
