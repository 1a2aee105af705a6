"""A fake of `HEDS` and `hedslib`, version 4.1."""

import os
from types import SimpleNamespace

import numpy as np

from tests.fakes.holoeye_display import SHAPE, TAU, ErrorCode, FakeDisplay, Flags, State
from tests.fakes.strict import StrictObject, create_module

_DTYPES = (np.uint8, np.float32, np.float64)
_CODES = {code.name: code.value for code in ErrorCode} | {
    "InvalidSLMWindow": 37,
    "DataIncompatibleWithModulationType": 40,
    "InvalidDataFormat": 41,
    "LibraryVersionMismatch": 44,
    "SDKNotInitialized": 45,
}
_CONSTANTS = {
    f"{prefix}_{name}": int(value)
    for prefix, members in {
        "HEDSERR": _CODES,
        "HEDSDHST": State.__members__,
        "HEDSSHF": Flags.__members__,
    }.items()
    for name, value in members.items()
}


class DisplayV4(FakeDisplay):
    def __init__(self, environment, root):
        super().__init__(environment, root, _CODES["InvalidSLMWindow"])
        self.variables = {"HEDS_4_1_PYTHON": root}
        self.initialised = False

    def find_module(self, name):
        if not self.on_path("examples", "api/python"):
            return None
        if name == "HEDS":
            if "slm_dll_missing" in self.environment.faults:
                os.chdir(self.root)
                raise RuntimeError("holoeye_slmdisplaysdk.dll could not be loaded")
            return create_module(name, SDK=SDK(self), SLM=SimpleNamespace(Init=self._open_slm))
        members = {"hedslib": {}, "hedslib.heds_types": _CONSTANTS}.get(name)
        return None if members is None else create_module(name, **members)

    def _open_slm(self, preselect="", openPreview=True, previewScale=1.0):
        self.environment.require_condition(preselect, "an empty preselection opens a dialog")
        assert self.initialised, "SDKNotInitialized"
        assert set(str(preselect).split(";")) <= {"index:0", "name:pluto", "serial:0001"}, (
            "no match"
        )
        assert not self.open(), "NoSLMConnected"
        return SLM(self)


class _VendorObject(StrictObject):
    def __init__(self, display):
        self._library = display


class SDK(_VendorObject):
    def Init(self, major, minor):
        mismatch = (major, minor) != (
            4,
            1,
        ) or "slm_version_mismatch" in self._library.environment.faults
        assert not mismatch, "LibraryVersionMismatch"
        self._library.initialised = True
        return 0

    def ErrorString(self, error):
        return next(name for name, code in _CODES.items() if code == error)

    def Close(self):
        self._library.close()
        self._library.initialised = False


class Window(_VendorObject):
    def isOpen(self):
        return not self._library.get_status()

    def close(self):
        code = self._library.get_status()
        self._library.close()
        return code


class DataHandle(StrictObject):
    def __init__(self, display, number):
        self._library, self._id = display, number

    def show(self, showflags=None):
        return self._library.show(self._id, showflags) or self.waitforState(State.Visible)

    def waitforState(self, state):
        return self._library.wait_for_state(self._id, state)

    def getState(self):
        if code := self._library.check_handle(self._id):
            return code, State.Error
        visible = (
            self._library.uploads[self._id].visible_at <= self._library.environment.clock.now()
        )
        return code, State.Visible if visible else State.ReadyToRender

    def setDuration(self, frames):
        return self._library.set_duration(self._id, frames)

    def release(self):
        self._library.release(self._id)


class SLM(_VendorObject):
    def errorCode(self):
        return self._library.get_status()

    def width_px(self):
        assert not self.errorCode()
        return SHAPE[1]

    def height_px(self):
        assert not self.errorCode()
        return SHAPE[0]

    def pixelsize_um(self):
        return 8.0

    def refreshrate_hz(self):
        return 60.0

    def window(self):
        return Window(self._library)

    def setWavelength(self, wavelength_nm):
        self._library.environment.require_condition(
            type(wavelength_nm) in (int, float), "not a Python number"
        )
        return self.errorCode()

    def showImageData(self, data, flags=None):
        return self._show_data(data, flags)

    def showPhaseData(self, data, flags=None, phase_unit=TAU):
        return self._show_data(data, flags, phase_unit)

    def showBlankScreen(self, value):
        self._library.environment.require_condition(type(value) is int, "not a Python int")
        return self._show_data(np.full(SHAPE, value, np.uint8), None)

    def loadImageData(self, data, flags=None):
        return self._load_data(data)

    def loadPhaseData(self, data, flags=None, phase_unit=TAU):
        return self._load_data(data, phase_unit)

    def _show_data(self, data, flags, period=None):
        if data.dtype not in _DTYPES:
            return _CODES["InvalidDataFormat"]
        return self._library.show_directly(data, flags, period)

    def _load_data(self, data, period=None):
        if data.dtype not in _DTYPES:
            raise TypeError(f"cannot load {data.dtype}")
        code, number = self._library.upload_data(data, period)
        return code, DataHandle(self._library, number)
