"""Runs of four half-array frames, for differential phase contrast."""

import hashlib
from collections.abc import Sequence

import numpy as np

from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.modes.leds import create_codes, create_darks, get_region_leds_mm
from labapp.bench import Bench
from labapp.plan import Plan
from labapp.storage import layout
from models.common.progress import ProgressCallback
from models.lpr.dpc.illumination import HALF_NAMES, plan_half_illumination


class DpcMode(AcquisitionMode):
    """One frame for each half of the bright-field LEDs."""

    devices = "camera", "leds"

    def __init__(self, plan: Plan, bench: Bench) -> None:
        halves = plan_half_illumination(bench.profile.microscope, get_region_leds_mm(plan, bench))
        self.halves, self.count, self.row_template = halves, len(HALF_NAMES), {}
        self.constants = {
            layout.DPC_LED_NA: halves.led_na,
            layout.DPC_LED_NUMBER: halves.leds,
            layout.DPC_LED_MASK: halves.masks,
            layout.LED_DISTANCE_M: np.array([halves.distance_m]),
        }
        # Off the axis the halves differ in size. The exposures give them all the same signal.
        led_counts = halves.masks.sum(axis=1)
        self._exposure_factors = led_counts.max() / led_counts
        self.mean_exposure_factor = float(self._exposure_factors.mean())
        self.codes, self.darks = create_codes(halves.leds), create_darks(self._exposure_factors)

    def create_request(self, index: int) -> CaptureRequest:
        factor = float(self._exposure_factors[index])
        return CaptureRequest(leds=self.halves.get_frame_leds(index), exposure_factor=factor)

    def get_source_name(self, index: int) -> str:
        return f"{HALF_NAMES[index]} half"

    def sample_requests(self) -> Sequence[CaptureRequest]:
        return [self.create_request(index) for index in range(self.count)]

    def compute_fingerprint(self, on_progress: ProgressCallback) -> str:
        columns = self.halves.leds, self.halves.led_na.round(6), self.halves.masks.T
        return hashlib.sha256(np.column_stack(columns).tobytes()).hexdigest()
