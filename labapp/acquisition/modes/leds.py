"""What the runs of the LED microscope share."""

import numpy as np
from numpy.typing import NDArray

from drivers.leds import Primary
from labapp.acquisition.capture import CaptureRequest
from labapp.bench import Bench
from labapp.plan import Plan
from models.optics.microscope import FloatArray
from models.optics.microscope_modes import undo_orientation


def get_region_leds_mm(plan: Plan, bench: Bench) -> FloatArray:
    """Return the LEDs' positions (LEDs, 3) as seen from the centre of `plan`'s frames.

    They are along the array's axes, so that `microscope.led_orientation` always applies to them.
    """
    positions_mm, microscope = bench.led_positions_mm.astype(float), bench.profile.microscope
    nominal_mm, orientation = bench.leds.positions_mm[:, :2], microscope.led_orientation
    if orientation and not np.array_equal(positions_mm[:, :2], nominal_mm):
        # A calibration's positions are along the camera's axes, with an uncertain sign.
        measured_mm = undo_orientation(positions_mm[:, :2], orientation)
        positions_mm[:, :2] = np.copysign(1, np.vdot(measured_mm, nominal_mm)) * measured_mm
    offset_mm = np.multiply(plan.frame_offset_px, microscope.pixel_m * 1e3)
    positions_mm[:, :2] -= undo_orientation(offset_mm, orientation)
    return positions_mm


def create_codes(leds: NDArray[np.intp], colour: Primary | None = None) -> list[CaptureRequest]:
    """Return codes of the first two `leds`. They differ in intensity, even on a blank slide."""
    first, second = leds[:2].tolist()
    return [CaptureRequest(leds=on, colour=colour) for on in ((first, second), (second,), ())]


def create_darks(exposure_factors: FloatArray) -> list[CaptureRequest]:
    """Return a request for the shortest exposure, and one for each of `exposure_factors`."""
    factors = [0.0, *np.unique(exposure_factors).tolist()]
    return [CaptureRequest(leds=(), exposure_factor=factor) for factor in factors]
