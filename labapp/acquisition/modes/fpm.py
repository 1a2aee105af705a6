"""Runs that step through the LED array, for Fourier ptychography."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from drivers.leds import require_colours, resolve_wavelengths_nm
from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.modes.leds import create_codes, create_darks, get_region_leds_mm
from labapp.bench import Bench
from labapp.plan import Plan
from labapp.storage import layout
from labapp.storage.dataset import Dataset
from models.common.progress import ProgressCallback
from models.lpr.fpm.illumination import plan_illumination
from models.optics.microscope import FloatArray, Microscope

EXPOSURE_SAMPLE_COUNT = 9
INNER_PUPIL_FRACTION = 0.8
"""An LED within this fraction of the objective's NA is in bright field even if misaligned."""


class FpmMode(AcquisitionMode):
    """One frame for each LED, with longer exposures in dark field and a dark frame for each.

    With `plan.colours`, the sequence is repeated in each colour, at that colour's own exposure.
    """

    devices = "camera", "leds"

    def __init__(self, plan: Plan, bench: Bench) -> None:
        microscope = bench.profile.microscope
        sequence = plan_illumination(plan.illumination, microscope, get_region_leds_mm(plan, bench))
        sequence.require_solvable()
        self._sequence, self._inner_na = sequence, INNER_PUPIL_FRACTION * microscope.na
        self._colours, self._wavelengths_m = (
            plan.colours or (None,),
            _list_wavelengths_m(plan, bench),
        )
        self.count, self.row_template = len(sequence.leds) * len(self._colours), {}
        self.mean_exposure_factor = float(sequence.exposure_factors.mean())
        self.codes = create_codes(sequence.leds, self._colours[0])
        self._set_colour_factors(np.ones(len(self._colours)))

    def create_request(self, index: int) -> CaptureRequest:
        colour_index, led_index = divmod(index, len(self._sequence.leds))
        factor = self._sequence.exposure_factors[led_index] * self._colour_factors[colour_index]
        is_outer = np.linalg.norm(self._sequence.led_na[led_index]) > self._inner_na
        return CaptureRequest(
            leds=(int(self._sequence.leds[led_index]),),
            exposure_factor=float(factor),
            may_be_dim=bool(is_outer or (colour_index and not led_index)),
            colour=self._colours[colour_index],
        )

    def get_source_name(self, index: int) -> str:
        request = self.create_request(index)
        return f"LED {request.leds and request.leds[0]} {request.colour or ''}".rstrip()

    def sample_requests(self, colour_index: int = 0) -> Sequence[CaptureRequest]:
        indices = np.flatnonzero(self._sequence.is_bright_field)[:EXPOSURE_SAMPLE_COUNT]
        indices += colour_index * len(self._sequence.leds)
        return [self.create_request(index) for index in indices.tolist()]

    def select_exposure(self, find_exposure: Callable[[Sequence[CaptureRequest]], float]) -> float:
        self._set_colour_factors(np.ones(colour_count := len(self._colours)))
        exposures_s = np.array(
            [find_exposure(self.sample_requests(n)) for n in range(colour_count)]
        )
        self._set_colour_factors(exposures_s / exposures_s[0])
        return float(exposures_s[0])

    def restore_exposures(self, dataset: Dataset) -> None:
        if len(self._wavelengths_m):
            self._set_colour_factors(dataset[layout.COLOUR_EXPOSURE_FACTOR][:])

    def compute_fingerprint(self, on_progress: ProgressCallback) -> str:
        sequence = self._sequence
        columns = sequence.leds, sequence.led_na.round(6), sequence.exposure_factors
        data = np.column_stack(columns).tobytes() + self._wavelengths_m.tobytes()
        return hashlib.sha256(data).hexdigest()

    def _set_colour_factors(self, factors: FloatArray) -> None:
        """Set each colour's exposure, relative to the first's, and all that depends on it."""
        sequence, self._colour_factors = self._sequence, factors
        self.darks = create_darks(np.outer(factors, sequence.exposure_factors))
        constants = {
            layout.LED_NA: np.tile(sequence.led_na, (len(factors), 1)),
            layout.LED_NUMBER: np.tile(sequence.leds, len(factors)),
            layout.LED_DISTANCE_M: np.array([sequence.distance_m]),
        }
        if len(self._wavelengths_m):
            constants[layout.LED_WAVELENGTH_M] = self._wavelengths_m.repeat(len(sequence.leds))
            constants[layout.COLOUR_EXPOSURE_FACTOR] = factors
        self.constants = constants


def _list_wavelengths_m(plan: Plan, bench: Bench) -> FloatArray:
    """Return the wavelength of each of `plan.colours`; raise InputError if one is unusable."""
    microscope = bench.profile.microscope
    require_colours(bench.leds, plan.colours)
    table_nm = resolve_wavelengths_nm(bench.leds, bench.profile.leds, microscope.wavelength_nm)
    for colour in plan.colours:
        values = dict(microscope) | {"wavelength_nm": table_nm[colour]}
        Microscope.parse(values, f"In [microscope], with {colour} LEDs")
    return np.array([table_nm[colour] * 1e-9 for colour in plan.colours])
