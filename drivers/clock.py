"""The devices' time source."""

import time
from typing import Protocol


class Clock(Protocol):
    """A monotonic time source. Drivers wait on it, so that tests can use virtual time."""

    def now(self) -> float:
        """Return the time in seconds from an arbitrary origin."""

    def sleep_until(self, moment: float) -> None:
        """Block until `now()` reaches `moment`."""


class RealClock:
    def now(self) -> float:
        return time.perf_counter()

    def sleep_until(self, moment: float) -> None:
        while (remaining_s := moment - self.now()) > 0:
            time.sleep(remaining_s)


class VirtualClock:
    """Advances only in `sleep_until`, so simulated devices never block."""

    def __init__(self) -> None:
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def sleep_until(self, moment: float) -> None:
        self._now = max(self._now, moment)


def sleep_for(clock: Clock, seconds: float) -> None:
    """Block for `seconds` on `clock`."""
    clock.sleep_until(clock.now() + seconds)
