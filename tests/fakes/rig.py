"""A whole bench of fakes, on which the real drivers run unchanged."""

import os
import sys
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from drivers.camera import CameraSettings
from drivers.clock import VirtualClock
from drivers.leds import LedSettings, LineProtocol
from drivers.serial_leds.port import TEENSY_USB_ID
from drivers.simulated.leds import SimulatedLedArray
from drivers.simulated.scene import FourierScene
from drivers.slm import SlmSettings
from models.optics.geometry import Optics
from tests.fakes.faults import FAULTS
from tests.fakes.holoeye_v3 import DisplayV3
from tests.fakes.holoeye_v4 import DisplayV4
from tests.fakes.illuminate import IlluminateFirmware, create_dome_positions_mm
from tests.fakes.serial_board import LineFirmware, MemorySerial, SerialBoard
from tests.fakes.strict import FakeEnvironment
from tests.fakes.tsi import TsiLibrary
from tests.fakes.tsi_sensor import MODELS

__all__ = ["FAULTS", "LED_BOARDS", "SLMS", "Rig"]

SLMS = {"holoeye-v3": DisplayV3, "holoeye-v4": DisplayV4}
LED_BOARDS = ("1.x", "2.x", "line")
_VENDOR_PACKAGES = ("thorlabs_tsi_sdk", "holoeye", "HEDS", "hedslib")


class Rig:
    """Installs the fakes; exiting the context fails on any violation or leak.

    `scene` may be replaced at any time, such as by a microscope that calls `get_active_leds`.
    The LED board's trigger output is wired to the camera.
    """

    def __init__(self, slm="holoeye-v4", leds=None, clock=None, scene=None, camera="CS235MU"):
        self.clock = clock or VirtualClock()
        self.slm_settings = SlmSettings(backend=slm)
        self.camera_settings, self._camera_model = CameraSettings(), MODELS[camera]
        self.led_settings = self.led_positions_mm = self.board = None
        self._backends = {"camera": "kiralux", "slm": slm, "leds": leds}
        scene = scene or FourierScene(Optics(), self.slm_settings, self.camera_settings)
        self.environment = FakeEnvironment(self.clock, scene)
        self._emitters = SimulatedLedArray(LedSettings(grid=(32, 32)), self.clock)
        self.get_active_leds = self._emitters.get_active_leds
        self.get_active_colour = self._emitters.get_active_colour

    @property
    def scene(self):
        return self.environment.scene

    @scene.setter
    def scene(self, scene):
        self.environment.scene = scene

    def __enter__(self):
        with ExitStack() as stack:
            directory = Path(stack.enter_context(TemporaryDirectory()))
            self._patch = stack.enter_context(pytest.MonkeyPatch.context())
            self.tsi = TsiLibrary(self.environment, self._camera_model)
            self.display = SLMS[self._backends["slm"]](self.environment, directory)
            self._install_sdks()
            stack.callback(_unload_vendor_modules)
            self.ports = []
            """Replaces pyserial's port list, so that no real port is opened."""
            self._patch.setattr(list_ports, "comports", self._list_ports)
            if self._backends["leds"]:
                self._connect_board()
                stack.callback(self.board.unplug)
            self._patch.setattr(serial, "Serial", partial(MemorySerial, self.board))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, error, _traceback):
        with self._stack:
            parts = filter(None, (self.tsi, self.display, self.board))
            leaks = [] if kind else [leak for part in parts for leak in part.list_leaks()]
        if problems := self.environment.violations + leaks:
            raise AssertionError("; ".join(problems)) from error

    def inject_fault(self, fault_name):
        """Activate a fault; safe at any time, from any thread."""
        fault = FAULTS[fault_name]
        backend = self._backends[fault.device]
        assert backend and fault.applies_to(backend), f"this rig cannot have {fault_name}"
        self._set_fault(fault_name, True)

    def clear_fault(self, fault_name):
        self._set_fault(fault_name, False)

    def find_spec(self, name, _path=None, _target=None):
        """The rig is an import hook, so a driver has to find each SDK as it would the real one."""
        if name.partition(".")[0] not in _VENDOR_PACKAGES:
            return None
        vendor_module = self.tsi.find_module(name) or self.display.find_module(name)
        if vendor_module is None:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        loader = SimpleNamespace(
            create_module=lambda _spec: vendor_module, exec_module=lambda _module: None
        )
        return ModuleSpec(name, loader, is_package=True)

    def _set_fault(self, fault_name, on):
        self.environment.faults.set_fault(fault_name, on)
        if FAULTS[fault_name].when == "opening":
            _unload_vendor_modules()

    def _install_sdks(self):
        _unload_vendor_modules()
        self._patch.setattr(sys, "meta_path", [self, *sys.meta_path])
        self._patch.setattr(sys, "path", list(sys.path))
        for name in [name for name in os.environ if name.startswith("HEDS_")]:
            self._patch.delenv(name)
        self._set_variables(absent=False)
        self.environment.faults.add_listener("slm_sdk_absent", self._set_variables)

    def _set_variables(self, absent):
        for name, directory in self.display.variables.items():
            if absent:
                self._patch.delenv(name)
            else:
                self._patch.setenv(name, str(directory))

    def _connect_board(self):
        kind = self._backends["leds"]
        wiring = self.environment, self._emitters, self.tsi.sensor.receive_pulse
        settings = LedSettings(port=SerialBoard.port, timeout_s=60)
        if kind == "line":
            settings = settings.updated(backend="line", line=LineProtocol(pulse="pulse"))
            self.led_positions_mm = settings.grid_positions_mm()
            self.board = SerialBoard(self.environment, lambda: LineFirmware(*wiring, settings.grid))
        else:
            self.led_positions_mm = create_dome_positions_mm()[:, [1, 0, 2]] + np.array(
                [0, 0, settings.distance_mm]
            )
            self.board = SerialBoard(
                self.environment, lambda: IlluminateFirmware(*wiring, int(kind[0]))
            )
        self.led_settings = settings
        virtual_time = SimpleNamespace(monotonic=lambda: self.board.elapsed_s)
        self._patch.setattr("drivers.serial_leds.port.time", virtual_time)
        info = ListPortInfo(SerialBoard.port, skip_link_detection=True)
        info.vid, info.pid = (0x1A86, 0x7523) if kind == "line" else TEENSY_USB_ID
        self.ports.append(info)

    def _list_ports(self):
        return [port for port in self.ports if self.board.is_plugged_in]


def _unload_vendor_modules():
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in _VENDOR_PACKAGES]:
        del sys.modules[name]
