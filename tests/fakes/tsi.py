"""A fake of the package `thorlabs_tsi_sdk`."""

import ctypes
import sys

from tests.fakes import tsi_camera
from tests.fakes.strict import NativeLibrary, StrictObject, create_module
from tests.fakes.tsi_camera import ENUMS, SERIAL, TLCamera, TLCameraError, create_native_error
from tests.fakes.tsi_sensor import FakeSensor

C_RUNTIME = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
"""The native library prints through this runtime's buffered `stdout`."""


class TsiLibrary(NativeLibrary):
    def __init__(self, environment, model):
        super().__init__(environment)
        self.sensor = FakeSensor(environment, model)
        self.serials = [SERIAL]
        self.sdk = self.camera = None
        self.open_count = 0
        self.lost = False
        """The camera has been unplugged since the SDK was started."""
        self.on_connect = self.on_disconnect = None
        environment.faults.add_listener("camera_unplugged", self._set_unplugged)

    def find_module(self, name):
        if "camera_sdk_absent" in self.environment.faults:
            return None
        shared = ("TLCamera", "Frame", "TLCameraError", "Range", "ROI", "ROIRange")
        members = {
            "thorlabs_tsi_sdk": {},
            "thorlabs_tsi_sdk.tl_camera_enums": ENUMS,
            "thorlabs_tsi_sdk.tl_camera": {
                "TLCameraSDK": lambda: TLCameraSDK(self),
                **{member: getattr(tsi_camera, member) for member in shared},
            },
        }.get(name)
        return None if members is None else create_module(name, **members)

    def list_leaks(self):
        return ["the camera's SDK was not disposed of"] * bool(self.sdk)

    def _set_unplugged(self, unplugged):
        if unplugged and self.camera:
            self.lost = True
        if unplugged and self.on_disconnect:
            self.on_disconnect(SERIAL)
        if not unplugged and self.on_connect:
            self.on_connect(SERIAL, ENUMS["USB_PORT_TYPE"].USB3_0)


class TLCameraSDK(StrictObject):
    def __init__(self, library):
        self._library, self._environment = library, library.environment
        if library.sdk:
            raise TLCameraError("TLCameraSDK is already in use. Dispose of the other instance.")
        if "camera_dll_missing" in self._environment.faults:
            raise TLCameraError("tl_camera_open_sdk() returned error code: 1")
        library.sdk, library.lost = self, False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.dispose()

    def discover_available_cameras(self):
        self._require_open()
        C_RUNTIME.puts(b"discovering cameras")
        return self._list_serials()

    def open_camera(self, camera_serial_number):
        self._require_open()
        library = self._library
        self._environment.require_condition(
            not library.lost, "open_camera on an old SDK kills the process"
        )
        if not isinstance(camera_serial_number, str):
            raise TypeError("the serial number must be a str")
        busy = library.camera or "camera_busy" in self._environment.faults
        if busy or camera_serial_number not in self._list_serials():
            raise create_native_error("open_camera", 1004, "the camera cannot be opened")
        library.camera = TLCamera(library)
        library.open_count += 1
        return library.camera

    def set_camera_connect_callback(self, handler):
        self._require_open()
        self._library.on_connect = handler

    def set_camera_disconnect_callback(self, handler):
        self._require_open()
        self._library.on_disconnect = handler

    def dispose(self):
        library = self._library
        if library.sdk is self:
            camera_open = library.camera and not library.camera._dispose_failed
            self._environment.require_condition(
                not camera_open, "the SDK is disposed of before its camera"
            )
            C_RUNTIME.puts(b"closing the SDK")
            if "camera_sdk_dispose_fails" in self._environment.faults:
                raise create_native_error("close_sdk", 1004, "invalid operation")
            library.sdk = library.camera = library.on_connect = library.on_disconnect = None

    def _list_serials(self):
        is_absent = any(
            fault in self._environment.faults for fault in ("camera_absent", "camera_unplugged")
        )
        return [] if is_absent else list(self._library.serials)

    def _require_open(self):
        self._environment.require_condition(
            self._library.sdk is self, "the SDK is used after dispose()"
        )
