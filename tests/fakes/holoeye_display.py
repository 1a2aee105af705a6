"""The display process behind the fakes of both generations of Holoeye's SDK."""

import math
import sys
import zlib
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from itertools import count

import numpy as np
from PIL import Image

from tests.fakes.strict import NativeLibrary

SHAPE = (1080, 1920)
MAX_HANDLE_COUNT = 16
TAU = 2 * math.pi
WRONG_DEPTH_FACTOR = 0.8


class ErrorCode(IntEnum):
    NoError = 0
    NoSLMConnected = 1
    FileNotFound = 3
    InvalidDataWidth = 6
    InvalidDataHeight = 7
    UnsupportedDataFormat = 8
    OutOfVideoMemory = 11
    InvalidHandle = 12
    InvalidDurationInFrames = 13
    InvalidPhaseWrap = 14
    WaitForHandleTimedOut = 15
    DisplayProcessLost = 29


class State(IntEnum):
    ReadyToRender = 7
    Visible = 11
    VisibleDurationFinished = 12
    Finished = 13
    Error = 14


class Flags(IntFlag):
    PresentAutomatic = 0
    PresentCentered = 1
    PresentFitWithBars = 2
    PresentFitNoBars = 4
    PresentFitScreen = 8
    PresentTiledCentered = 16
    TransposeData = 32
    FlipHorizontal = 64
    FlipVertical = 128
    InvertValues = 256


@dataclass
class Upload:
    levels: np.ndarray
    source: np.ndarray
    checksum: int
    visible_at: float = math.inf
    duration: int = 1


