"""A fake of `holoeye.slmdisplaysdk`, version 3.2."""

from enum import IntEnum

import numpy as np

from tests.fakes.holoeye_display import SHAPE, TAU, ErrorCode, FakeDisplay, Flags, State
from tests.fakes.strict import StrictObject, create_module

_FLOATS = (np.float32, np.float64)
_GREYS = (np.uint8, *_FLOATS)
ApplyDataHandleValue = IntEnum("ApplyDataHandleValue", {"DurationInFrames": 1})


class DisplayV3(FakeDisplay):
    def __init__(self, environment, root):
        super().__init__(environment, root, ErrorCode.DisplayProcessLost)
        self.variables = {"HEDS_3_2_PYTHON": root, "HEDS_3_2_PYTHON_MODULES": root / "python"}

    def find_module(self, name):
        if name not in ("holoeye", "holoeye.slmdisplaysdk") or not self.on_path("python"):
            return None
        if name == "holoeye":
            return create_module(name)
        if "slm_version_mismatch" in self.environment.faults:
            return create_module(name, SLMDisplay=object)  # version 2
        return create_module(
            name,
            SLMInstance=lambda binaryFolder="": SLMInstance(self),
            ErrorCode=ErrorCode,
            State=State,
            ShowFlags=Flags,
            ApplyDataHandleValue=ApplyDataHandleValue,
        )


class Datahandle(StrictObject):
    id = None
    durationInFrames = 1

    def __init__(self, display, number):
        self._library, self.id = display, number

    def __del__(self):
        self._library.release(self.id)

    def release(self):
        self._library.release(self.id)


def _create_open_property(value):
    return property(lambda slm: value if slm._library.is_open else 0)


class SLMInstance(StrictObject):
    height_px, width_px = map(_create_open_property, SHAPE)
    pixelsize_um = _create_open_property(8.0)
    refreshrate_hz = _create_open_property(60.0)
    _library = None

    def __init__(self, display):
        if "slm_dll_missing" in display.environment.faults:
            raise RuntimeError("holoeye_slmdisplaysdk.dll was not found")
        self._library = display

    def __del__(self):
        if self._library:
            self._library.close()

    def requiresVersion(self, version):
        return version == 5

    def open(self):
        return self._library.open()

    def close(self):
        self._library.close()

    def errorString(self, error):
        has_text = "slm_no_error_text" not in self._library.environment.faults
        return ErrorCode(error).name.encode() if has_text else None

    def utilsSLMPreviewShow(self, show=True):
        return self._library.get_status()

    def showData(self, data, showFlags=0):
        return self._show_data(data, _GREYS, showFlags)

    def showPhasevalues(self, phaseValues, showFlags=0, phaseWrap=TAU):
        return self._show_data(phaseValues, _FLOATS, showFlags, phaseWrap)

    def showBlankscreen(self, grayValue=128):
        return self.showData(np.full(SHAPE, grayValue, np.uint8))

    def loadData(self, data, loadFlags=0):
        return self._load_data(data, _GREYS)

    def loadPhasevalues(self, phaseValues, phaseWrap=TAU, loadFlags=0):
        return self._load_data(phaseValues, _FLOATS, phaseWrap)

    def showDatahandle(self, datahandle, showFlags=0):
        return self._library.show(datahandle.id, showFlags)

    def datahandleWaitFor(self, datahandle, state, timeOutInMs=4000):
        if isinstance(datahandle, int):  # wrapped, and so freed on return
            datahandle = Datahandle(self._library, datahandle)
        return self._library.wait_for_state(datahandle.id, state, timeOutInMs)

    def datahandleApplyValues(self, datahandle, values):
        return self._library.set_duration(datahandle.id, datahandle.durationInFrames)

    def _show_data(self, data, dtypes, flags, period=None):
        if data.dtype not in dtypes:
            raise AttributeError("type object 'ErrorCode' has no attribute 'InvalidDataFormat'")
        return self._library.show_directly(data, flags, period)

    def _load_data(self, data, dtypes, period=None):
        rejected = ErrorCode.UnsupportedDataFormat, None
        code, number = self._library.upload_data(data, period) if data.dtype in dtypes else rejected
        return code, Datahandle(self._library, number)
