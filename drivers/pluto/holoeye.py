"""An SLM driven through Holoeye's SDK."""

from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from drivers.device import Identity, close_on_failure
from drivers.errors import DeviceMissingError
from drivers.pluto.install import find_installation
from drivers.pluto.sdk import SdkVersion3, SdkVersion4
from drivers.pluto.watchdog import Watchdog
from drivers.slm import DEFAULT_REFRESH_HZ, Grey, SlmSettings, copy_validated_pattern

_OPEN_TIMEOUT_S = 60.0
_SDK_IN_USE = Lock()  # The SDK's state is process-wide: closing one SLM would close another.


class HoloeyeSlm:
    """Sends full-size 8-bit patterns, so the SDK neither scales nor wraps them."""

    def __init__(self, settings: SlmSettings, *, any_size: bool = False) -> None:
        install = find_installation(settings.backend)
        if not _SDK_IN_USE.acquire(blocking=False):
            raise DeviceMissingError(
                "This program is already using the SLM.", "Close it first, or restart the program."
            )
        backend = f"holoeye-v{install.major}"
        self.identity = Identity(model="Holoeye SLM", serial="unknown", backend=backend)
        self._sdk = sdk = SdkVersion3() if install.major == 3 else SdkVersion4()
        self._uploads: list[tuple[Any, Grey]] = []
        """Handles and arrays of the visible pattern, then the loaded one if it is another.

        The SDK may read an array until its pattern is visible.
        """
        self._watchdog = Watchdog(settings.timeout_s)
        with close_on_failure(self):
            self._watchdog.run_call(lambda: sdk.open_window(install, settings), _OPEN_TIMEOUT_S)
            self.shape, self.refresh_hz = sdk.shape, sdk.refresh_hz or DEFAULT_REFRESH_HZ
            if self.shape != settings.shape_px and not any_size:
                raise DeviceMissingError(
                    f"The SLM has {self.shape} pixels, but slm.shape_px is {settings.shape_px}.",
                    "Give the SLM its native resolution, or correct slm.shape_px.",
                )
            self.load(np.zeros(self.shape, np.uint8))
            self.show()

    def load(self, grey: Grey) -> None:
        pattern = copy_validated_pattern(grey, self.shape)
        self._watchdog.run_call(lambda: self._upload_pattern(pattern))

    def show(self) -> None:
        self._watchdog.run_call(self._show_pattern)

    def close(self) -> None:
        self._watchdog.shut_down(self._close_sdk)

    def _upload_pattern(self, pattern: Grey) -> None:
        self._uploads.append((self._sdk.upload_pattern(pattern), pattern))
        self._release_uploads(slice(1, -1))

    def _show_pattern(self) -> None:
        self._sdk.show_pattern(self._uploads[-1][0])
        self._release_uploads(slice(-1))

    def _release_uploads(self, indices: slice) -> None:
        released, self._uploads[indices] = self._uploads[indices], []
        for handle, _ in released:
            handle.release()

    def _close_sdk(self) -> None:
        with suppress(Exception):
            self._release_uploads(slice(None))
        with suppress(Exception):
            self._sdk.close()
        _SDK_IN_USE.release()
