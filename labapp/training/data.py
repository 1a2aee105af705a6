"""Training data: frames of a dataset, or frames simulated from images."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch

from labapp.images import open_images
from labapp.images.base import ImageSource
from labapp.storage.calibrations import read_usable_calibration
from labapp.storage.labelled_frames import LabelledFrames, open_labelled_frames
from labapp.training.job import TrainingJob
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback
from models.optics.conditions import ImagingConditions
from models.optics.geometry import FULL_RANGE, REFERENCE_FULL_SCALE
from models.optics.objects import resize_images
from models.sisprnet.card import MAX_SKETCH_PX
from models.sisprnet.reconstructor import extract_crops
from models.sisprnet.training import samples


@dataclass(frozen=True)
class TrainingSource:
    """The origin of a training's frames."""

    create_data: Callable[[int, torch.device], samples.TrainingData]
    """Takes the network's `crop_px` and the device."""
    conditions: ImagingConditions
    description: str
    digests: dict[str, str]
    sketch_px: int = MAX_SKETCH_PX
    excluded: dict[int, str] = field(default_factory=dict)


@contextmanager
def open_source(job: TrainingJob, on_progress: ProgressCallback) -> Iterator[TrainingSource]:
    """Open `job`'s dataset, or read its images."""
    calibration, profile, plan = job.calibration, job.profile, job.plan
    if isinstance(calibration, Path):
        calibration = read_usable_calibration(calibration)
    if job.dataset:
        with open_labelled_frames(job.dataset, calibration) as labelled:
            if labelled.conditions.masks is not None:
                raise InputError("SiSPRNet trains on defocused frames, not on coded ones.")
            intact = labelled.exclude_defective(on_progress)
            yield TrainingSource(
                partial(AcquiredData, intact),
                intact.conditions,
                f"{'simulated' if intact.simulated else 'real'} frames in {job.dataset.name}",
                {"dataset": _compute_dataset_digest(intact)},
                excluded=intact.excluded,
            )
        return
    if calibration:
        optics, object_px = calibration.conditions.optics, calibration.conditions.object_px
        if "profile" not in job.model_fields_set:
            profile = profile.updated(optics=optics, slm=profile.slm.updated(object_px=object_px))
        elif (optics, object_px) == (profile.optics, profile.slm.object_px):
            calibration = profile.update_calibration(calibration)
        else:
            raise InputError(
                "The calibration is of another bench than the profile: [optics] or slm.object_px "
                "differs. Leave out one of them."
            )
    phase_range = plan.phase_range if job.objects == "phase-only" else FULL_RANGE
    profile.require_usable_defocus(plan.defocus_focal_mm)
    conditions = profile.create_imaging_conditions(
        plan.defocus_focal_mm, calibration, phase_range=phase_range
    )
    images = _stack_images(open_images(plan.images), conditions.object_px, on_progress)

    def create_data(crop_px: int, device: torch.device) -> samples.TrainingData:
        simulator = samples.FrameSimulator(conditions, crop_px, job.objects, device)
        return samples.SimulatedData(images, simulator, job.recipe.preset != "paper")

    description = f"simulated frames of {Path(plan.images).name}"
    description += " on a calibrated bench" * bool(calibration)
    digests = {"images": compute_digest(images.numpy().data)}
    sketch_px = min(MAX_SKETCH_PX, images.shape[1])
    yield TrainingSource(create_data, conditions, description, digests, sketch_px)


def compute_digest(content: bytes | memoryview) -> str:
    """Return the SHA-256 of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


class AcquiredData:
    """`TrainingData` that reads each batch from the disk."""

    def __init__(self, labelled: LabelledFrames, crop_px: int, device: torch.device) -> None:
        self._labelled, self._crop_px, self._device = labelled, crop_px, device
        self.training_count, self.validation_count = samples.split_validation(len(labelled.indices))

    def draw_batch(self, count: int, rng: np.random.Generator) -> samples.TrainingBatch:
        rows = rng.integers(self.training_count, size=count)
        return self._read_batch([self._labelled.indices[row] for row in rows])

    def iterate_validation(self) -> Iterator[samples.TrainingBatch]:
        indices, size = self._labelled.indices, samples.VALIDATION_BATCH_SIZE
        for start in range(self.training_count, len(indices), size):
            yield self._read_batch(indices[start : start + size])

    def _read_batch(self, indices: list[int]) -> samples.TrainingBatch:
        measurement = self._labelled.read_measurement(indices)
        gain = REFERENCE_FULL_SCALE / self._labelled.full_scale
        crops = torch.tensor(extract_crops(measurement, self._crop_px) * gain, device=self._device)
        return crops, torch.tensor(measurement.truth, device=self._device)


def _compute_dataset_digest(labelled: LabelledFrames) -> str:
    if (checksums := labelled.checksums) is not None:
        return compute_digest(checksums[labelled.indices].data)
    digest = hashlib.sha256()
    for index in labelled.indices:
        digest.update(b"".join(array.tobytes() for array in labelled.read_object(index)))
    return digest.hexdigest()


def _stack_images(images: ImageSource, size_px: int, on_progress: ProgressCallback) -> torch.Tensor:
    """Return all images as (N, size_px, size_px) uint8, resized as for acquisition.

    Smaller squares of one size keep that size, to save memory; the simulator resizes them.
    """
    rows, columns = images.read_image(0).shape
    side = rows if rows == columns <= size_px else size_px
    stack = torch.empty(len(images), side, side, dtype=torch.uint8)
    for index in range(len(images)):
        image = images.read_image(index)
        if side != size_px and image.shape != (side, side):
            previous, side = stack[:index], size_px
            stack = torch.empty(len(images), side, side, dtype=torch.uint8)
            for row, small in enumerate(previous):
                stack[row] = resize_images(small[None].float(), side).round()
        stack[index] = (255 * resize_images(torch.from_numpy(image)[None], side)).round()
        on_progress(Progress("reading images", index + 1, len(images)))
    return stack
