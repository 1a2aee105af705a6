"""Contract tests of cameras, SLMs and LED arrays: `python -m labapp.contract PROFILE`."""

from dataclasses import dataclass
from typing import Any

from drivers.clock import Clock

PROFILE_VARIABLE = "LABAPP_HARDWARE"


@dataclass
class DeviceUnderTest[Tested]:
    device: Tested
    clock: Clock
    observe: Any = None
    """Access to a fake's true state; None for a real device."""

    def skip_unless_observable(self, unchecked: str) -> None:
        """On a real device, end the test as skipped, naming what remains `unchecked`."""
        import pytest  # Optional: `__main__` reports its absence.

        if not self.observe:
            pytest.skip(f"not observable on a real device: {unchecked}")
