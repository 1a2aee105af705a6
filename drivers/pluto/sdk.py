"""Adapters that give versions 3 and 4 of Holoeye's SDK the same interface.

`upload_pattern` returns a handle that the caller releases; `show_pattern` blocks until the
pattern is visible.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from drivers.errors import DeviceError, DeviceMissingError
from drivers.pluto.install import SdkInstallation
from drivers.slm import Grey, SlmSettings

_WINDOW_CLOSED = "The SLM's window was closed", "Leave Holoeye's tray icon alone, and connect again"
_CHECK_CABLES = "Check its power and video cable, and that the desktop is extended onto it"
_MESSAGES_BY_CODE = {  # Both versions use these codes.
    1: ("No SLM is connected", _CHECK_CABLES),
    11: ("The SLM ran out of video memory", "Close other graphics programs, and connect again"),
    15: ("The SLM timed out showing a pattern", _CHECK_CABLES),
    **dict.fromkeys((28, 29, 30, 37), _WINDOW_CLOSED),
}


def _raise_for_code(code: int, describe_code: Callable[[int], str]) -> None:
    if code:
        cause, remedy = _MESSAGES_BY_CODE.get(code, ("The SLM failed", "Connect again"))
        raise DeviceError(f"{cause} (code {int(code)}: {describe_code(code)}). {remedy}.")


class SdkVersion3:
    _slm: Any = None

    def open_window(self, installation: SdkInstallation, settings: SlmSettings) -> None:
        vendor = installation.import_module("holoeye.slmdisplaysdk")
        if not hasattr(vendor, "SLMInstance"):
            raise installation.create_error("its Python module is of another version")
        try:
            self._slm = vendor.SLMInstance()
        except (RuntimeError, AttributeError, OSError) as error:
            raise installation.create_error(error) from error
        self._states, self._timeout_ms = vendor.State, round(settings.timeout_s * 1000 / 2)
        _raise_for_code(self._slm.open(), self._describe_code)
        self._slm.utilsSLMPreviewShow(False)
        self.shape = self._slm.height_px, self._slm.width_px
        self.refresh_hz = self._slm.refreshrate_hz

    def upload_pattern(self, grey: Grey) -> Any:
        code, handle = self._slm.loadData(grey)
        if not code and (code := self._wait_for_state(handle, self._states.ReadyToRender)):
            handle.release()
        _raise_for_code(code, self._describe_code)
        return handle

    def show_pattern(self, handle: Any) -> None:
        code = self._slm.showDatahandle(handle)
        code = code or self._wait_for_state(handle, self._states.Visible)
        _raise_for_code(code, self._describe_code)

    def close(self) -> None:
        # Drop the instance now: a later finaliser would close its successor's window.
        slm, self._slm = self._slm, None
        if slm is not None:
            with suppress(Exception):
                slm.close()

    def _wait_for_state(self, handle: Any, state: int) -> int:
        return self._slm.datahandleWaitFor(handle, state, self._timeout_ms)

    def _describe_code(self, code: int) -> str:
        return (self._slm.errorString(code) or b"no description").decode(errors="replace")


class SdkVersion4:
    _sdk: Any = None
    _slm: Any = None

    def open_window(self, installation: SdkInstallation, settings: SlmSettings) -> None:
        vendor = installation.import_module("HEDS")
        try:
            code = vendor.SDK.Init(installation.major, installation.minor)
        except AssertionError as error:
            cause = f"its library is of another version: {error}"
            raise installation.create_error(cause) from error
        self._sdk = vendor.SDK
        _raise_for_code(code, self._sdk.ErrorString)
        try:
            self._slm = vendor.SLM.Init(preselect=settings.preselect, openPreview=False)
            # Under `python -O` the SDK's assertions are off, and only this code reports a failure.
            _raise_for_code(self._slm.errorCode(), self._sdk.ErrorString)
            self.shape = self._slm.height_px(), self._slm.width_px()
        except AssertionError as error:
            raise DeviceMissingError(
                f"No SLM is connected that matches '{settings.preselect}' ({error}).",
                f"{_CHECK_CABLES}; then check slm.preselect.",
            ) from error
        self.refresh_hz = self._slm.refreshrate_hz()

    def upload_pattern(self, grey: Grey) -> Any:
        code, handle = self._slm.loadImageData(grey)
        _raise_for_code(code, self._sdk.ErrorString)
        return handle

    def show_pattern(self, handle: Any) -> None:
        _raise_for_code(handle.show(), self._sdk.ErrorString)

    def close(self) -> None:
        if self._slm is not None:
            with suppress(Exception):
                self._slm.window().close()
        if hasattr(self._sdk, "Close"):  # Added in 4.1.
            self._sdk.Close()
