"""Frame numbers from the camera's frame count, which differs between models."""

from drivers.camera import Counts

_SAMPLE_ROW_STEP = 16


class FrameCounter:
    """Numbers the frames of one arming from 1.

    The camera's count may continue across armings, or restart on each software trigger.
    """

    def __init__(self) -> None:
        self.number = 0
        """Of the latest frame; 0 before the first."""
        self._frame_count: int | None = None
        self._signature: tuple[int | None, bytes] | None = None

    def count_frame(self, frame_count: int, time_stamp_ns: int | None, counts: Counts) -> int:
        """Return a frame's number: it skips lost frames, and repeats for a duplicate."""
        signature = time_stamp_ns, counts[::_SAMPLE_ROW_STEP].tobytes()
        if self._frame_count is not None and frame_count > self._frame_count:
            self.number += frame_count - self._frame_count
        elif signature != self._signature:
            self.number += 1
        self._frame_count, self._signature = frame_count, signature
        return self.number
