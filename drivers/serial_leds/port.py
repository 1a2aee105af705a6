"""A serial port whose every operation has a timeout.

Timeouts use real time, not the bench's clock, since a simulation does not speed up a transfer.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import serial
from serial.tools import list_ports

from drivers.errors import DeviceError, DeviceMissingError, NoReplyError
from drivers.leds import LedSettings

TEENSY_USB_ID = (0x16C0, 0x0483)
_READ_SLICE_S = 0.02
_RECEIVE_BUFFER_BYTES = 1 << 17  # Windows' default cannot hold a list of LED positions.
_MAX_REPLY_BYTES = 1 << 18


class PortInfo(NamedTuple):
    name: str
    description: str
    is_teensy: bool


def find_ports() -> list[PortInfo]:
    """Return this computer's serial ports, without opening them."""
    return [
        PortInfo(port.device, port.description, (port.vid, port.pid) == TEENSY_USB_ID)
        for port in sorted(list_ports.comports())
    ]


def choose_port(settings: LedSettings) -> str:
    """Return `settings.port`, or for an Illuminate board the only Teensy's port."""
    if settings.port:
        return settings.port
    ports = find_ports()
    teensies = [port.name for port in ports if port.is_teensy]
    if settings.backend == "illuminate" and len(teensies) == 1:
        return teensies[0]
    names = ", ".join(port.name for port in ports) or "none"
    raise DeviceMissingError(
        f"The LED array's port is not set (serial ports: {names}).",
        "Plug the array in, and name its port in leds.port.",
    )


class SerialPort:
    def __init__(self, settings: LedSettings) -> None:
        self.name, self.timeout_s = choose_port(settings), settings.timeout_s
        try:
            self._serial = serial.Serial(
                self.name,
                settings.baud_rate,
                timeout=_READ_SLICE_S,
                write_timeout=settings.timeout_s,
                exclusive=True,
            )
        except (OSError, ValueError) as error:
            raise DeviceMissingError(
                f"The LED array's port {self.name} is absent or busy ({error}).",
                "Check its USB cable and leds.port, close other programs that use the port, "
                "and on Linux join the group dialout.",
            ) from error
        if hasattr(self._serial, "set_buffer_size"):
            self._serial.set_buffer_size(rx_size=_RECEIVE_BUFFER_BYTES)

    def write_line(self, line: str) -> str:
        """Send `line` in one write; return the unsolicited input that preceded it."""
        with self._translate_io_errors():
            unsolicited = self._serial.read(self._serial.in_waiting)
            self._serial.write(line.encode())
        return unsolicited.decode("latin-1")

    def read_until(self, end: re.Pattern[str]) -> re.Match[str]:
        """Read until `end` matches; return the match. The timeout grows with the reply."""
        text, start_s = "", time.monotonic()
        while not (match := end.search(text)):
            allowed_s = self.timeout_s * (1 + len(text) / 4096)
            overdue = time.monotonic() - start_s > allowed_s or len(text) > _MAX_REPLY_BYTES
            with self._translate_io_errors():
                text += self._serial.read(max(1, self._serial.in_waiting)).decode("latin-1")
            if overdue and not end.search(text):
                received = f"it sent only {text[-60:]!r}" if text else "it is silent"
                raise NoReplyError(
                    f"The LED array on {self.name} did not respond: {received}. "
                    "Check [leds] in the profile, and unplug and replug the array."
                )
        return match

    def close(self) -> None:
        with suppress(OSError):
            self._serial.close()

    @contextmanager
    def _translate_io_errors(self) -> Iterator[None]:
        if not self._serial.is_open:
            raise DeviceError("The LED array is closed.")
        try:
            yield
        except OSError as error:  # Includes pyserial's SerialException.
            raise DeviceError(
                f"The LED array on {self.name} was unplugged or hangs ({error}). "
                "Check its USB cable, and connect again."
            ) from error
