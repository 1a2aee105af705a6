"""Commands and replies of the Illuminate firmware, 1.x and 2.x."""

import json
import re
from contextlib import suppress
from typing import Any

from drivers.clock import Clock, sleep_for
from drivers.errors import CommandRejectedError, DeviceError, NoReplyError
from drivers.serial_leds.port import SerialPort

_MARKER = r"-==-\r?\n"
_END = re.compile(rf"{_MARKER}|ERROR\[\d+\]:.*\n")  # Errors of 2.x have no marker.
_VERSION = re.compile(rf"(\d+)\.(\d+)[^{{}}]*?{_MARKER}")
_REJECTION = re.compile(r".*(ERROR|Error|ERR:|not implemented).*")
_POWER_MESSAGE = re.compile(r"(\[WRN01\] WARNING:|Power connected\.).*\n?")
_HANDSHAKE_DELAYS_S = (0.1, 2.0, 0.5)  # Some boards restart when the port opens.
_JSON_ATTEMPTS = 3


class IlluminateLink:
    """One command in flight at a time."""

    def __init__(self, port: SerialPort, clock: Clock) -> None:
        self._port, self._clock = port, clock
        self._is_synchronised = False
        self.powered = True
        """False from the board's warning about its LED supply until it reports power again."""

    def read_version(self) -> str:
        """Return the firmware's version, such as "2.32". Nothing but `version` is sent."""
        for delay_s in _HANDSHAKE_DELAYS_S[:-1]:
            sleep_for(self._clock, delay_s)
            with suppress(NoReplyError):
                return self._synchronise_stream()
        sleep_for(self._clock, _HANDSHAKE_DELAYS_S[-1])
        return self._synchronise_stream()

    def send_command(self, line: str, *, idempotent: bool = True) -> str:
        """Return the reply to `line`. An `idempotent` command is retried once after a timeout."""
        if not self._is_synchronised:
            self._synchronise_stream()
        try:
            reply = self._exchange_line(line, _END)
        except NoReplyError:
            if not idempotent:
                raise
            return self.send_command(line, idempotent=False)
        if rejection := _REJECTION.search(reply):
            reason = rejection[0].removesuffix("-==-").strip()
            raise CommandRejectedError(
                f"The LED array rejected '{line}' ({reason}). Check [leds] in the profile."
            )
        return reply

    def query_json(self, line: str) -> dict[str, Any]:
        """Return the parsed JSON reply to `line`, retrying if bytes are lost."""
        for _ in range(_JSON_ATTEMPTS):
            reply = self.send_command(line)
            with suppress(ValueError):  # Firmware 1.33 has a newline inside a string.
                return json.loads(reply[reply.index("{") : reply.rindex("}") + 1], strict=False)
        raise DeviceError(f"The LED array sent corrupt JSON for '{line}'. Try another USB port.")

    def _synchronise_stream(self) -> str:
        """Discard late replies by reading up to the reply to `version`; return the version."""
        reply = self._exchange_line("version", _VERSION)
        return re.findall(r"\d+\.\d+", reply)[-1]  # A banner may precede it.

    def _exchange_line(self, line: str, end: re.Pattern[str]) -> str:
        self._is_synchronised = False
        unsolicited = self._port.write_line(f"{line}\n")
        reply = self._port.read_until(end).string
        self._is_synchronised = True
        for message in _POWER_MESSAGE.findall(unsolicited + reply):
            self.powered = message.startswith("Power")
        return _POWER_MESSAGE.sub("", reply)
