"""Defocused frames on the aperture's sampling grid, and what a phase predicts there."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from models.common.tensors import OBJECT_AXES, compute_intensity, to_phasor
from models.measurement import Measurement
from models.optics.camera_map import CameraMap
from models.optics.conditions import ImagingConditions
from models.optics.fidelity import DataFidelity
from models.optics.geometry import REFERENCE_FULL_SCALE
from models.optics.objects import phase_to_grey
from models.optics.resampling import FrameSamples, count_required_pixels, resample_counts
from models.optics.sensor import get_saturation_counts

RESIDUAL_WINDOW, PISTON_WINDOW, PISTON_COUNT = 96, 32, 32
PEDESTAL_DEVIATIONS = 6.0
"""The pedestal under the square root, in standard deviations of a dark sample."""
READ_NOISE_ELECTRONS = 6.0
"""Typical of CMOS sensors. It converts the measured read noise to a gain, for the shot noise."""
MIN_ZERO_ORDER = 0.02
CORNER_PX, MIN_DARK_CORNER_FRACTION, MAX_DARK_ERROR_DEVIATIONS = 24, 0.6, 0.6


class DefocusedFrames:
    """The frames of a measurement. They are read on demand, so they must not change."""

    def __init__(self, measurement: Measurement[ImagingConditions], device: torch.device) -> None:
        self.conditions, self._measurement, self._device = measurement.geometry, measurement, device
        self.stride_px = self.conditions.geometry.oversampling / 2
        self._samples: FrameSamples | None = None

    def get_samples(self, window: int) -> FrameSamples:
        """Return the central (window, window) samples."""
        if self._samples is None or self._samples.intensity.shape[-1] < window:
            self._samples = self._resample(window)
        return self._samples.crop(window)

    def estimate_piston(self, phase: Tensor) -> Tensor:
        """Return the piston that fits (objects, 1, n, n) `phase` best to the zero order."""
        predictor = get_predictor(self.conditions, PISTON_WINDOW, self._device)
        if abs(zero_order := predictor.zero_order) < MIN_ZERO_ORDER:
            return phase.new_zeros(len(phase), 1, 1, 1)
        pistons = torch.arange(PISTON_COUNT, device=self._device) * (math.tau / PISTON_COUNT)
        modulated = predictor.model.propagate(to_phasor(phase + predictor.carrier))
        unmodulated = zero_order * predictor.model.propagate(torch.ones_like(predictor.model.pupil))
        fields = modulated * to_phasor(pistons)[:, None, None] + unmodulated
        errors = self._compute_errors(fields, self._create_fidelity(PISTON_WINDOW))
        return pistons[errors.argmin(1)].view(-1, 1, 1, 1)

    def compute_misfit(self, phase: Tensor, amplitude: Tensor | None = None) -> Tensor:
        """Return the (objects,) misfits of (objects, 1, n, n) phases, whose piston counts."""
        return self._compare_fields(self.predictor.predict_fields(phase, amplitude))

    @property
    def predictor(self) -> "Predictor":
        """The forward model of the samples that misfits cover."""
        return get_predictor(self.conditions, self._window, self._device)

    @cached_property
    def flat_misfit(self) -> Tensor:
        """The (objects,) misfits of a flat phase."""
        flat = torch.zeros(1, 1, *[self.conditions.object_px] * 2, device=self._device)
        if abs(self.predictor.zero_order) < MIN_ZERO_ORDER:
            return self._compare_fields(self.predictor.flat_field)
        return self.compute_misfit(flat + self.estimate_piston(flat))

    @cached_property
    def noise_misfit(self) -> Tensor:
        """The (objects,) misfits that read noise and shot noise would give the true objects."""
        samples, fidelity = self.get_samples(self._window), self._fidelity
        intensity = samples.intensity.clamp(min=0)
        counts_per_electron = samples.noise * max(1, self.stride_px / 1.4) / READ_NOISE_ELECTRONS
        shot_ratio = intensity / (READ_NOISE_ELECTRONS**2 * counts_per_electron)
        variance = samples.noise**2 * (1 + shot_ratio) / (4 * (intensity + fidelity.pedestal))
        total = variance.masked_fill_(samples.is_lower_bound, 0).sum(OBJECT_AXES, keepdim=True)
        return fidelity.compute_misfit(total).flatten()

    @property
    def _window(self) -> int:
        return min(RESIDUAL_WINDOW, 2 * self.conditions.object_px)

    @cached_property
    def _fidelity(self) -> DataFidelity:
        return self._create_fidelity(self._window)

    def _compare_fields(self, fields: Tensor) -> Tensor:
        errors = self._compute_errors(fields, self._fidelity)
        return self._fidelity.compute_misfit(errors[..., None, None]).flatten()

    def _create_fidelity(self, window: int) -> DataFidelity:
        samples = self.get_samples(window)
        pedestal = PEDESTAL_DEVIATIONS * samples.noise
        amplitudes = (samples.intensity + pedestal).maximum(0.1 * pedestal).sqrt_()
        amplitudes.masked_fill_(samples.is_lower_bound, 0)  # the filter's ringing spoils bounds
        fidelity = DataFidelity.from_amplitudes(amplitudes, samples.is_lower_bound, pedestal)
        return replace(fidelity, energy=fidelity.energy.maximum(pedestal))

    @staticmethod
    def _compute_errors(fields: Tensor, fidelity: DataFidelity) -> Tensor:
        """Return the squared errors (objects, candidates), at the gain of equal energy."""
        intensity = compute_intensity(fields) * (fidelity.amplitudes > 0)
        intensity *= fidelity.energy / intensity.sum((2, 3), keepdim=True).clamp(min=1e-12)
        return fidelity.compute_error((intensity + fidelity.pedestal).sqrt_()).square_().sum((2, 3))

    def _resample(self, window: int) -> FrameSamples:
        measurement, conditions = self._measurement, self.conditions
        size_px = min(count_required_pixels(window, self.stride_px), conditions.geometry.order_px)
        counts, origin_px = conditions.crop_frames(measurement.frames, size_px, self._device)
        camera = CameraMap.from_parameters(conditions.bench, origin_px, self._device)
        saturation = get_saturation_counts(measurement.full_scale or REFERENCE_FULL_SCALE)
        dark_counts = float(np.mean(measurement.dark_counts))
        samples = resample_counts(
            counts.sub_(dark_counts), saturation - dark_counts, camera, window, self.stride_px
        )
        offset = self._estimate_offset(samples, dark_counts)
        return samples._replace(intensity=samples.intensity - offset * (samples.intensity != 0))

    def _estimate_offset(self, samples: FrameSamples, dark_counts: float) -> Tensor:
        """Return what stray light or a misstated black level adds, where that is evident."""
        frames, order_px = self._measurement.frames, self.conditions.geometry.order_px
        if min(frames.shape[2:]) >= MIN_DARK_CORNER_FRACTION * order_px:
            starts = [max(0, (length - order_px) // 2) for length in frames.shape[2:]]
            rows, columns = (
                (slice(start, start + CORNER_PX), slice(length - start - CORNER_PX, length - start))
                for start, length in zip(starts, frames.shape[2:], strict=True)
            )
            means = [
                frames[..., y, x].mean((2, 3), float, keepdims=True) for y in rows for x in columns
            ]
            offset = samples.noise.new_tensor(np.sort(means, axis=0)[:2].mean(0) - dark_counts)
            return offset * (offset.abs() > MAX_DARK_ERROR_DEVIATIONS * samples.noise)
        exact = samples.intensity.masked_fill(samples.is_lower_bound, math.nan).flatten(1)
        offset = exact.nanquantile(0.01, 1).nan_to_num().view(-1, 1, 1, 1)
        return (offset + 2 * samples.noise) * (offset.abs() > 6 * samples.noise)


class Predictor:
    """The forward model on the central (window, window) samples."""

    def __init__(self, conditions: ImagingConditions, window: int, device: torch.device) -> None:
        zoom = 2 / conditions.geometry.oversampling
        self.model = replace(conditions.create_model(window), zoom=(zoom, zoom)).to(device)
        self.carrier = conditions.create_carrier_phase().to(device)
        self.zero_order = complex(self.model.response[:-1].mean() / self.model.first_harmonic)
        """The unmodulated reflectance, relative to the modulated one."""
        self.flat_field = self.predict_fields(torch.zeros_like(self.carrier)[None, None])

    def predict_fields(self, phase: Tensor, amplitude: Tensor | None = None) -> Tensor:
        """Return the fields on the camera for (objects, 1, n, n) phases, through the response."""
        reflectance = self.model.get_reflectance(phase_to_grey(phase + self.carrier))
        return self.model.propagate(reflectance if amplitude is None else reflectance * amplitude)


get_predictor = lru_cache(8)(Predictor)