class FakeDisplay(NativeLibrary):
    def __init__(self, environment, root, closed_code):
        super().__init__(environment)
        self.root = root
        self.is_open = False
        self.uploads = {}
        self.pattern = np.zeros(SHAPE, np.uint8)
        """The pattern last sent to the video output."""
        self._closed_code = closed_code
        self._ids = count(1)
        self._held_until = -math.inf
        self._leaked = 0

    def on_path(self, *directories):
        is_on_path = all(str(self.root / directory) in sys.path for directory in directories)
        return is_on_path and "slm_sdk_absent" not in self.environment.faults

    def list_leaks(self):
        window = ["the SLM's window was left open"] * self.is_open
        return window + [f"{self._leaked} data handles were never released"] * bool(self._leaked)

    def open(self):
        self.is_open = "slm_absent" not in self.environment.faults
        return ErrorCode.NoError if self.is_open else ErrorCode.NoSLMConnected

    def close(self):
        self._leaked += len(self.uploads)
        self._destroy_window()

    def get_status(self):
        if self.is_open and self.environment.faults.consume_fault("slm_window_closed"):
            self._destroy_window()
        if "slm_absent" in self.environment.faults:
            return ErrorCode.NoSLMConnected
        return ErrorCode.NoError if self.is_open else self._closed_code

    def upload_data(self, data, period=None):
        """Return an error code and a handle id. `data` is grey levels, or phases of `period`."""
        self.environment.require_condition(
            isinstance(data, np.ndarray) and data.ndim == 2, "data is no 2-D array"
        )
        self.environment.require_condition(
            data.flags.c_contiguous, "the strides of the data would be ignored"
        )
        levels = data if data.dtype == np.uint8 else self._convert_to_grey(data, period)
        if code := self.get_status():
            return code, None
        if len(self.uploads) >= MAX_HANDLE_COUNT:
            return ErrorCode.OutOfVideoMemory, None
        self.uploads[number := next(self._ids)] = Upload(levels, data, _compute_checksum(data))
        return ErrorCode.NoError, number

    def show(self, number, flags):
        """Returns before the pattern is visible."""
        if code := self.check_handle(number):
            return code
        upload = self.uploads[number]
        unchanged = (
            upload.visible_at < math.inf or _compute_checksum(upload.source) == upload.checksum
        )
        self.environment.require_condition(unchanged, "the data was changed before it was visible")
        if "slm_wait_timeout" in self.environment.faults:
            upload.visible_at = math.inf
        else:
            upload.visible_at = self._send_pattern(
                _apply_show_flags(upload.levels, Flags(flags or 0))
            )
            self._held_until = upload.visible_at + (upload.duration - 1) / 60
        return ErrorCode.NoError

    def show_directly(self, data, flags, period=None):
        code, number = self.upload_data(data, period)
        code = code or self.show(number, flags)
        self.release(number)
        return code

    def wait_for_state(self, number, state, timeout_ms=4000):
        if code := self.check_handle(number):
            return code
        clock = self.environment.clock
        deadline = clock.now() + timeout_ms / 1000
        reached = self.uploads[number].visible_at if state >= State.Visible else clock.now()
        if reached > deadline:
            clock.sleep_until(deadline)
            return ErrorCode.WaitForHandleTimedOut
        clock.sleep_until(reached)
        return ErrorCode.NoError

    def set_duration(self, number, frames):
        code = self.check_handle(number) or (
            0 if 1 <= frames <= 255 else ErrorCode.InvalidDurationInFrames
        )
        if not code:
            self.uploads[number].duration = frames
        return code

    def release(self, number):
        self.uploads.pop(number, None)

    def check_handle(self, number):
        return self.get_status() or (
            ErrorCode.NoError if number in self.uploads else ErrorCode.InvalidHandle
        )

    def _convert_to_grey(self, data, period):
        self.environment.require_condition(
            np.isfinite(data).all(), "the data holds NaN or infinity"
        )
        if period:
            return (data / period % 1 * 256).astype(np.uint8)
        self.environment.require_condition(
            data.min() >= 0 and data.max() <= 1, "float grey lies outside 0..1"
        )
        return (data * 255).round().astype(np.uint8)

    def _send_pattern(self, pattern):
        self.pattern = pattern
        if "slm_inverted" in self.environment.faults:
            pattern = 255 - pattern
        if "slm_wrong_depth" in self.environment.faults:
            pattern = (np.arange(256) * WRONG_DEPTH_FACTOR).round().astype(np.uint8)[pattern]
        now = max(self.environment.clock.now(), self._held_until)
        panel = getattr(self.environment.scene, "panel", None)  # a microscope has none
        return panel.send_pattern(pattern, now) if panel else now

    def _destroy_window(self):
        if self.is_open:
            self._send_pattern(np.zeros(SHAPE, np.uint8))
        self.is_open = False
        self.uploads.clear()


def _compute_checksum(data):
    return zlib.crc32(data[::7].tobytes())


def _apply_show_flags(levels, flags):
    """Return `levels` as the panel displays them, of shape `SHAPE`."""
    levels = levels.T if Flags.TransposeData in flags else levels
    levels = levels[:, ::-1] if Flags.FlipHorizontal in flags else levels
    levels = levels[::-1] if Flags.FlipVertical in flags else levels
    levels = 255 - levels if Flags.InvertValues in flags else levels
    scales = np.divide(SHAPE, levels.shape)
    fits = {
        Flags.PresentFitWithBars: scales.min(),
        Flags.PresentFitNoBars: scales.max(),
        Flags.PresentFitScreen: scales,
    }
    for scale in (scale for flag, scale in fits.items() if flag in flags):
        rows, columns = np.multiply(levels.shape, scale).round().astype(int)
        levels = np.asarray(Image.fromarray(levels).resize((columns, rows)))
    tiled = Flags.PresentTiledCentered in flags or 1 in levels.shape
    padding = np.maximum(np.subtract(SHAPE, levels.shape), 0)
    border = list(zip(padding // 2, padding - padding // 2, strict=True))
    levels = np.pad(levels, border, "wrap" if tiled else "constant")
    top, left = np.subtract(levels.shape, SHAPE) // 2
    return levels[top : top + SHAPE[0], left : left + SHAPE[1]]
