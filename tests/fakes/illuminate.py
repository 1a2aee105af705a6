"""The Illuminate firmware, by default 1.32 or 2.32, on a dome of 581 LEDs."""

import json
import re

import numpy as np

from tests.fakes.illuminate_sequences import CommandError, Sequences
from tests.fakes.serial_board import Firmware

LED_COUNT = 581
MARKER = "-==-\n"
_FORBIDDEN = "setsn setpn hwinit store autoload demo smc smce mc mce dbg debug"
_COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "white": (1, 1, 1)}


def create_dome_positions_mm():
    """Return (LEDs, 3) x, y and height: rings 4 mm apart, which curve towards the sample."""
    rings = [(0, 0.0)] + [(ring, n / (6 * ring)) for ring in range(1, 15) for n in range(6 * ring)]
    ring, cycles = np.array(rings[:LED_COUNT]).T
    position = 4 * ring * np.exp(2j * np.pi * cycles)
    return np.column_stack([position.real, position.imag, -(ring**2) / 50]).round(2)


def parse_c_integer(text):
    """Parse as `strtol` with base 0: a leading zero means octal, and invalid text is 0."""
    sign, digits = re.match(r"(-?)(0[0-7]*|\d*)", text).groups()
    return int(sign + digits, 8 if digits[0] == "0" else 10) if digits else 0


