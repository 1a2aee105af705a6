"""Gross errors in the LEDs' rotation and distance and in the NA, from the bright-field frames."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from models.lpr.fpm.focus import ContrastSpectra, fit_spectra
from models.optics.microscope import (
    MAX_SAMPLING_RATIO,
    MIN_SAMPLING_RATIO,
    FloatArray,
    FpmGeometry,
    compute_pupil_overlap,
)

_FREQUENCY_COUNT, _MIN_FRAMES, _MAX_FRAMES, _MAX_EVALUATIONS = 250, 4, 12, 70
_MIN_BRIGHTNESS = 0.6  # of a bright-field frame, as a fraction of the brightest
_MAX_SCALE, _INITIAL_STEP, _TOLERANCE = 1.8, 0.2, 0.01
_MIN_IMPROVEMENT = 1.3  # of the residual


class Alignment(NamedTuple):
    """A correction of the stated geometry that is too large for the calibration to converge on."""

    rotation_rad: float = 0.0
    """Of the LED array, from rows towards columns."""
    led_scale: float = 1.0
    """Of the LEDs' sines."""
    na_scale: float = 1.0

    def transform_leds(self, led_na: FloatArray) -> FloatArray:
        """Return the corrected `led_na` (LEDs, 2)."""
        cosine, sine = math.cos(self.rotation_rad), math.sin(self.rotation_rad)
        return self.led_scale * led_na @ np.array([[cosine, sine], [-sine, cosine]])


def estimate_alignment(amplitudes: Tensor, geometry: FpmGeometry) -> Alignment | None:
    """Fit a weak object to the bright ones of `amplitudes` (LEDs, rows, columns).

    Returns None unless a valid geometry fits them clearly better than `geometry` does.
    """
    means = amplitudes.square().mean((1, 2)).cpu().numpy()
    leds = np.flatnonzero(means > _MIN_BRIGHTNESS * means.max())
    if len(leds) < _MIN_FRAMES:
        return None
    leds = leds[np.linspace(0, len(leds) - 1, min(len(leds), _MAX_FRAMES)).round().astype(int)]
    contrast = ContrastSpectra.from_amplitudes(
        amplitudes[leds.tolist()], geometry, _FREQUENCY_COUNT
    )

    def create_alignment(parameters: FloatArray) -> Alignment:
        return Alignment(float(parameters[0]), *np.exp(parameters[1:]).tolist())

    def compute_residual(alignment: Alignment) -> float:
        led_na = torch.from_numpy(alignment.transform_leds(geometry.led_na[leds])).to(amplitudes)
        na = alignment.na_scale * geometry.na
        return fit_spectra(contrast, led_na, na, geometry.wavelength_m).residual

    simplex = _INITIAL_STEP * np.vstack([np.zeros(3), np.eye(3)])
    optimum = minimize(
        lambda parameters: compute_residual(create_alignment(parameters)),
        simplex[0],
        method="Nelder-Mead",
        bounds=[(-1, 1), *[(-math.log(_MAX_SCALE), math.log(_MAX_SCALE))] * 2],
        options={
            "initial_simplex": simplex,
            "maxfev": _MAX_EVALUATIONS,
            "xatol": _TOLERANCE,
            "fatol": _TOLERANCE,
        },
    )
    alignment = create_alignment(optimum.x)
    sines, na = alignment.led_scale * geometry.led_sines, alignment.na_scale * geometry.na
    is_valid = (
        sines[leds].min() < na
        and max(sines.max(), na) < 1
        and MIN_SAMPLING_RATIO < alignment.na_scale * geometry.sampling_ratio < MAX_SAMPLING_RATIO
        and compute_pupil_overlap(alignment.transform_leds(geometry.led_na), na) > 0
    )
    is_better = _MIN_IMPROVEMENT * optimum.fun < compute_residual(Alignment())
    return alignment if is_valid and is_better else None
