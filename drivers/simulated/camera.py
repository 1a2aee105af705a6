"""A simulated camera with the Kiralux's noise and timing."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch

from drivers.camera import CameraSettings, Counts, Frame, Roi, TriggerMode
from drivers.clock import Clock
from drivers.device import Identity
from drivers.errors import DeviceError
from drivers.simulated.scene import REFERENCE_EXPOSURE_S, Scene
from models.optics.geometry import REFERENCE_FULL_SCALE
from models.optics.sensor import Sensor

ROW_READOUT_S = 21e-6


def simulate_exposure(
    scene: Scene,
    roi: Roi,
    interval_s: tuple[float, float],
    gain_db: float,
    black_level: int,
    noise: torch.Generator,
    full_scale: int = REFERENCE_FULL_SCALE,
) -> Counts:
    """Return one exposure's counts, (rows, columns). Any `full_scale` spans the same full well."""
    gain, unit = 10 ** (gain_db / 20) * (full_scale / REFERENCE_FULL_SCALE), Sensor()
    sensor = Sensor(
        unit.electrons_per_count / gain, unit.read_noise_counts * gain, black_level, full_scale
    )
    signal = scene.compute_signal(roi, *interval_s).mul_(gain)
    return sensor.read_counts(signal, noise).numpy().astype(np.uint16)


class _Exposure(NamedTuple):
    number: int
    start_s: float
    duration_s: float


class SimulatedCamera:
    """A `Camera` of `settings.shape_px` pixels that images `scene`."""

    identity = Identity(model="Simulated camera", serial="0", backend="simulated", simulated=True)
    full_scale = REFERENCE_FULL_SCALE
    """Set it before a run to simulate another bit depth."""
    exposure_range_s = (34e-6, 15.0)

    def __init__(self, settings: CameraSettings, scene: Scene, clock: Clock, seed: int = 0) -> None:
        self._settings, self._scene, self._clock = settings, scene, clock
        self._noise = torch.Generator().manual_seed(seed)
        self._exposure_s = REFERENCE_EXPOSURE_S
        self._mode: TriggerMode | None = None
        self._pending: deque[_Exposure] = deque()
        self._frame_count = 0
        self.shape = settings.shape_px
        self._roi = Roi(0, 0, *self.shape)
        self.readout_s = ROW_READOUT_S * self.shape[0]

    def arm(self, roi: Roi, mode: TriggerMode) -> None:
        roi.require_on_sensor(self.shape)
        self._roi, self._mode, self._frame_count = roi, mode, 0
        self._pending.clear()
        self.readout_s = ROW_READOUT_S * roi.rows

    def set_exposure(self, exposure_s: float) -> float:
        self._exposure_s = round(float(np.clip(exposure_s, *self.exposure_range_s)), 6)
        return self._exposure_s

    def trigger(self) -> None:
        if self._mode != "software":
            raise DeviceError("The camera is not armed for software triggers.")
        self._start_exposure()

    def receive_pulse(self) -> None:
        """Handle a pulse on the trigger input."""
        if self._mode == "hardware":
            self._start_exposure()

    def fetch(self, timeout_s: float) -> Frame | None:
        if self._mode == "stream" and not self._pending:
            self._start_exposure()
        deadline = self._clock.now() + timeout_s
        if not self._pending or self._compute_arrival_s(self._pending[0]) > deadline:
            self._clock.sleep_until(deadline)
            return None
        exposure = self._pending.popleft()
        interval_s = exposure.start_s, exposure.start_s + exposure.duration_s
        self._clock.sleep_until(interval_s[1])
        gain_db, black_level = self._settings.gain_db, self._settings.black_level
        counts = simulate_exposure(
            self._scene, self._roi, interval_s, gain_db, black_level, self._noise, self.full_scale
        )
        self._clock.sleep_until(self._compute_arrival_s(exposure))
        return Frame(counts, exposure.number, exposure.duration_s, interval_s[1])

    def close(self) -> None:
        self._mode = None

    def _start_exposure(self) -> None:
        """A trigger during an exposure or its readout is ignored."""
        now = self._clock.now()
        if not self._pending or now >= self._compute_arrival_s(self._pending[-1]):
            self._frame_count += 1
            self._pending.append(_Exposure(self._frame_count, now, self._exposure_s))

    def _compute_arrival_s(self, exposure: _Exposure) -> float:
        return exposure.start_s + exposure.duration_s + self.readout_s