class IlluminateFirmware(Firmware):
    def __init__(self, environment, lights, on_pulse, major):
        super().__init__(environment, lights, on_pulse)
        self.major, self.version, self.led_count = major, major + 0.32, LED_COUNT
        self.mono_channel_nm = {"g": 530}
        """The one channel that the board has under the fault `leds_mono`."""
        self.cosine_factor, self.shutter_open = 2, False
        self.machine = self.auto_clear = False
        self.brightness, self.colour, self.na, self.distance_mm = 37, (85, 85, 85), 25, 60
        self.values_set = major == 2
        self.z_unit_mm = 1
        self._sequences = Sequences(self)

    @property
    def banner(self):
        return f"Quasi-Dome\nIlluminate r{self.version:.2f} | serial 0042 | part 0007\n"

    @property
    def running(self):
        return self._sequences.waiting

    def run_command(self, line):
        if self.running:  # the line is discarded
            self._sequences.abort()
            return MARKER if self.major == 1 else "ERROR[14]: Trigger time-out.\n"
        name, *arguments = line.split(".")
        self.environment.require_condition(
            name not in _FORBIDDEN.split(), f"'{name}' must never be sent"
        )
        command = getattr(self, f"do_{name}", None) or getattr(self._sequences, f"do_{name}", None)
        if not line and self.major == 2:
            return ""
        try:
            if command is None or not self._has_command(name):
                if self.major == 1:
                    return f"Command [{name}] is not implemented yet.{MARKER}"
                raise CommandError(16, "Invalid command.")
            try:
                reply = command(*arguments) or ""
            except TypeError:
                raise CommandError(2, "Wrong number of arguments.") from None
        except CommandError as error:
            code, text, *before = error.args
            if self.major == 1:
                return f"ERROR ({name}): {text}{MARKER}"
            return f"{''.join(before)}ERROR[{code}]: {text}\n"
        return reply if self._sequences.waiting else reply + MARKER

    def parse_leds(self, arguments):
        numbers = [parse_c_integer(argument) for argument in arguments]
        self.environment.require_condition(
            all(-1 <= n < LED_COUNT for n in numbers), f"no such LED: {numbers}"
        )
        return set(range(LED_COUNT)) if -1 in numbers else set(numbers)

    def do_version(self):
        return f"{self.version:.2f}\n"

    def do_about(self):
        return self.banner

    def do_machine(self):
        self.machine = True
        return "Replies are now for machines.\n"

    def do_human(self):
        self.machine = False
        return "Replies are now for people.\n"

    def do_reset(self):
        self.set_active_leds(())
        return "The LED drivers have restarted.\n"

    def do_pp(self):
        channels = {"r": 480, "g": 525, "b": 625}  # reversed, as on the real boards
        channels = self.mono_channel_nm if self._is_mono else channels
        in_um = {"color_channel_center_wavelengths": {c: nm / 1000 for c, nm in channels.items()}}
        in_nm = {
            "color_channel_center_wavelengths_nm": channels,
            "color_channel_fwhm_wavelengths_nm": dict.fromkeys(channels, 20),
        }
        parameters = {
            "device_name": "Quasi-Dome",
            "led_count": LED_COUNT,
            "color_channels": list(channels),
            "color_channel_count": len(channels),
            "trigger_input_count": 2,
            "trigger_output_count": 2,
            "bit_depth": 16,
            "serial_number": 42,
            "part_number": 7,
            "mac_address": "00:00:00:00:00:00",
            "interface_version": round(self.version, 2),
        }
        text = json.dumps(parameters | (in_nm if self.version > 2.1 else in_um), indent=1)
        return text.replace(':00"', ':00\n"') if self.version == 1.33 else text

    do_pprops = do_pp

    def do_x(self):
        self.set_active_leds(())

    def do_l(self, *numbers):
        self._show_leds(self.parse_leds(numbers or ["0"] * (self.major - 1)))

    def do_ac(self, on=None):
        bare = self.auto_clear ^ (self.major == 1)
        self.auto_clear = bare if on is None else bool(parse_c_integer(on))
        return self._format_state("AC", f"{self.auto_clear:d}")

    def do_sb(self, value=None):
        if value is not None:
            self.brightness, self.values_set = parse_c_integer(value) % 256, True
        return self._format_state("SB", self.brightness)

    def do_sc(self, first, *others):
        if self._is_mono:
            raise CommandError(9, "This array has one colour.")
        ratio = _COLOURS.get(first) or [parse_c_integer(value) % 256 for value in (first, *others)]
        self.environment.require_condition(any(ratio), "a colour of all zeros")
        self.colour = tuple(value * 255 // max(ratio) for value in ratio)
        self.values_set = True
        return self._format_state("CO", ".".join(map(str, self.colour)))

    def do_cos(self, factor):
        self.cosine_factor = int(factor)
        return self._format_state("COS", self.cosine_factor)

    def do_gs(self, state):
        self.shutter_open = bool(int(state))
        return self._format_state("GS", f"{self.shutter_open:d}")

    def do_na(self, value):
        self.na = int(value.ljust(2, "0"))
        return self._format_state("NA", f"{self.na:02}")

    def do_sad(self, value):
        if parse_c_integer(value) <= 0:
            raise CommandError(8, "Invalid argument.")
        self.distance_mm = parse_c_integer(value)
        return self._format_state("DZ", self.distance_mm % 256)

    def do_ff(self):
        self._show_leds(range(LED_COUNT))

    def do_bf(self):
        self._show_ring(0, self.na)

    def do_df(self):
        self._show_ring(self.na, 100)

    def do_an(self, low, high):
        self._show_ring(int(low), int(high))

    def do_dpc(self, side):
        x, y = self._compute_sines().T
        self._show_ring(0, self.na, {"t": y > 0, "b": y < 0, "l": x < 0, "r": x > 0}[side])

    def do_tr(self, output):
        if parse_c_integer(output) > 1:
            raise CommandError(10, "Out of range.")
        if parse_c_integer(output) == 0:
            self.on_pulse()

    def do_pledpos(self, start="0", end=str(LED_COUNT)):
        positions = (self.get_positions_mm() / (1, 1, self.z_unit_mm)).round(2)
        text = _format_table("led_position_list_cartesian", positions, range(int(start), int(end)))
        return (
            text[:900] + text[4000:-9]
            if self.environment.faults.consume_fault("leds_truncated_json")
            else text
        )

    def do_pledposna(self):
        return _format_table("led_position_list_na", self._compute_sines().round(3))

    def do_pvals(self):
        values = np.zeros((LED_COUNT, 3), int)
        values[list(self.active_leds)] = np.ceil(np.multiply(self.colour, self.brightness / 255))
        return _format_table("led_values", values[:, :1] if self._is_mono else values)

    def get_positions_mm(self):
        return create_dome_positions_mm() + np.array([0, 0, self.distance_mm])

    @property
    def _is_mono(self):
        return "leds_mono" in self.environment.faults

    def _has_command(self, name):
        """The first versions with `cos` and `gs` are assumed; the other bounds are known."""
        return {
            "machine": self.version >= 1.16,
            "pp": self.version < 2.02,
            "pprops": self.version >= 2.02,
            "cos": self.version >= 2,
            "gs": self.version >= 2.02,
            "reseq": self.major == 1,
            "xseq": self.major == 2,
        }.get(name, True)

    def _format_state(self, key, value):
        return f"{key}.{value}\n" if self.machine else f"That setting is now {value}.\n"

    def _compute_sines(self):
        positions = self.get_positions_mm()
        return positions[:, :2] / np.linalg.norm(positions, axis=1, keepdims=True)

    def _show_ring(self, low, high, half=True):
        na = 100 * np.hypot(*self._compute_sines().T)
        self._show_leds(np.flatnonzero((low <= na) & (na < high) & half).tolist())

    def _show_leds(self, leds):
        weighted = self.cosine_factor and self._has_command("cos")
        self.environment.require_condition(
            not weighted, "LED values overflow under the cosine weighting"
        )
        enabled = self.shutter_open or not self._has_command("gs")
        active = set(leds) if self.values_set and self.brightness and enabled else set()
        primaries = {(255, 0, 0): "red", (0, 255, 0): "green", (0, 0, 255): "blue"}
        colour = primaries.get(self.colour)
        is_uniform = self.auto_clear or not self.active_leds or colour == self.active_colour
        self.environment.require_condition(is_uniform, "LEDs of two colours are on")
        self.active_colour = colour
        self.set_active_leds(active if self.auto_clear else active | self.active_leds)


def _format_table(key, rows, leds=range(LED_COUNT)):
    entries = ",\n".join(f'  "{led}": {rows[led].tolist()}' for led in leds)
    return f'{{\n "{key}": {{\n{entries}\n }}\n}}'
