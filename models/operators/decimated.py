"""The SLM bench as a function of the phase, on the coarsest grid that samples a frame."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from models.common.tensors import OBJECT_AXES, compute_intensity, to_phasor
from models.optics.camera_map import CameraMap, sample_images
from models.optics.conditions import ImagingConditions
from models.optics.fidelity import DataFidelity, get_unit_counts
from models.optics.forward_model import IDEAL_RESPONSE
from models.optics.geometry import PAPER_GEOMETRY
from models.optics.objects import GREY_PER_CYCLE
from models.optics.sensor import get_saturation_counts

WINDOW_FRACTION = 0.38
"""Of the paper's period. Beyond it, the frame of a smooth object holds little but noise."""
PEDESTAL_COUNTS = 6.0
"""Added under the square root, it makes shot and read noise uniform."""
FILTERED_SAMPLES_PER_STRIDE = 3
"""Enough for bicubic interpolation; the low-pass filter computes no more than these."""
_CYCLE_COUNT = 5


class DecimatedOperator:
    """Maps phases (batch, 1, object_px, object_px) through the calibrated response to fields."""

    def __init__(self, conditions: ImagingConditions, frame_px: int, device: torch.device) -> None:
        self._conditions, self._device, geometry = conditions, device, conditions.geometry
        self._stride = stride = geometry.max_stride_px
        window_px = round(WINDOW_FRACTION * PAPER_GEOMETRY.order_px * geometry.frame_scale)
        self._window_px = min(frame_px, window_px, geometry.order_px)
        self._size = (self._window_px - 2 * stride) // stride
        model = replace(conditions.create_model(self._size), zoom=(1 / stride, 1 / stride))
        model, self._carrier = model.to(device), conditions.create_carrier_phase().to(device)
        # Tables of several cycles save wrapping the phase at each iteration.
        levels = torch.arange(_CYCLE_COUNT * GREY_PER_CYCLE, device=device) % GREY_PER_CYCLE
        self._model = replace(model, response=model.response[levels])
        cycles = (self._carrier / math.tau + 0.5) % 1 + _CYCLE_COUNT // 2
        self._carrier_levels = cycles * GREY_PER_CYCLE + 0.5
        beam = compute_intensity(self._model.pupil)
        self._step_size = beam.numel() / (beam / beam.mean()).clamp_min(1)
        # The response is a staircase; its first harmonic gives it a derivative.
        self._first_harmonic = model.first_harmonic
        self._slopes = (
            1j * self._first_harmonic * IDEAL_RESPONSE.to(device)[levels]
        ).conj_physical()

    def create_fidelity(self, frames: NDArray[Any], full_scale: float) -> DataFidelity:
        """Low-pass filter and decimate (batch, 1, rows, columns) `frames`."""
        counts, origin_px = self._conditions.crop_frames(frames, self._window_px, self._device)
        step = max(self._stride // FILTERED_SAMPLES_PER_STRIDE, 1)
        (filter_y, spread_y), (filter_x, spread_x) = (
            _create_low_pass(size, self._stride, step, self._device) for size in counts.shape[2:]
        )
        saturation = get_saturation_counts(full_scale)
        rows = counts.amax((0, 1, 3)) >= saturation  # they are few, so this saves time
        saturated = spread_y[:, rows] @ ((counts[:, :, rows] >= saturation).float() @ spread_x.T)
        camera = CameraMap.from_parameters(self._conditions.bench, origin_px, self._device)
        counts, saturated = sample_images(
            torch.stack([filter_y @ counts @ filter_x.T, saturated]),
            camera.get_sample_coordinates(self._size, self._stride) / step,
        )
        intensity = (counts / get_unit_counts(full_scale) + PEDESTAL_COUNTS).clamp_min(1)
        is_invalid = saturated >= 0.02  # the filter's ringing makes them unreliable as bounds
        return DataFidelity.from_amplitudes(
            intensity.sqrt().masked_fill_(is_invalid, 0),
            is_invalid,
            intensity.amin(OBJECT_AXES, keepdim=True),
        )

    def quantise_phase(self, phase: Tensor) -> Tensor:
        """Return the int32 grey levels, unwrapped and before the LUT, that display `phase`."""
        levels = self._carrier_levels.add(phase, alpha=GREY_PER_CYCLE / math.tau).int()
        return levels.clamp_(0, len(self._slopes) - 1)

    def forward(self, patterns: Tensor, amplitude: Tensor | None = None) -> Tensor:
        """Return the decimated fields on the camera, (batch, 1, size, size)."""
        reflectance = self._model.get_reflectance(patterns)
        return self._model.propagate(reflectance if amplitude is None else reflectance * amplitude)

    def compute_phase_step(self, patterns: Tensor, correction: Tensor) -> Tensor:
        """Back-project a `correction` of the fields to radians, with no overshoot."""
        slopes = self._slopes.index_select(0, patterns.flatten()).view(patterns.shape)
        return self._model.backpropagate(correction).mul_(slopes).real * self._step_size

    def predict_intensity(self, phase: Tensor, pupil: Tensor, harmonics: Tensor) -> Tensor:
        """Like `forward`, but differentiable, with another `pupil` and parasitic `harmonics`.

        `harmonics` is (batch, 3, 1, 1): the response's orders 0, 2 and -1.
        """
        ideal, (zeroth, second, reverse) = to_phasor(phase + self._carrier), harmonics.chunk(3, 1)
        errors = ideal - ideal.detach() + zeroth + second * ideal**2 + reverse * ideal.conj()
        reflectance = self._model.get_reflectance(self.quantise_phase(phase.detach()))
        return self._model.compute_intensity((reflectance + self._first_harmonic * errors) * pupil)


@lru_cache(8)
def _create_low_pass(size: int, stride: int, step: int, device: torch.device) -> Tensor:
    """Return a filter along one axis and its modulus as (size / step, size) matrices."""
    taps = torch.sinc(torch.arange(-2.0 * stride, 2 * stride + 1) * min(1.55 / stride, 1))
    taps *= torch.hann_window(len(taps) + 2, periodic=False)[1:-1]
    impulses = F.pad(torch.eye(size)[:, None], [2 * stride] * 2, "reflect")
    responses = F.conv1d(
        impulses, torch.stack([taps, taps.abs()])[:, None] / taps.sum(), stride=step
    )
    return responses.permute(1, 2, 0).contiguous().to(device)
