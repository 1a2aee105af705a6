"""An initial camera map and phase sign, from arbitrary patterns and their frames."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from calibration.joint_fit import JointFit, PatternFrames
from calibration.record import Calibration
from models.optics.forward_model import BenchModel
from models.optics.parameters import BenchParameters

MAX_FRAME_COUNT, TEMPLATE_RADIUS_ELEMENTS = 6, 10.5
TRIAL_ITERATION_COUNT, TRIAL_GRID_SIZE, TRIAL_BLUR_ELEMENTS = 70, 48, 1.5
NOMINAL_PREFERENCE = 1.1
"""Multiplies the other orientations' misfits: nearly symmetric objects hardly distinguish them."""


def estimate_orientation(
    data: PatternFrames, calibration: Calibration, device: torch.device
) -> Calibration:
    """Return `calibration` with the axis, mirroring and sign whose short trial fit is best."""
    indices = torch.arange(min(len(data.frames), MAX_FRAME_COUNT))
    data, initial, trials = data.select(indices), calibration.bench, []
    for sign, mirror in itertools.product((1, -1), repeat=2):
        table = [sign * phase for phase in initial.phase_table_rad]
        bench = initial.updated(phase_table_rad=table, camera_matrix=((1, 0), (0, mirror)))
        bench = bench.updated(axis_px=_locate_axis(data, calibration, bench))
        fit = JointFit(data, calibration.updated(bench=bench), device, TRIAL_GRID_SIZE)
        fit.minimise_misfit(
            indices, TRIAL_ITERATION_COUNT, lambda: None, TRIAL_BLUR_ELEMENTS, rate_factor=1.5
        )
        misfit = float(fit.register_frames(indices, 0).misfit)
        if math.isfinite(cost := misfit * NOMINAL_PREFERENCE ** ((sign, mirror) != (1, 1))):
            trials.append((cost, bench.updated(axis_px=fit.get_parameters(indices).axis_px)))
    _, best = min(trials, key=lambda trial: trial[0], default=(0, initial))
    return calibration.updated(bench=best)


def _locate_axis(
    data: PatternFrames, calibration: Calibration, bench: BenchParameters
) -> list[float]:
    """Return the sensor pixel at which `bench`'s amplitudes correlate best with the frames'."""
    shape, conditions = data.frames.shape[1:], calibration.conditions
    order_px, object_px = conditions.optics.order_px, conditions.object_px
    radius_px = min(round(TEMPLATE_RADIUS_ELEMENTS * order_px / object_px), (min(shape) - 1) // 2)
    model = BenchModel.from_parameters(bench, order_px, object_px, (2 * radius_px + 1,) * 2)
    intensity = model.predict_intensity(data.patterns)
    predicted = _compute_amplitudes(
        intensity if bench.camera_matrix[1][1] > 0 else intensity.flip(2)
    )
    measured = _compute_amplitudes(data.frames - calibration.dark_counts)
    spectra = torch.fft.rfft2(measured) * torch.fft.rfft2(predicted, shape).conj()
    corner = np.unravel_index(int(torch.fft.irfft2(spectra.sum(0), shape).argmax()), shape)
    return (np.add(corner, radius_px) % shape + data.origin_px).tolist()


def _compute_amplitudes(intensities: Tensor) -> Tensor:
    return intensities.clamp_min(0).sqrt()
