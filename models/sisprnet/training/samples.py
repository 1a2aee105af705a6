"""Training pairs from simulated benches with random imperfections."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from models.common.device import CPU, use_mixed_precision
from models.optics.conditions import ImagingConditions
from models.optics.forward_model import BenchModel
from models.optics.geometry import FULL_RANGE, ObjectKind
from models.optics.imperfections import add_imperfections
from models.optics.objects import create_object_amplitude, create_object_phase, phase_to_grey
from models.optics.sensor import REFERENCE_COUNTS, Sensor
from models.sisprnet.card import ModelCard

TrainingBatch = tuple[Tensor, Tensor]
"""Frames (N, crop_px, crop_px) in 12-bit counts, and phases (N, object_px, object_px)."""

MAX_VALIDATION_COUNT, VALIDATION_BATCH_SIZE = 1000, 32
CALIBRATED_SEVERITY = 0.3
"""A calibrated bench still drifts, by this fraction of an unknown one's imperfections."""


class TrainingData(Protocol):
    """A training set, and a validation set that is held out from it."""

    training_count: int
    validation_count: int

    def draw_batch(self, count: int, rng: np.random.Generator) -> TrainingBatch: ...

    def iterate_validation(self) -> Iterator[TrainingBatch]: ...


def split_validation(count: int) -> tuple[int, int]:
    """Return the sizes of the training set and of the validation set, which comes last."""
    validation_count = min(MAX_VALIDATION_COUNT, 1 + count // 20)
    return count - validation_count, validation_count


@dataclass(frozen=True)
class FrameSimulator:
    """Simulates (N, frame_px, frame_px) frames of (N, rows, columns) images in 0..255."""

    conditions: ImagingConditions
    frame_px: int
    object_kind: ObjectKind = "phase-only"
    device: torch.device = CPU

    @classmethod
    def from_card(cls, card: ModelCard, frame_px: int) -> Self:
        """Create the ideal bench that `card`'s weights were trained for."""
        return cls(ImagingConditions(card.geometry, card.trained_range), frame_px, card.object_kind)

    def simulate_reference(self, images: Tensor, rng: np.random.Generator) -> TrainingBatch:
        """Follow the reference protocol."""
        phase, patterns = self._create_patterns(images.to(self.device) / 255)
        amplitude = create_object_amplitude(phase, self.object_kind)
        signal = self._model.predict_intensity(patterns, amplitude) * REFERENCE_COUNTS
        return _read_sensor(Sensor(), signal, rng), phase

    def simulate_augmented(self, images: Tensor, rng: np.random.Generator) -> TrainingBatch:
        """Augment the images, and use one random bench at random exposures."""
        images = _augment_images(images.to(self.device) / 255, rng)
        if self.object_kind != "phase-only":  # no real bench can show these
            return self.simulate_reference(255 * images, rng)
        phase, patterns = self._create_patterns(images)
        severity = CALIBRATED_SEVERITY if self.conditions.bench.log_beam else 1
        model = add_imperfections(self._model, severity * max(0.0, rng.uniform(-0.4, 1.3)), rng)
        with use_mixed_precision(self.device):
            intensity = model.predict_intensity(patterns)
        stops = rng.uniform(-4.5, 2.3, len(images)) if rng.random() < 0.25 else rng.normal(0, 0.5)
        counts = intensity.new_tensor(REFERENCE_COUNTS * 2**stops).view(-1, 1, 1)
        sensor = Sensor(rng.uniform(3, 12), rng.uniform(0.7, 1.5), rng.uniform(0, 6))
        return _read_sensor(sensor, intensity.mul_(counts), rng), phase

    def _create_patterns(self, images: Tensor) -> tuple[Tensor, Tensor]:
        phase_range = self.conditions.phase_range or FULL_RANGE
        phase = create_object_phase(images, phase_range, self.conditions.object_px)
        return phase, phase_to_grey(phase + self._carrier_phase)

    @cached_property
    def _carrier_phase(self) -> Tensor:
        return self.conditions.create_carrier_phase().to(self.device)

    @cached_property
    def _model(self) -> BenchModel:
        return self.conditions.create_model(self.frame_px).to(self.device)


class SimulatedData:
    """`TrainingData` for (N, rows, columns) uint8 `images`."""

    def __init__(self, images: Tensor, simulator: FrameSimulator, is_augmented: bool) -> None:
        self._images, self._simulator = images, simulator
        self._simulate = (
            simulator.simulate_augmented if is_augmented else simulator.simulate_reference
        )
        self.training_count, self.validation_count = split_validation(len(images))

    def draw_batch(self, count: int, rng: np.random.Generator) -> TrainingBatch:
        return self._simulate(self._images[rng.integers(self.training_count, size=count)], rng)

    def iterate_validation(self) -> Iterator[TrainingBatch]:
        rng = np.random.default_rng(0)
        for batch in self._images[self.training_count :].split(VALIDATION_BATCH_SIZE):
            yield self._simulator.simulate_reference(batch, rng)


def _read_sensor(sensor: Sensor, signal: Tensor, rng: np.random.Generator) -> Tensor:
    generator = torch.Generator(signal.device).manual_seed(int(rng.integers(2**62)))
    return sensor.read_counts(signal, generator)


def _augment_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Mirror, shift, blend and gamma-adjust, so that the network cannot memorise the images."""
    if rng.random() < 0.4:
        images = images.flip(2)
    if rng.random() < 0.4:
        rows, columns = (
            (torch.arange(side, device=images.device) + int(rng.integers(-1, 2))).clamp(0, side - 1)
            for side in images.shape[1:]
        )
        images = images[:, rows][:, :, columns]
    if rng.random() < 0.4:  # modulate with another image's texture, keeping the outline
        weights = images.new_tensor(rng.uniform(-0.6, 0.6, (len(images), 1, 1)))
        images = (images * (1 + weights * (images.roll(1, 0) - 0.5))).clamp(0, 1)
    return images ** images.new_tensor(np.exp(rng.normal(0, 0.15, (len(images), 1, 1))))
