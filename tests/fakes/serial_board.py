"""An LED board behind an in-memory pyserial port, and the firmware of a custom grid."""

import re
import threading
from collections import deque
from contextlib import contextmanager, suppress
from itertools import cycle

from serial import PortNotOpenError, SerialBase, SerialException

from tests.fakes.strict import ViolationError

BOOT_TIME_S = 2.0


class Firmware:
    """Starts with some LEDs on, as a previous program could have left them."""

    banner = ""
    running = False
    """A command is under way that further input may abort."""
    active_colour = None
    """Of the LEDs that are on; None if it is not a primary, or the board has only one."""

    def __init__(self, environment, emitters, on_pulse):
        self.environment, self.on_pulse, self._emitters = environment, on_pulse, emitters
        self.set_active_leds({0, 1, 2})

    def set_active_leds(self, leds):
        self.active_leds = set(leds)
        powered = "leds_power_warning" not in self.environment.faults
        self._emitters.light_colour(self.active_leds if powered else (), self.active_colour)


class LineFirmware(Firmware):
    """Implements the default line protocol, `pulse`, and an optional colour R, G or B."""

    banner = "LED grid ready\r\n"

    def __init__(self, environment, emitters, on_pulse, grid):
        super().__init__(environment, emitters, on_pulse)
        self._rows, self._columns = grid

    def run_command(self, line):
        if line == "off":
            self.set_active_leds(())
        elif line == "pulse":
            self.on_pulse()
        elif on := re.fullmatch(r"on (\d+)(?: (\d+))?(?: ([RGB]))?", line):
            self.active_colour = {"R": "red", "G": "green", "B": "blue"}.get(on[3])
            row, column = (int(on[1]), int(on[2])) if on[2] else divmod(int(on[1]), self._columns)
            self.environment.require_condition(
                row < self._rows and column < self._columns, f"no LED for '{line}'"
            )
            self.set_active_leds(self.active_leds | {row * self._columns + column})
        else:
            return "error: unknown command\r\n"
        return "ok\r\n"


class SerialBoard:
    """Runs each line as it is written. The reply arrives in fragments, while the host waits."""

    port = "COM7"

    def __init__(self, environment, create_firmware):
        self._environment, self._create_firmware = environment, create_firmware
        self.lines = []
        """Every line that has reached the board."""
        self.lock = threading.RLock()
        self.connection = None
        """The `MemorySerial` that has the port open."""
        self.elapsed_s = 0.0
        """The clock for a driver's timeouts. Only a read that times out advances it."""
        self._boot_end_s = None
        self.plug_in()
        environment.faults.add_listener(
            "leds_unplugged", lambda on: self.unplug() if on else self.plug_in()
        )
        environment.faults.add_listener("leds_booting", self._set_booting)
        environment.faults.add_listener("leds_power_warning", self._report_power)

    def plug_in(self):
        self.firmware = self._create_firmware()
        self.is_plugged_in, self._banner_sent = True, False

    def unplug(self):
        with self.lock:
            self.is_plugged_in, self.connection = False, None
            self.firmware.set_active_leds(())

    def list_leaks(self):
        return ["the LED array's port was left open"] * (self.connection is not None)

    def attach_connection(self, connection):
        if self.connection is not None or "leds_busy" in self._environment.faults:
            raise SerialException(f"could not open port '{self.port}': Access is denied.")
        self.connection = connection

    def process_write(self, data, *, reply_pending=False):
        """Return the bytes that the board sends in response to one write of `data`."""
        with suppress(ViolationError):
            if (line := self._parse_line(data, reply_pending)) is not None:
                # The banner comes late, as opening the port would flush an earlier one.
                banner = self.firmware.banner * (not self._banner_sent)
                self._banner_sent = True
                return (banner + self.firmware.run_command(line)).encode()
        return b""

    def _set_booting(self, on):
        booting = on and self.connection is None
        self._boot_end_s = self._environment.clock.now() + BOOT_TIME_S if booting else None

    def _report_power(self, lost):
        message = b"[WRN01] WARNING: no supply at 0.00 V\n" if lost else b"Power connected.\n"
        with self.lock:
            self.firmware.set_active_leds(self.firmware.active_leds)
            if self.connection is not None:
                self.connection.receive_unsolicited(message)

    def _parse_line(self, data, reply_pending):
        require, faults = self._environment.require_condition, self._environment.faults
        require(data.endswith(b"\n"), f"a line is split over writes: {data!r}")
        is_booting = (
            self._boot_end_s is not None and self._environment.clock.now() < self._boot_end_s
        )
        if is_booting or "leds_silent" in faults or faults.consume_fault("leds_lost_command"):
            return None
        early = data.count(b"\n") > 1 or (reply_pending and not self.firmware.running)
        require(not early, f"a command is sent before the last reply: {data!r}")
        require(len(data) <= 64, f"a line is longer than 64 bytes: {data!r}")
        require(b"\r" not in data, f"a line holds a carriage return: {data!r}")
        self.lines.append(data[:-1].decode())
        return self.lines[-1]


class MemorySerial(SerialBase):
    """Replaces `serial.Serial`. pyserial's base class validates the settings."""

    def __init__(self, board, *args, **kwargs):
        self._board, self._received, self._fragments = board, bytearray(), deque()
        super().__init__(*args, **kwargs)

    def open(self):
        board = self._board
        if not (board and board.is_plugged_in and self.port == board.port):
            raise SerialException(f"could not open port '{self.port}': No such file.")
        board.attach_connection(self)
        self.is_open = True

    def close(self):
        if self.is_open and self._board.connection is self:
            self._board.connection = None
        self.is_open = False

    @property
    def in_waiting(self):
        with self._lock_connection():
            return len(self._received)

    def read(self, size=1):
        with self._lock_connection():
            while len(self._received) < size and self._fragments:
                self._received += self._fragments.popleft()
            if len(self._received) < size:
                assert self.timeout is not None, "a read without a timeout never returns"
                self._board.elapsed_s += 3600
            data, self._received = self._received[:size], self._received[size:]
        return bytes(data)

    def write(self, data):
        with self._lock_connection():
            reply = self._board.process_write(data, reply_pending=bool(self._fragments))
            self._fragments.extend(_split_reply(reply))
        return len(data)

    def receive_unsolicited(self, data):
        """The data follows any reply in transit."""
        if self._fragments:
            self._fragments[-1] += data
        else:
            self._received += data

    @contextmanager
    def _lock_connection(self):
        if not self.is_open:
            raise PortNotOpenError
        with self._board.lock:
            if self._board.connection is not self:
                raise SerialException("The device does not recognize the command.")
            yield


def _split_reply(reply):
    """Yield fragments of varying size; the last begins inside the end marker."""
    body, sizes = reply[:-2], cycle((3, 61, 1024))
    while body:
        size = next(sizes)
        yield body[:size]
        body = body[size:]
    if reply:
        yield reply[-2:]
