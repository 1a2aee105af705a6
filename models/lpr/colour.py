"""Colour FPM: each colour is solved with its own wavelength and focus, then all are merged."""

import math
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from skimage.registration import phase_cross_correlation
from torch import Tensor

from models.common.device import CPU
from models.common.memory import require_memory
from models.lpr.fpm.frames import select_leds
from models.lpr.fpm.reconstruct import reconstruct_fpm
from models.lpr.solver import StagedSolver
from models.measurement import Measurement
from models.optics.fpm import resample_field
from models.optics.microscope import FloatArray
from models.optics.microscope_modes import ColourFpmGeometry
from models.optics.propagation import shift_field
from models.optics.recovered_field import RecoveredField
from models.result import ReconstructionResult, Verdict

MAX_OFFSET_PX, MIN_CORRELATION = 12, 0.2
"""A larger offset, in camera pixels, or a weaker peak means that there is no sample to register."""
CLEAR_FRACTION = 0.15
"""The part of the field, clearest in all colours, that is taken as white."""
_REGISTRATION_PX, _BYTES_PER_PIXEL = 1024, 40
_FRAME_EXTRAS = "led_na", "led_brightness", "frames_used"


def reconstruct_colour(
    measurement: Measurement[ColourFpmGeometry], solver: StagedSolver
) -> ReconstructionResult:
    """Return the reference colour's images, with all colours registered to them in `extras`."""
    geometry, upsampling = measurement.geometry, measurement.geometry.upsampling
    pixel_count = math.prod(measurement.frames.shape[2:]) * upsampling**2
    require_memory(_BYTES_PER_PIXEL * len(geometry.wavelengths_m) * pixel_count, CPU)
    results = _solve_colours(measurement, solver)
    reference = results[geometry.reference_colour]
    target, fields, channels = _resample_result(reference, upsampling, np.zeros(2)), [], []
    for colour, wavelength_m in geometry.wavelengths_m.items():
        result, field, offset_px = results[colour], target, np.zeros(2)
        if result is not reference:
            field = _resample_result(result, upsampling, offset_px)
            offset_px = estimate_offset_px(field, target, upsampling)
            field = _resample_result(result, upsampling, -offset_px)
        fields.append(field)
        channel = {"colour": colour, "wavelength_m": wavelength_m, "offset_px": offset_px.tolist()}
        channels.append(
            channel | {"defocus_m": result.settings["defocus_m"], "misfit": result.misfit}
        )
    grid = {"pixel_m": geometry.pixel_m / upsampling, "upsampling": upsampling}
    settings: dict[str, Any] = reference.settings | grid | {"colours": channels}
    balanced = balance_white(torch.stack(fields), upsampling)
    arrays = RecoveredField.from_settings(balanced, settings, geometry.wavelength_m).create_arrays()
    for name in _FRAME_EXTRAS:
        arrays[name] = np.concatenate([results[c].extras[name] for c in geometry.wavelengths_m])
    worst = max(results.values(), key=lambda r: (get_args(Verdict).index(r.verdict), r.misfit))
    return replace(
        worst,
        amplitude=arrays.pop("amplitude"),
        phase=arrays.pop("phase"),
        iteration_count=solver.iteration_count,
        settings=settings,
        extras=reference.extras | arrays,
    )


def estimate_offset_px(field: Tensor, target: Tensor, upsampling: int) -> FloatArray:
    """Return the offset (2,) of the complex `field` from `target`, in camera pixels.

    Stains absorb each colour differently, but the edges of the phase are common to all.
    """
    crop = [
        slice(max(n - _REGISTRATION_PX, 0) // 2, (n + _REGISTRATION_PX) // 2) for n in field.shape
    ]
    images = torch.stack([target[*crop], field[*crop]])
    window = torch.outer(*map(torch.hann_window, images.shape[1:]))
    real, imaginary = (
        part - _blur_images(part, 2 * upsampling) for part in (images.real, images.imag)
    )
    details = (torch.complex(real, imaginary) * window).numpy().astype(np.complex128)
    if not details.any(axis=(1, 2)).all():
        return np.zeros(2)
    shift, error, _ = phase_cross_correlation(*details, upsample_factor=20, normalization=None)
    offset_px = -shift / upsampling
    is_found = 1 - error**2 > MIN_CORRELATION**2 and np.hypot(*offset_px) < MAX_OFFSET_PX
    return offset_px if is_found else np.zeros(2)


def balance_white(fields: Tensor, upsampling: int) -> Tensor:
    """Scale each of `fields` (colours, rows, columns) to an amplitude of 1 on the clear slide."""
    amplitudes = F.avg_pool2d(fields.abs(), upsampling).flatten(1).clamp(min=1e-12)
    clear = amplitudes.log().sum(0).topk(math.ceil(CLEAR_FRACTION * amplitudes.shape[1])).indices
    return fields / amplitudes[:, clear].median(1).values[:, None, None]


def _solve_colours(
    measurement: Measurement[ColourFpmGeometry], solver: StagedSolver
) -> dict[str, ReconstructionResult]:
    """The reference colour comes first, and settles the LEDs' orientation for all."""
    geometry, results = measurement.geometry, dict[str, ReconstructionResult]()
    for colour in sorted(geometry.wavelengths_m, key=lambda c: c != geometry.reference_colour):
        plain = replace(geometry.select_colour(colour), led_na=geometry.led_na)
        frames: Measurement[Any] = measurement
        selected = select_leds(replace(frames, geometry=plain), geometry.frame_colours == colour)
        results[colour] = result = reconstruct_fpm(selected, solver)
        geometry = replace(geometry, led_orientation=result.settings["led_orientation"])
    return results


def _resample_result(result: ReconstructionResult, upsampling: int, shift_px: FloatArray) -> Tensor:
    """Return the complex field at `upsampling`, moved by `shift_px` (2,) camera pixels."""
    field = torch.polar(torch.from_numpy(result.amplitude), torch.from_numpy(result.phase))
    factor, margin = result.settings["upsampling"], MAX_OFFSET_PX
    rows, columns = (size // factor for size in field.shape)
    pads = [factor * px for px in (margin, margin + columns % 2, margin, margin + rows % 2)]
    padded = F.pad(field[None], pads, "reflect")[0]
    shape = len(padded) // factor * upsampling, padded.shape[1] // factor * upsampling
    moved, start = (
        shift_field(resample_field(padded, shape), shift_px * upsampling),
        margin * upsampling,
    )
    return moved[start : start + rows * upsampling, start : start + columns * upsampling]


def _blur_images(images: Tensor, radius_px: int) -> Tensor:
    return F.avg_pool2d(images, 2 * radius_px + 1, 1, radius_px, count_include_pad=False)
